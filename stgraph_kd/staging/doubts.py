"""How a night differs from a student's training data, where the student cannot absorb that."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stgraph_kd.io.channel_statistics import BANDS, ChannelStatistics
from stgraph_kd.io.channels import parse_channel
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.sleep import EPOCH_SECONDS, USABLE_QUALITY
from stgraph_kd.staging.card import SETTLING_EPOCHS, ModelCard

_FEATURE_DEVIATIONS = 3.0
USUAL_SHARE_UNUSABLE = 0.04
#: A live signal is judged by about this many of its latest epochs.
LIVE_MEMORY_EPOCHS = 120
# From 1.5 to 16 Hz no usual filter acts, so these bands show the gain.
_MIDDLE = slice(1, 4)
_DECIBELS_IN_A_NAT = 10 / np.log(10)
# Eyes and chins differ more between people than brains do.
_SLACK_BESIDE_EEG = 1.5


class _Tolerance(NamedTuple):
    gain: float
    #: Decibels above the training data in any band, and below it in each.
    louder: float
    quieter: tuple[float, ...]


_OF_ABSOLUTE_POWER = _Tolerance(2.5, 8, (8,) * len(BANDS))
_OF_RELATIVE_POWER = _Tolerance(10, 12, (25, 10, 10, 10, 10, np.inf, np.inf))


def find_doubts(card: ModelCard, channel_statistics: Mapping[str, ChannelStatistics]) -> list[str]:
    """One sentence for each, to follow the night's name."""
    doubts = []
    for name, statistics in channel_statistics.items():
        row = card.row_of(name)
        if statistics.is_dead:
            doubts.append(f"{name} is dead, and {_effect_of_a_gap(card)}.")
        elif row is not None and card.sfreq is None:
            doubts += _of_features(card, row, name, statistics)
        elif row is not None:
            doubts += _of_signals(card, row, name, statistics)
    return doubts


def quality_doubts(card: ModelCard, names: Sequence[str], quality: Samples) -> list[str]:
    """Take the quality [epoch, channel] of these channels."""
    counts = ((quality > 0) & (quality < USABLE_QUALITY)).sum(0).tolist()
    return [
        f"{name} is not EEG in {count} of {len(quality)} epochs, and {_effect_of_a_gap(card)} "
        "there. Look for a loose lead, hum, saturation, a heartbeat, or spikes and waves."
        for name, count in zip(names, counts, strict=True)
        if count > max(USUAL_SHARE_UNUSABLE * len(quality), 2)
    ]


def length_doubts(card: ModelCard, probabilities: Samples) -> list[str]:
    staged = int(probabilities.any(1).sum())
    if not card.relative or staged >= SETTLING_EPOCHS:
        return []
    return [
        f"only {staged * EPOCH_SECONDS / 60:g} minutes can be staged, which is too short to be "
        "judged: this student needs half an hour to find the background."
    ]


def _effect_of_a_gap(card: ModelCard) -> str:
    if card.needs_all_channels:
        return "this kind of model gives no stage"
    return "is left out" if card.masks_channels else "misleads this kind of model"


def _of_features(
    card: ModelCard, row: int, name: str, statistics: ChannelStatistics
) -> Iterator[str]:
    shift = np.mean(np.abs(np.subtract(statistics.levels, card.typical[row])) / card.deviation[row])
    if shift > _FEATURE_DEVIATIONS:
        yield f"the features of {name} lie {shift:.0f} deviations from the training data."


def tolerated_gain(card: ModelCard, channel: str) -> float:
    """Return the factor by which a channel's amplitude may differ from the training data's."""
    tolerance = _OF_RELATIVE_POWER if card.relative else _OF_ABSOLUTE_POWER
    return tolerance.gain * (1 if parse_channel(channel).kind == "eeg" else _SLACK_BESIDE_EEG)


