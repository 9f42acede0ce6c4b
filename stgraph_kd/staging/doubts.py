"""Warnings ("doubts") about a night that differs from the training data more than is safe."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stgraph_kd.io.channel_statistics import BANDS, ChannelStatistics
from stgraph_kd.io.channels import parse_channel
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.sleep import EPOCH_SECONDS, USABLE_QUALITY
from stgraph_kd.staging.card import SETTLING_EPOCHS, ModelCard

_MAX_FEATURE_DEVIATIONS = 3.0
USUAL_SHARE_UNUSABLE = 0.04
#: A live signal is judged by about this many of its latest epochs.
LIVE_MEMORY_EPOCHS = 120
# From 1.5 to 16 Hz no usual filter acts, so these bands show the gain.
_MIDDLE_BANDS = slice(1, 4)
_DECIBELS_IN_A_NAT = 10 / np.log(10)
# EOG and chin EMG vary more between subjects than EEG does, so their limits are wider.
_NON_EEG_SLACK = 1.5


class _Tolerance(NamedTuple):
    """How far a channel may differ from the training data before it is doubted."""

    #: The factor on the amplitude, in either direction.
    gain: float
    #: The decibels by which any band may be stronger, and by which each band may be weaker.
    louder: float
    quieter: tuple[float, ...]


_ABSOLUTE_POWER_TOLERANCE = _Tolerance(2.5, 8, (8,) * len(BANDS))
_RELATIVE_POWER_TOLERANCE = _Tolerance(10, 12, (25, 10, 10, 10, 10, np.inf, np.inf))


def find_doubts(card: ModelCard, channel_statistics: Mapping[str, ChannelStatistics]) -> list[str]:
    """Return a sentence for each way in which a channel is dead or unlike the training data."""
    doubts = []
    for name, statistics in channel_statistics.items():
        row = card.row_of(name)
        if statistics.is_dead:
            doubts.append(f"{name} is dead, and {_describe_unusable_channel(card)}.")
        elif row is not None and card.sfreq is None:
            doubts += _feature_doubts(card, row, name, statistics)
        elif row is not None:
            doubts += _signal_doubts(card, row, name, statistics)
    return doubts


def quality_doubts(card: ModelCard, names: Sequence[str], quality: Samples) -> list[str]:
    """Return a sentence for each channel that is often unusable, from quality [epoch, channel]."""
    consequence = _describe_unusable_channel(card)
    counts = ((quality > 0) & (quality < USABLE_QUALITY)).sum(0).tolist()
    return [
        f"{name} is not EEG in {count} of {len(quality)} epochs, and {consequence} there. "
        "Look for a loose lead, hum, saturation, a heartbeat, or spikes and waves."
        for name, count in zip(names, counts, strict=True)
        if count > max(USUAL_SHARE_UNUSABLE * len(quality), 2)
    ]


def length_doubts(card: ModelCard, probabilities: Samples) -> list[str]:
    """Return a sentence if too little was staged for the student to estimate the background."""
    staged = int(probabilities.any(1).sum())
    if not card.relative or staged >= SETTLING_EPOCHS:
        return []
    return [
        f"only {staged * EPOCH_SECONDS / 60:g} minutes can be staged, which is too short to be "
        "judged: this student needs half an hour to find the background."
    ]


def _describe_unusable_channel(card: ModelCard) -> str:
    """Return the end of a sentence that says what an unusable channel does to this model.

    `card` is the metadata of the exported model.
    """
    if card.needs_all_channels:
        return "this kind of model gives no stage"
    return "is left out" if card.masks_channels else "misleads this kind of model"


def _feature_doubts(
    card: ModelCard, row: int, name: str, statistics: ChannelStatistics
) -> Iterator[str]:
    """Yield a warning if a channel's mean features are far from those in training.

    `card` is the model's metadata, and `row` is the index of the channel `name` in it.
    """
    distances = np.abs(np.subtract(statistics.levels, card.typical[row]))
    shift = np.mean(distances / card.deviation[row])
    if shift > _MAX_FEATURE_DEVIATIONS:
        yield f"the features of {name} lie {shift:.0f} deviations from the training data."


def tolerated_gain(card: ModelCard, channel: str) -> float:
    """Return the factor by which a channel's amplitude may differ from the training data's."""
    tolerance = _RELATIVE_POWER_TOLERANCE if card.relative else _ABSOLUTE_POWER_TOLERANCE
    return tolerance.gain * (1 if parse_channel(channel).kind == "eeg" else _NON_EEG_SLACK)


def _amplitude_doubts(card: ModelCard, row: int, name: str, amplitude: float) -> Iterator[str]:
    """Yield a warning if a channel's peak-to-peak amplitude is far from that in training.

    `card` is the model's metadata, and `row` is the index of the channel `name` in it.
    """
    factor = amplitude / card.typical[row][0]
    if max(factor, 1 / factor) > tolerated_gain(card, name):
        yield (
            f"the amplitude of {name} is {factor:.2g} times that in the training data, so the "
            "stages are doubtful. Check its unit and gain."
        )


class LiveDoubts(NamedTuple):
    """Moving averages of a stream's quality and amplitude by channel, as in the C export."""

    epochs: int
    share_unusable: Samples
    #: The number of epochs that were not flat, and the mean of their log peak-to-peak amplitude.
    live_epochs: Samples
    log_amplitude: Samples

    @classmethod
    def start(cls, channels: int) -> LiveDoubts:
        return cls(0, *np.zeros((3, channels), np.float32))

    def updated(self, quality: Samples, amplitude: Samples) -> LiveDoubts:
        """Return the averages after one more epoch with this quality and peak-to-peak amplitude."""
        epochs = min(self.epochs + 1, LIVE_MEMORY_EPOCHS)
        is_unusable = quality < USABLE_QUALITY
        share = self.share_unusable + (is_unusable - self.share_unusable) / epochs
        is_live = quality > 0
        live_epochs = np.minimum(self.live_epochs + is_live, LIVE_MEMORY_EPOCHS)
        change = np.log(np.where(is_live, amplitude, 1)) - self.log_amplitude
        change = np.where(is_live, change, 0)
        log_amplitude = self.log_amplitude + change / np.maximum(live_epochs, 1)
        return LiveDoubts(epochs, *np.array([share, live_epochs, log_amplitude], np.float32))

    def describe(self, card: ModelCard) -> Iterator[str]:
        """Yield a sentence for each doubtful amplitude, and each channel that is often unusable."""
        for row, name in enumerate(card.channels):
            if card.sfreq and self.live_epochs[row]:
                amplitude = float(np.exp(self.log_amplitude[row]))
                yield from _amplitude_doubts(card, row, name, amplitude)
            share = self.share_unusable[row]
            if share > USUAL_SHARE_UNUSABLE and share * self.epochs > 2.5:
                yield f"{name} was flat or not EEG in {100 * share:.0f} % of the latest epochs."


