"""Whom a run's weights have seen, so that nobody is tested on them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from stgraph_kd.runs.folder import Run

_FILE = "seen.json"


class Sighting(NamedTuple):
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
    sightings: frozenset[Sighting] = frozenset()

    @classmethod
    def of(cls, run: Run) -> "Seen":
        return cls(frozenset(Sighting(**each) for each in run.read_json(_FILE)["nights"]))

    def plus(self, sightings: Iterable[Sighting]) -> "Seen":
        return Seen(self.sightings.union(sightings))

    def save(self, run: Run) -> None:
        run.write_json(_FILE, {"nights": [each._asdict() for each in sorted(self.sightings)]})

    def among(self, nights: Iterable[Sighting]) -> set[str]:
        """The subjects of `nights` that were seen, by their name or by any of their nights."""
        people = {s.person for s in self.sightings}
        contents = {s.content for s in self.sightings}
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
