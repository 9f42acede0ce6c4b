"""Finding the channels that are asked for among the signals that are stored."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.channels import (
    CAPS,
    MASTOIDS,
    NEUTRAL_REFERENCES,
    Channel,
    expand_channels,
    parse_channel,
    split_request,
)
from stgraph_kd.io.limits import MAX_SFREQ, MIN_SFREQ
from stgraph_kd.io.recordings.recording import Recording
from stgraph_kd.io.signal_labels import (
    UNKNOWN_CAP,
    interpret_label,
    interpret_signals,
    is_ten_five,
)

_EYES = {"E1", "E2"}
# Where the electrodes of BOAS's headband lie. Stored networks know them by their labels.
_HEADBAND_LABELS = {"AF7": "HB_1", "AF8": "HB_2"}


def companion_channel_name(name: str, file: int) -> str:
    """What a joined file's channel is called, if the night has one of its name already."""
    return f"{name} (file {file + 1})"


def name_in_own_file(name: str) -> str:
    return re.sub(r" \(file \d+\)$", "", name)


@dataclass(frozen=True)
class Pick:
    """How to make one channel: a sum of stored signals, each with a sign."""

    name: str
    terms: tuple[tuple[int, int], ...]
    #: The stored label, if it stands in for a derivation that cannot be had.
    substitute: str = ""
    #: Whether its file marks one of these signals as bad. It is then read as a dead channel.
    is_marked_bad: bool = False