def _signal_doubts(
    card: ModelCard, row: int, name: str, statistics: ChannelStatistics
) -> Iterator[str]:
    """Yield warnings if a channel's amplitude, spectrum or rate is unlike that in training.

    `card` is the model's metadata, and `row` is the index of the channel `name` in it.
    """
    tolerance = _RELATIVE_POWER_TOLERANCE if card.relative else _ABSOLUTE_POWER_TOLERANCE
    is_eeg = parse_channel(name).kind == "eeg"
    slack = 1 if is_eeg else _NON_EEG_SLACK
    yield from _amplitude_doubts(card, row, name, statistics.amplitude)
    if statistics.is_steady and is_eeg:
        yield (
            f"the spectrum of {name} is the same all night, and that of sleep is not. Look for "
            "noise, a heartbeat, or spikes and waves."
        )

    has_low_rate = statistics.sfreq < 2 * BANDS[-1][1]
    if card.levels and card.levels[row] and statistics.levels:
        decibels = _DECIBELS_IN_A_NAT * np.subtract(statistics.levels, card.levels[row])
        decibels -= np.median(decibels[_MIDDLE_BANDS])
        limits = np.where(decibels > 0, tolerance.louder, tolerance.quieter)
        excess = np.abs(decibels) / limits
        if excess.max() > slack:
            yield _describe_band_doubt(name, int(excess.argmax()), decibels, statistics.sfreq)
    elif has_low_rate and not card.relative:
        yield (
            f"{name} is sampled at {statistics.sfreq:g} Hz, and so lacks "
            f"{statistics.sfreq / 2:g} to {BANDS[-1][1]} Hz, which this student reads. Unless it "
            "was trained at that rate, the stages are doubtful: train it again."
        )


def _describe_band_doubt(name: str, band: int, decibels: np.ndarray, sfreq: float) -> str:
    """Return the warning for a band whose power is `decibels[band]` off that in training.

    It names the channel `name`, and a likely cause.
    """
    low, high = BANDS[band]
    cause = "Look for noise or a poor contact."
    if decibels[band] < 0:
        cause = f"It is sampled at {sfreq:g} Hz." if sfreq < 2 * high else "Check its filters."
    direction = "more" if decibels[band] > 0 else "less"
    return (
        f"{name} has {abs(decibels[band]):.0f} dB {direction} power from {low:g} to {high:g} Hz "
        f"than the training data, so the stages are doubtful. {cause}"
    )
