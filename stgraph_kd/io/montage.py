"""Finding the channels that are asked for among the signals that are stored."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.channels import (
    MASTOIDS,
    NEUTRAL_REFERENCES,
    Channel,
    expand_channels,
    parse_channel,
    split_request,
)
from stgraph_kd.io.limits import MAX_SFREQ, MIN_SFREQ
from stgraph_kd.io.recordings.recording import Recording


@dataclass(frozen=True)
class Pick:
    """How to make one channel: a sum of stored signals, each with a sign."""

    name: str
    terms: tuple[tuple[int, int], ...]
    #: The stored label, if it stands in for a derivation that cannot be had.
    substitute: str = ""


@dataclass(frozen=True)
class Montage:
    """The channels that one file offers."""

    name: str
    labels: tuple[str, ...]
    #: Empty for feature nights, which can neither be resampled nor subtracted.
    rates: tuple[float, ...] = ()
    stated_kinds: tuple[str, ...] = ()

    @classmethod
    def of(cls, recording: Recording) -> "Montage":
        signals = recording.signals
        labels = tuple(s.label for s in signals)
        rates = tuple(s.sfreq for s in signals)
        return cls(recording.name, labels, rates, tuple(s.kind for s in signals))

    @cached_property
    def _channels(self) -> list[Channel]:
        return [parse_channel(label) for label in self.labels]

    def is_usable(self, index: int) -> bool:
        return not self.rates or MIN_SFREQ <= self.rates[index] <= MAX_SFREQ

    def _stored(self, source: str) -> int | None:
        if match := re.fullmatch(r"#(\d{1,4})", source):
            return int(match[1]) - 1 if 0 < int(match[1]) <= len(self.labels) else None
        name = parse_channel(source).name.lower()
        found = [i for i, channel in enumerate(self._channels) if channel.name.lower() == name]
        exact = [i for i, label in enumerate(self.labels) if label.lower() == source.lower()]
        found = exact or found
        if len({self.labels[i] for i in found}) < len(found):
            raise InputError(
                f"{self.name} has several signals called {self.labels[found[0]]!r}. Say which by "
                f"its number, as in --channels {' or '.join(repr(f'#{i + 1}') for i in found)}."
            )
        return max(found, key=self.is_usable, default=None)

    def _derived(self, wanted: Channel) -> tuple[tuple[int, int], ...]:
        """The wanted derivation as a difference of signals that share a reference."""
        pairs = {
            (c.active, c.reference): i for i, c in enumerate(self._channels) if self.is_usable(i)
        }
        ends = [(wanted.active, wanted.reference)]
        if wanted.name == "Chin":
            ends = [("Chin1", "Chin2"), ("Chinl", "Chinr"), ("Chin1", "Chinz")]
        for active, reference in ends:
            if (reference, active) in pairs:
                return ((pairs[reference, active], -1),)
            for (electrode, common), index in pairs.items():
                if electrode == active and (reference, common) in pairs:
                    return (index, 1), (pairs[reference, common], -1)
        return ()

    def find(self, request: str) -> Pick | None:
        name, source = split_request(request)
        if request in self.labels:
            name = parse_channel(request).name
            source = request
        if (index := self._stored(source)) is not None:
            return Pick(name, ((index, 1),))
        wanted = parse_channel(source)
        if self.rates and (terms := self._derived(wanted)):
            return Pick(name, terms)
        if wanted.reference in NEUTRAL_REFERENCES:
            for reference in NEUTRAL_REFERENCES:
                if (other := Channel(wanted.kind, wanted.active, reference)) in self._channels:
                    index = self._channels.index(other)
                    return Pick(name, ((index, 1),), substitute=self.labels[index])
        return None

    def pick(self, requests: Sequence[str]) -> list[Pick]:
        found = {request: self.find(request) for request in expand_channels(requests)}
        if missing := [request for request, pick in found.items() if pick is None]:
            raise InputError(
                f"{self.name} lacks {listing(missing)}. It has {listing(self.labels, 24)}. If one "
                f"of those is meant, say so: --channels '{split_request(missing[0])[0]}=its label'."
            )
        picks = [pick for pick in found.values() if pick]
        for index, _ in (term for pick in picks for term in pick.terms):
            if not self.is_usable(index):
                raise InputError(
                    f"{self.name}: {self.labels[index]} is sampled at {self.rates[index]:g} Hz, "
                    "and "
                    f"staging needs {MIN_SFREQ:g} to {MAX_SFREQ:g}. Leave it out with --channels."
                )
        for key in ("name", "terms"):
            counts = Counter(getattr(pick, key) for pick in picks)
            if twice := [pick.name for pick in picks if counts[getattr(pick, key)] > 1]:
                raise InputError(f"{self.name}: {listing(twice)} are one channel. Name it once.")
        return picks

    def defaults(self) -> list[str]:
        """The EEG, EOG and chin channels, with bare electrodes referred to the far mastoid."""
        if not self.rates:
            return [channel.name for channel in self._channels]
        channels = [
            channel
            for i, channel in enumerate(self._channels)
            if self.is_usable(i) and (self.stated_kinds[i] or channel.kind) != "other"
        ]
        derived = {channel.active for channel in channels if channel.reference}
        names = []
        for channel in channels:
            if channel.active in MASTOIDS or (not channel.reference and channel.active in derived):
                continue
            if channel.kind == "emg" and self.find("Chin"):
                channel = Channel("emg", "Chin")
            elif not channel.reference and re.fullmatch(r"[A-Za-z]+(\d+|z)", channel.active):
                mastoid = "M1" if channel.active[-1] in "02468" else "M2"
                if self._derived(referred := Channel(channel.kind, channel.active, mastoid)):
                    channel = referred
            names.append(channel.name)
        return list(dict.fromkeys(names))