@dataclass(frozen=True)
class Montage:
    """The channels that one file offers."""

    name: str
    labels: tuple[str, ...]
    #: Empty for feature nights, which can neither be resampled nor subtracted.
    rates: tuple[float, ...] = ()
    stated_kinds: tuple[str, ...] = ()
    #: What a cohort means by each label, where that is something else.
    aliases: tuple[str, ...] = ()
    #: Each signal's `Signal.file`. Two devices share no reference.
    files: tuple[int, ...] = ()

    @classmethod
    def from_recording(cls, recording: Recording) -> Montage:
        signals = recording.signals
        labels = tuple(s.label for s in signals)
        rates = tuple(s.sfreq for s in signals)
        kinds = tuple(s.kind for s in signals)
        aliases = tuple(s.alias for s in signals)
        return cls(recording.name, labels, rates, kinds, aliases, tuple(s.file for s in signals))

    @cached_property
    def channels(self) -> list[Channel]:
        """What each signal is."""
        if not self.rates:
            return [parse_channel(label) for label in self.labels]
        aliases = self.aliases or self.labels
        meant = [alias or label for alias, label in zip(aliases, self.labels, strict=True)]
        return interpret_signals(meant, self.stated_kinds)

    @cached_property
    def cap_electrodes(self) -> dict[int, str]:
        """For each signal that is a cap's numbered electrode, the cap or `UNKNOWN_CAP`."""
        caps = (UNKNOWN_CAP, *(f"{cap}:" for cap in CAPS))
        return {
            index: cap
            for index, channel in enumerate(self.channels)
            for cap in caps
            if channel.active.startswith(cap)
        }

    def file_of(self, pick: Pick) -> int:
        return self.files[pick.terms[0][0]] if self.files else 0

    def is_usable(self, index: int) -> bool:
        return not self.rates or MIN_SFREQ <= self.rates[index] <= MAX_SFREQ

    def _stored(self, source: str, *, is_label: bool) -> int | None:
        if match := re.fullmatch(r"#(\d{1,4})", source):
            return int(match[1]) - 1 if 0 < int(match[1]) <= len(self.labels) else None
        names = {parse(source).name.lower() for parse in (parse_channel, interpret_label)}
        found = [i for i, channel in enumerate(self.channels) if channel.name.lower() in names]
        exact = [i for i, label in enumerate(self.labels) if label.lower() == source.lower()]
        if not is_label and parse_channel(source).is_known:
            # A cap's E1 or C3 is not what these names mean elsewhere.
            exact = [index for index in exact if index not in self.cap_electrodes]
        found = exact or found
        if len({self.labels[i] for i in found}) < len(found):
            raise InputError(
                f"{self.name} has several signals called {self.labels[found[0]]!r}. Say which by "
                f"its number, {' or '.join(repr(f'#{i + 1}') for i in found)}, in --channels."
            )
        return max(found, key=self.is_usable, default=None)

    def _derived(self, wanted: Channel) -> tuple[tuple[int, int], ...]:
        """The wanted derivation as a difference of signals that share a reference."""
        pairs = {
            (c.active, c.reference): i for i, c in enumerate(self.channels) if self.is_usable(i)
        }
        ends = [(wanted.active, wanted.reference)]
        if wanted.name == "Chin":
            ends = [("Chin1", "Chin2"), ("Chinl", "Chinr"), ("Chin1", "Chinz")]
            ends += [("Chinl", "Chinz"), ("Chinr", "Chinz"), ("Chin2", "Chinz")]
        for active, reference in ends:
            if (reference, active) in pairs:
                return ((pairs[reference, active], -1),)
            for (electrode, common), index in pairs.items():
                other = pairs.get((reference, common)) if electrode == active else None
                if other is not None and self._are_of_one_file(index, other):
                    return (index, 1), (other, -1)
        return ()

    def _are_of_one_file(self, first: int, second: int) -> bool:
        return not self.files or self.files[first] == self.files[second]

    def find(self, request: str) -> Pick | None:
        name, source = split_request(request)
        if request in self.labels:
            name = parse_channel(request).name
            source = request
        if (index := self._stored(source, is_label=source != request)) is not None:
            return Pick(name, ((index, 1),))
        wanted = parse_channel(source)
        if self.rates and (terms := self._derived(wanted)):
            return Pick(name, terms)
        return self._substitute(name, wanted)

    def _substitute(self, name: str, wanted: Channel) -> Pick | None:
        if (label := _HEADBAND_LABELS.get(wanted.name)) in self.labels:
            return Pick(name, ((self.labels.index(label), 1),), substitute=label)
        if wanted.reference in NEUTRAL_REFERENCES:
            for reference in NEUTRAL_REFERENCES:
                if (other := Channel(wanted.kind, wanted.active, reference)) in self.channels:
                    index = self.channels.index(other)
                    return Pick(name, ((index, 1),), substitute=self.labels[index])
        return None

    def _with_one_reference(self, picks: list[Pick]) -> list[Pick]:
        """With one mastoid, deriving only one side would make the sides differ."""
        wanted = [parse_channel(pick.name) for pick in picks]
        is_lopsided = any(
            pick.substitute and channel.kind == "eeg" and channel.reference in MASTOIDS
            for pick, channel in zip(picks, wanted, strict=True)
        )
        even = []
        for pick, channel in zip(picks, wanted, strict=True):
            is_derived = len(pick.terms) > 1 and channel.kind == "eeg"
            if is_lopsided and is_derived and channel.reference in MASTOIDS:
                pick = self._substitute(pick.name, channel) or pick
            even.append(pick)
        return even

    def pick(self, requests: Sequence[str]) -> list[Pick]:
        found = {request: self.find(request) for request in expand_channels(requests)}
        if missing := [request for request, pick in found.items() if pick is None]:
            raise InputError(
                f"{self.name} lacks {listing(missing)}. It has {listing(self.labels, 24)}. If one "
                f"of those is meant, say so: --channels '{split_request(missing[0])[0]}=its label'."
            )
        picks = self._with_one_reference([pick for pick in found.values() if pick])
        for index, _ in (term for pick in picks for term in pick.terms):
            if not self.is_usable(index):
                raise InputError(
                    f"{self.name}: {self.labels[index]} is sampled at {self.rates[index]:g} Hz, "
                    f"and must have {MIN_SFREQ:g} to {MAX_SFREQ:g}. Leave it out with --channels."
                )
        for key in ("name", "terms"):
            counts = Counter(getattr(pick, key) for pick in picks)
            if twice := [pick.name for pick in picks if counts[getattr(pick, key)] > 1]:
                raise InputError(f"{self.name}: {listing(twice)} are one channel. Name it once.")
        return picks

    def defaults(self) -> list[str]:
        """The EEG, EOG and chin channels, with bare electrodes referred to the far mastoid."""
        if not self.rates:
            return [channel.name for channel in self.channels]
        channels = [
            channel
            for index, channel in enumerate(self.channels)
            if self.is_usable(index) and channel.kind != "other"
        ]
        eyes = [channel for channel in channels if channel.active in _EYES]
        if {channel.active for channel in eyes if channel.reference not in _EYES} == _EYES:
            channels = [channel for channel in channels if channel.reference not in _EYES]
        # All of a high-density cap keeps its one reference.
        refers = not any(map(is_ten_five, channels))
        derived = {channel.active for channel in channels if channel.reference}
        names = []
        for channel in channels:
            if channel.active in MASTOIDS or (not channel.reference and channel.active in derived):
                continue
            if channel.kind == "emg" and self.find("Chin"):
                channel = Channel("emg", "Chin")
            elif (
                refers
                and not channel.reference
                and re.fullmatch(r"[A-Za-z]+(\d+|z)", channel.active)
            ):
                mastoid = "M1" if channel.active[-1] in "02468" else "M2"
                if self._derived(referred := Channel(channel.kind, channel.active, mastoid)):
                    channel = referred
            names.append(channel.name)
        return list(dict.fromkeys(names))