def _of_amplitude(card: ModelCard, row: int, name: str, amplitude: float) -> Iterator[str]:
    factor = amplitude / card.typical[row][0]
    if max(factor, 1 / factor) > tolerated_gain(card, name):
        yield (
            f"the amplitude of {name} is {factor:.2g} times that in the training data, so the "
            "stages are doubtful. Check its unit and gain."
        )


class LiveDoubts(NamedTuple):
    """Moving averages of a stream's epochs, by channel. The C export keeps the same."""

    epochs: int
    share_unusable: Samples
    #: How many epochs were not flat, and the mean of their log peak-to-peak amplitude.
    live_epochs: Samples
    log_amplitude: Samples

    @classmethod
    def start(cls, channels: int) -> LiveDoubts:
        return cls(0, *np.zeros((3, channels), np.float32))

    def updated(self, quality: Samples, amplitude: Samples) -> LiveDoubts:
        epochs = min(self.epochs + 1, LIVE_MEMORY_EPOCHS)
        share = self.share_unusable + ((quality < USABLE_QUALITY) - self.share_unusable) / epochs
        is_live = quality > 0
        live_epochs = np.minimum(self.live_epochs + is_live, LIVE_MEMORY_EPOCHS)
        change = np.log(np.where(is_live, amplitude, 1)) - self.log_amplitude
        log_amplitude = self.log_amplitude + is_live * change / np.maximum(live_epochs, 1)
        return LiveDoubts(epochs, *np.array([share, live_epochs, log_amplitude], np.float32))

    def describe(self, card: ModelCard) -> Iterator[str]:
        for row, name in enumerate(card.channels):
            if card.sfreq and self.live_epochs[row]:
                yield from _of_amplitude(card, row, name, float(np.exp(self.log_amplitude[row])))
            share = self.share_unusable[row]
            if share > USUAL_SHARE_UNUSABLE and share * self.epochs > 2.5:
                yield f"{name} was flat or not EEG in {100 * share:.0f} % of the latest epochs."


def _of_signals(
    card: ModelCard, row: int, name: str, statistics: ChannelStatistics
) -> Iterator[str]:
    tolerance = _OF_RELATIVE_POWER if card.relative else _OF_ABSOLUTE_POWER
    is_eeg = parse_channel(name).kind == "eeg"
    slack = 1 if is_eeg else _SLACK_BESIDE_EEG
    yield from _of_amplitude(card, row, name, statistics.amplitude)
    if statistics.is_steady and is_eeg:
        yield (
            f"the spectrum of {name} is the same all night, and that of sleep is not. Look for "
            "noise, a heartbeat, or spikes and waves."
        )

    is_slow = statistics.sfreq < 2 * BANDS[-1][1]
    if card.levels and card.levels[row] and statistics.levels:
        decibels = _DECIBELS_IN_A_NAT * np.subtract(statistics.levels, card.levels[row])
        decibels -= np.median(decibels[_MIDDLE])
        limits = np.where(decibels > 0, tolerance.louder, tolerance.quieter)
        if (beyond := np.abs(decibels) / limits).max() > slack:
            yield _of_band(name, int(beyond.argmax()), decibels, statistics.sfreq)
    elif is_slow and not card.relative:
        yield (
            f"{name} is sampled at {statistics.sfreq:g} Hz, and so lacks "
            f"{statistics.sfreq / 2:g} to {BANDS[-1][1]} Hz, which this student reads. Unless it "
            "was trained at that rate, the stages are doubtful: train it again."
        )


def _of_band(name: str, band: int, decibels: np.ndarray, sfreq: float) -> str:
    low, high = BANDS[band]
    cause = "Look for noise or a poor contact."
    if decibels[band] < 0:
        cause = f"It is sampled at {sfreq:g} Hz." if sfreq < 2 * high else "Check its filters."
    how = "more" if decibels[band] > 0 else "less"
    return (
        f"{name} has {abs(decibels[band]):.0f} dB {how} power from {low:g} to {high:g} Hz than the "
        f"training data, so the stages are doubtful. {cause}"
    )
