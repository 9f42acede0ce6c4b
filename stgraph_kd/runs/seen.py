"""Whom a run's weights have seen, so that nobody is tested on them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from stgraph_kd.runs.folder import Run

_FILE = "seen.json"


class NightIdentity(NamedTuple):
    subject: str
    #: The cohort within which the name is one person.
    scope: str
    #: A hash of one night's samples, by which a renamed copy is known.
    content: str

    @property
    def person(self) -> tuple[str, str]:
        return self.scope, self.subject.removeprefix(f"{self.scope}/")


@dataclass(frozen=True)
class Seen:
    nights: frozenset[NightIdentity] = frozenset()

    @classmethod
    def of(cls, run: Run) -> "Seen":
        return cls(frozenset(NightIdentity(**each) for each in run.read_json(_FILE)["nights"]))

    def plus(self, nights: Iterable[NightIdentity]) -> "Seen":
        return Seen(self.nights.union(nights))

    def save(self, run: Run) -> None:
        run.write_json(_FILE, {"nights": [each._asdict() for each in sorted(self.nights)]})

    def among(self, nights: Iterable[NightIdentity]) -> set[str]:
        """The subjects of `nights` that were seen, by their name or by any of their nights."""
        people = {s.person for s in self.nights}
        contents = {s.content for s in self.nights}
        # A name without a cohort may be that of any cohort.
        names = {name for _, name in people}
        loose = {name for scope, name in people if not scope}
        return {
            night.subject
            for night in nights
            if night.content in contents
            or night.person in people
            or night.person[1] in (loose if night.scope else names)
        }
