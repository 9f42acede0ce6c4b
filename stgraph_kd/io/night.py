"""Read one night: its signals or features, cut into epochs and matched with its stages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.errors import InputError, pluralise, warn
from stgraph_kd.io.alignment import align
from stgraph_kd.io.channel_choice import shared_channels
from stgraph_kd.io.channel_statistics import (
    ChannelStatistics,
    StatisticsAccumulator,
    feature_statistics,
)
from stgraph_kd.io.hypnograms.hypnogram import Hypnogram, ParseLog, Stages
from stgraph_kd.io.limits import check_size
from stgraph_kd.io.montage import Montage, Pick
from stgraph_kd.io.recordings.features import FeatureFile, open_features
from stgraph_kd.io.recordings.formats import FEATURE_SUFFIX, PathOrName, PathOrRaw, open_recording
from stgraph_kd.io.recordings.recording import Recording, Samples
from stgraph_kd.io.recordings.signals import Piece, gap_epochs, median_peak_to_peak, read_pieces
from stgraph_kd.sleep import EPOCH_SECONDS, SFREQ, UNSCORED

_CHANNELS_AT_ONCE = 8


@dataclass(frozen=True)
class Night:
    """One recording, cut into 30-second epochs, with its stages. `read_night` returns one."""

    #: `[epoch, channel, sample]` in microvolts, or `[epoch, channel, feature]` for a feature night.
    signals: Samples
    #: The channels' standard names, such as `C3-M2`.
    channels: tuple[str, ...]
    #: Each epoch's stage, which is 0 to 4 for W, N1, N2, N3 and REM, and -1 where it is unscored.
    stages: Stages
    #: The sampling rate of `signals` in hertz, or None for a feature night.
    sfreq: float | None
    #: Seconds from the start of the recording to the first epoch.
    start: float
    #: When the recording began, or None if its header does not say.
    clock: datetime | None
    #: Each channel's median peak-to-peak amplitude in microvolts, over the epochs that are not
    #: flat. It is zero for a dead channel and for a feature night.
    amplitudes: Samples


@dataclass(frozen=True)
class OpenNight:
    """A night whose headers and labels have been read, but not yet its samples."""

    recording: Recording
    montage: Montage
    start: float
    stages: Stages
    features: FeatureFile | None
    #: How the labels were read, or None if there are none.
    parse_log: ParseLog | None = None

    @property
    def epoch_count(self) -> int:
        return len(self.stages)

    @property
    def feature_count(self) -> int | None:
        """The number of features for each channel and epoch, or None for a night of signals."""
        return self.features.shape[2] if self.features else None

    @property
    def kind(self) -> str:
        return describe_kind(self.feature_count)

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.features.feature_names if self.features else ()

    def without_notes(self) -> OpenNight:
        """Return a copy for an attempt whose notes should not reach this night's recording."""
        return replace(self, recording=replace(self.recording, notes=[]))

    def align_hypnogram(self, hypnogram: Hypnogram) -> Stages:
        """Return the stage that a further hypnogram gives to each of this night's epochs."""
        if (hypnogram.stages == UNSCORED).all():
            return np.full(self.epoch_count, UNSCORED)
        # Notes are discarded, since a model or a second scorer may well leave epochs out.
        start, stages = align(hypnogram, replace(self.recording, notes=[]))
        stages = self.align_rows(start, stages, UNSCORED)
        stages[gap_epochs(self.recording, self.start, self.epoch_count)] = UNSCORED
        return stages

    def align_rows(self, start: float, rows: NDArray[Any], absent: int) -> NDArray[Any]:
        """Return the row that covers the middle of each of this night's epochs, or else `absent`.

        `rows` has one row for every 30 seconds, from `start` seconds into the recording.
        """
        middles = self.start + EPOCH_SECONDS * (np.arange(self.epoch_count) + 0.5)
        indices = ((middles - start) // EPOCH_SECONDS).astype(int)
        aligned = rows[indices.clip(0, len(rows) - 1)]
        aligned[(indices < 0) | (indices >= len(rows))] = absent
        return aligned

    def pick(self, channels: Sequence[str] | None) -> list[Pick]:
        """Return picks for `channels` or for the defaults, and note substitutes and bad signals."""
        picks = self.montage.pick(channels or shared_channels([self.montage])[0])
        for column, pick in enumerate(picks):
            if pick.substitute:
                self.recording.note(f"{pick.substitute} is used as a substitute for {pick.name}.")
            if self.features:
                continue
            for index, _ in pick.terms:
                signal = self.recording.signals[index]
                if signal.is_marked_bad:
                    self.recording.note(f"{signal.label} is marked as bad, and counts as dead.")
                    picks[column] = replace(pick, is_marked_bad=True)
        return picks

    def read_channel_groups(self, picks: Sequence[Pick]) -> Iterator[tuple[slice, Night]]:
        """Yield a few channels at a time, with their slice of `picks`, to save memory."""
        check_size(self.recording.name, len(picks), 0)
        step = len(picks) if self.features else _CHANNELS_AT_ONCE
        with self.recording.for_reading(len(picks)):
            for first in range(0, len(picks), step):
                columns = slice(first, first + step)
                yield columns, self.read(picks[columns])

    def read_in_pieces(
        self, picks: Sequence[Pick], epochs_at_once: int, sfreq: float = SFREQ, threads: int = 0
    ) -> Iterator[Piece]:
        """Yield the signals of a few epochs at a time, so that a long night fits in memory."""
        return read_pieces(
            self.recording,
            picks,
            start=self.start,
            epochs=self.epoch_count,
            sfreq=sfreq,
            epochs_at_once=epochs_at_once,
            threads=threads,
        )

    def stored_rates(self, picks: Sequence[Pick]) -> list[float]:
        """Return each channel's lowest sampling rate among the signals that it is made from."""
        return [min(self.montage.rates[index] for index, _ in pick.terms) for pick in picks]

    def channel_statistics(self, picks: Sequence[Pick], night: Night) -> list[ChannelStatistics]:
        """Return each channel's statistics. `night` is what `read` returned for these picks."""
        if self.features:
            return feature_statistics(night.signals)
        accumulator = StatisticsAccumulator(self.stored_rates(picks))
        accumulator.add(night.signals)
        return accumulator.result()

    def read(self, picks: Sequence[Pick], sfreq: float = SFREQ) -> Night:
        if self.features:
            values = self.features.load()[:, [pick.terms[0][0] for pick in picks]]
            values = values[round(self.start / EPOCH_SECONDS) :][: len(self.stages)]
            amplitudes = np.zeros(len(picks), np.float32)
        else:
            ((values, peak_to_peak),) = self.read_in_pieces(picks, self.epoch_count, sfreq)
            amplitudes = median_peak_to_peak(peak_to_peak)
        return Night(
            signals=values,
            channels=tuple(pick.name for pick in picks),
            stages=self.stages,
            sfreq=None if self.features else sfreq,
            start=self.start,
            clock=self.recording.clock,
            amplitudes=amplitudes,
        )


def describe_kind(features: int | None) -> str:
    return f"{features} features" if features else "signals"


def open_night(
    source: PathOrRaw,
    hypnogram: PathOrName | Hypnogram | None = None,
    coding: str | None = None,
    *,
    labelled: bool = True,
) -> OpenNight:
    """Read a night's headers and labels, but no samples. Warnings collect in `recording.notes`.

    Without `labelled`, no file's labels are read, and only a given `Hypnogram` is used.
    """
    features = None
    if isinstance(source, str | PathLike) and Path(source).suffix.lower() == FEATURE_SUFFIX:
        features = open_features(Path(source))
        recording = features.as_recording()
        montage = Montage(str(source), features.channels)
    else:
        recording = open_recording(source, coding)
        montage = Montage.from_recording(recording)
        if not recording.signals:
            raise InputError(f"{recording.name} holds annotations only. Give the recording.")
    labels = None
    if isinstance(hypnogram, Hypnogram):
        labels = hypnogram
    elif labelled:
        from stgraph_kd.io.hypnograms.formats import open_hypnogram

        labels = open_hypnogram(hypnogram, coding) if hypnogram else recording.own_hypnogram(coding)
    start, stages = align(labels, recording)
    in_gap = gap_epochs(recording, start, len(stages))
    if in_gap.any():
        epochs = pluralise(int(in_gap.sum()), "epoch")
        recording.note(f"it has {epochs} in a gap; such epochs are kept in place, unscored.")
        stages[in_gap] = UNSCORED
    parse_log = labels.account if labels else None
    return OpenNight(recording, montage, start, stages, features, parse_log)


def read_night(
    recording: PathOrRaw,
    hypnogram: PathOrName | None = None,
    *,
    channels: Sequence[str] | None = None,
    coding: str | None = None,
    sfreq: float = SFREQ,
) -> Night:
    """Read one recording and its stages, cut into 30-second epochs.

    Each signal is converted to microvolts and resampled from its own rate. A derivation that is not
    stored is computed from its electrodes or from its reverse. Failing that, the same electrode
    against another neutral reference stands in. Labels are matched with the signal by time, and an
    unscored epoch keeps its place. An epoch that loses a second or more in a gap is unscored and
    holds zeros. Whatever is doubtful but readable gives an `InputWarning`.

    Args:
        recording: An EDF, BDF, FIF, BrainVision or EEGLAB file, a feature night (`.npz`), or an
            `mne.io.Raw`.
        hypnogram: A file of stages. By default, the recording's own annotations are used, and
            without any, every epoch is unscored.
        channels: Names in any usual spelling, a set such as `"6eeg"`, or `"C3-M2=EEG 1"` to name a
            stored signal. By default, all EEG, EOG and chin channels are read.
        coding: What integer labels mean, as a name such as `"aasm"` or as `"0=W,1=N1,..."`.
        sfreq: The rate in hertz that signals are resampled to.

    Returns:
        A `Night`, whose `signals` are `[epoch, channel, sample]` and whose `stages` are `[epoch]`.

    Raises:
        InputError: If a file cannot be read, a channel is missing, or the labels cannot be matched
            with the recording.
    """
    opened = open_night(recording, hypnogram, coding)
    night = opened.read(opened.pick(channels), sfreq)
    warn(*opened.recording.notes)
    return night
