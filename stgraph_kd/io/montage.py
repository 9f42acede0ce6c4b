"""Find the requested channels among a recording's stored signals, or derive them from those."""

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
_ELECTRODE_NAME = re.compile(r"[A-Za-z]+(\d+|z)")
# Where the electrodes of BOAS's headband lie. Stored networks know them by their labels.
_HEADBAND_LABELS = {"AF7": "HB_1", "AF8": "HB_2"}


def companion_channel_name(name: str, file: int) -> str:
    """Return the name for a joined file's channel whose own name the night has already."""
    return f"{name} (file {file + 1})"


def name_in_own_file(name: str) -> str:
    """Return a channel's name without the ending that `companion_channel_name` adds."""
    return re.sub(r" \(file \d+\)$", "", name)


@dataclass(frozen=True)
class Pick:
    """How to make one channel: a sum of stored signals, each with a sign."""

    name: str
    #: The index and the sign of each stored signal in the sum.
    terms: tuple[tuple[int, int], ...]
    #: The stored label, if it stands in for a derivation that is neither stored nor computable.
    substitute: str = ""
    #: Whether its file marks one of these signals as bad. It is then read as a dead channel.
    is_marked_bad: bool = False


@dataclass(frozen=True)
class Montage:
    """The channels that one file offers."""

    name: str
    labels: tuple[str, ...]
    #: Each signal's sampling rate. Feature nights have none, and cannot be re-referenced.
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
        """Each stored signal's kind and electrodes, as its label and stated type give them."""
        if not self.rates:
            return [parse_channel(label) for label in self.labels]
        aliases = self.aliases or self.labels
        meant = [alias or label for alias, label in zip(aliases, self.labels, strict=True)]
        return interpret_signals(meant, self.stated_kinds)

    @cached_property
    def cap_electrodes(self) -> dict[int, str]:
        """The name prefix of the cap, or `UNKNOWN_CAP`, by the index of each numbered electrode."""
        caps = (UNKNOWN_CAP, *(f"{cap}:" for cap in CAPS))
        return {
            index: cap
            for index, channel in enumerate(self.channels)
            for cap in caps
            if channel.active.startswith(cap)
        }

    def file_of(self, pick: Pick) -> int:
        """Return which of a joined night's files a channel comes from. The first is 0."""
        return self.files[pick.terms[0][0]] if self.files else 0

    def is_usable(self, index: int) -> bool:
        """Return whether a stored signal's sampling rate is within the limits."""
        return not self.rates or MIN_SFREQ <= self.rates[index] <= MAX_SFREQ

    def _find_stored(self, source: str, *, is_label: bool) -> int | None:
        """Return the index of the signal that `source` names, by number (`#2`), label or name.

        With `is_label`, the user gave `source` as a stored label, so it may match a cap's
        electrode.
        """
        if match := re.fullmatch(r"#(\d{1,4})", source):
            number = int(match[1])
            return number - 1 if 1 <= number <= len(self.labels) else None
        names = {parse(source).name.lower() for parse in (parse_channel, interpret_label)}
        by_name = [i for i, channel in enumerate(self.channels) if channel.name.lower() in names]
        by_label = [i for i, label in enumerate(self.labels) if label.lower() == source.lower()]
        if not is_label and parse_channel(source).is_known:
            # A cap's E1 or C3 is not what these names mean elsewhere.
            by_label = [index for index in by_label if index not in self.cap_electrodes]
        indices = by_label or by_name
        if len({self.labels[i] for i in indices}) < len(indices):
            raise InputError(
                f"{self.name} has several signals called {self.labels[indices[0]]!r}. Say which by "
                f"its number, {' or '.join(repr(f'#{i + 1}') for i in indices)}, in --channels."
            )
        return max(indices, key=self.is_usable, default=None)

    def _derive(self, wanted: Channel) -> tuple[tuple[int, int], ...]:
        """Return the (index, sign) of stored signals that add up to a derivation, or else ()."""
        stored = {
            (c.active, c.reference): i for i, c in enumerate(self.channels) if self.is_usable(i)
        }
        electrode_pairs = [(wanted.active, wanted.reference)]
        if wanted.name == "Chin":
            electrode_pairs = [("Chin1", "Chin2"), ("Chinl", "Chinr"), ("Chin1", "Chinz")]
            electrode_pairs += [("Chinl", "Chinz"), ("Chinr", "Chinz"), ("Chin2", "Chinz")]
        for active, reference in electrode_pairs:
            if (reference, active) in stored:
                return ((stored[reference, active], -1),)
            for (electrode, common), index in stored.items():
                other = stored.get((reference, common)) if electrode == active else None
                if other is not None and self._are_of_one_file(index, other):
                    return (index, 1), (other, -1)
        return ()

    def _are_of_one_file(self, first: int, second: int) -> bool:
        """Return whether the signals with these two indices come from the same device's file."""
        return not self.files or self.files[first] == self.files[second]

    def find(self, request: str) -> Pick | None:
        """Return the requested channel as stored, else derived, else substituted, or else None."""
        name, source = split_request(request)
        if request in self.labels:
            name = parse_channel(request).name
            source = request
        index = self._find_stored(source, is_label=source != request)
        if index is not None:
            return Pick(name, ((index, 1),))
        wanted = parse_channel(source)
        terms = self._derive(wanted) if self.rates else ()
        return Pick(name, terms) if terms else self._find_substitute(name, wanted)

    def find_available(self, requests: Sequence[str]) -> dict[str, Pick]:
        """Return the pick for each request that this file can meet, and skip the others."""
        picks = {request: self.find(request) for request in requests}
        return {request: pick for request, pick in picks.items() if pick}

    def _find_substitute(self, name: str, wanted: Channel) -> Pick | None:
        """Return a stand-in for a missing derivation: a headband's channel or another reference."""
        label = _HEADBAND_LABELS.get(wanted.name)
        if label in self.labels:
            return Pick(name, ((self.labels.index(label), 1),), substitute=label)
        if wanted.reference in NEUTRAL_REFERENCES:
            for reference in NEUTRAL_REFERENCES:
                candidate = Channel(wanted.kind, wanted.active, reference)
                if candidate in self.channels:
                    index = self.channels.index(candidate)
                    return Pick(name, ((index, 1),), substitute=self.labels[index])
        return None

    def _equalise_references(self, picks: list[Pick]) -> list[Pick]:
        """Return `picks` with all mastoid derivations substituted, if any one of them had to be.

        Otherwise a file with one mastoid would give the two sides of the head different references.
        """
        wanted = [parse_channel(pick.name) for pick in picks]
        has_substitute = any(
            pick.substitute and channel.kind == "eeg" and channel.reference in MASTOIDS
            for pick, channel in zip(picks, wanted, strict=True)
        )
        equalised = []
        for pick, channel in zip(picks, wanted, strict=True):
            is_derived = len(pick.terms) > 1 and channel.kind == "eeg"
            if has_substitute and is_derived and channel.reference in MASTOIDS:
                pick = self._find_substitute(pick.name, channel) or pick
            equalised.append(pick)
        return equalised

    def pick(self, requests: Sequence[str]) -> list[Pick]:
        """Return a pick for each request. Refuse one that is missing, unusable or repeated."""
        by_request = {request: self.find(request) for request in expand_channels(requests)}
        missing = [request for request, pick in by_request.items() if pick is None]
        if missing:
            raise InputError(
                f"{self.name} lacks {listing(missing)}. It has {listing(self.labels, 24)}. If one "
                f"of those is meant, say so: --channels '{split_request(missing[0])[0]}=its label'."
            )
        picks = self._equalise_references([pick for pick in by_request.values() if pick])
        for index, _ in (term for pick in picks for term in pick.terms):
            if not self.is_usable(index):
                raise InputError(
                    f"{self.name}: {self.labels[index]} is sampled at {self.rates[index]:g} Hz, "
                    f"and must have {MIN_SFREQ:g} to {MAX_SFREQ:g}. Leave it out with --channels."
                )
        for key in ("name", "terms"):
            counts = Counter(getattr(pick, key) for pick in picks)
            twice = [pick.name for pick in picks if counts[getattr(pick, key)] > 1]
            if twice:
                raise InputError(f"{self.name}: {listing(twice)} are one channel. Name it once.")
        return picks

    def defaults(self) -> list[str]:
        """Name the EEG, EOG and chin channels. Bare electrodes get the contralateral mastoid."""
        if not self.rates:
            return [channel.name for channel in self.channels]
        channels = [
            channel
            for index, channel in enumerate(self.channels)
            if self.is_usable(index) and channel.kind != "other"
        ]
        eyes = [channel for channel in channels if channel.active in _EYES]
        # Where each eye has its own channel, a derivation between the eyes adds nothing.
        if {channel.active for channel in eyes if channel.reference not in _EYES} == _EYES:
            channels = [channel for channel in channels if channel.reference not in _EYES]
        # A high-density cap keeps its one reference.
        is_high_density = any(map(is_ten_five, channels))
        referenced = {channel.active for channel in channels if channel.reference}
        names = []
        for channel in channels:
            is_bare = not channel.reference
            if channel.active in MASTOIDS or (is_bare and channel.active in referenced):
                continue
            if channel.kind == "emg" and self.find("Chin"):
                channel = Channel("emg", "Chin")
            elif is_bare and not is_high_density and _ELECTRODE_NAME.fullmatch(channel.active):
                mastoid = "M1" if channel.active[-1] in "02468" else "M2"
                against_mastoid = Channel(channel.kind, channel.active, mastoid)
                if self._derive(against_mastoid):
                    channel = against_mastoid
            names.append(channel.name)
        return list(dict.fromkeys(names))
