"""Preprocess each night of a cohort once, and memory-map the result from the cache."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

import numpy as np
import torch
from numpy.typing import NDArray

from stgraph_kd import cache
from stgraph_kd.data.preprocessing import Preprocessing, Spectrogram
from stgraph_kd.data.quality import SignalQuality
from stgraph_kd.errors import InputError, printable
from stgraph_kd.io.channel_statistics import ChannelStatistics
from stgraph_kd.io.cohorts.cohort import Cohort, CohortNight
from stgraph_kd.io.cohorts.source import NightSource
from stgraph_kd.io.external.tables import normalise_rows
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.label_check import NO_FIT_MESSAGE, label_check_features
from stgraph_kd.io.limits import check_size
from stgraph_kd.io.montage import Pick
from stgraph_kd.io.night import OpenNight
from stgraph_kd.sleep import UNSCORED, most_likely

#: The key of the `SignalQuality` scores in a night's arrays. Networks of format 3 need them.
SIGNAL_TEST_SCORES = "quality"
_LABEL_CHECK_FEATURES = "evidence for the labels"
_FULLY_SCORED_SHARE = 0.75


@dataclass(frozen=True, eq=False)
class PreparedNight:
    """A night whose preprocessed values are in the cache, with its labels."""

    source: NightSource
    #: A hash of the samples.
    content: str
    channels: tuple[str, ...]
    stages: Stages
    #: [epoch, channel]: false where flat.
    present: NDArray[np.bool_]
    channel_statistics: dict[str, ChannelStatistics]
    #: The warnings from reading the night.
    doubts: tuple[str, ...]
    #: For each preprocessing, its output for the whole night, of which `kept` is in use.
    arrays: dict[str, Path]
    kept: slice
    wake_minutes: float | None
    #: [epoch, stage]: the external teachers' probabilities, if any has seen this night.
    pseudo_labels: NDArray[np.float32] | None = None
    #: Whether a scorer has scored it as a whole, so that a model can be tested against it.
    is_scored: bool = True
    #: Whether its labels cannot be seen in its signal, and `--skip-bad` keeps it out of training.
    has_label_mismatch: bool = False
    #: [epoch]: true where `stages` holds a pseudo-label. None if all are a scorer's.
    by_model: NDArray[np.bool_] | None = None
    #: [epoch, stage]: with `--consensus`, the share of its scorers that gave each stage.
    votes: NDArray[np.float32] | None = None
    #: [epoch, stage]: for an unscored night, what a frozen teacher's answers are replaced by.
    refined_probabilities: NDArray[np.float32] | None = None

    @property
    def subject(self) -> str:
        return self.source.subject

    @property
    def by_scorer(self) -> NDArray[np.bool_]:
        """A mask [epoch] of the stages that a human scorer gave."""
        is_labelled = self.stages != UNSCORED
        return is_labelled if self.by_model is None else is_labelled & ~self.by_model

    @property
    def uses_pseudo_labels(self) -> bool:
        """Whether an external teacher labels the epochs that no scorer has.

        A scorer who has scored nearly all of a night has left the rest out on purpose.
        """
        is_fully_scored = self.is_scored and self.by_scorer.mean() > _FULLY_SCORED_SHARE
        return self.pseudo_labels is not None and not is_fully_scored

    def values(self, preprocessing: str) -> NDArray[np.float32]:
        """Return one preprocessing's output [epoch, channel, ...] for the trimmed night."""
        return cache.memory_map(self.arrays[preprocessing])[self.kept]

    def with_pseudo_labels_as_stages(self) -> PreparedNight:
        """Return the night with the external teachers' stages wherever a scorer gave none."""
        assert self.pseudo_labels is not None
        stages = np.where(self.by_scorer, self.stages, most_likely(self.pseudo_labels))
        return replace(self, stages=stages, by_model=~self.by_scorer)

    def __len__(self) -> int:
        return len(self.stages)


class _Metadata(TypedDict):
    """What the cache keeps of a night beside its arrays. `absent` indexes the flattened mask."""

    absent: list[int]
    profiles: list[ChannelStatistics]
    notes: list[str]


def _load_metadata(path: Path, arrays: dict[str, Path]) -> _Metadata | None:
    """Return a night's cached metadata, or None if it or any array is missing or damaged."""
    try:
        has_arrays = all(map(cache.is_complete, arrays.values()))
        return json.loads(path.read_text()) if has_arrays else None
    except OSError, ValueError:
        return None


_signal_quality = functools.cache(SignalQuality)


def _preprocess_into_cache(
    opened: OpenNight,
    picks: Sequence[Pick],
    preprocessings: Sequence[Preprocessing],
    arrays: dict[str, Path],
) -> _Metadata:
    """Save each preprocessing's output under its path in `arrays`, and return the metadata.

    That has the flat indices of dead [epoch, channel], the channels' statistics, and new warnings.
    """
    recording = opened.recording
    earlier_notes = len(recording.notes)
    outputs: dict[str, NDArray[np.float32]] = {}
    present = np.empty((len(opened.stages), len(picks)), bool)
    channel_statistics: list[ChannelStatistics] = []
    for columns, night in opened.read_channel_groups(picks):
        if columns.start == 0:
            outputs[_LABEL_CHECK_FEATURES] = label_check_features(night, opened.feature_names)
        values = torch.from_numpy(night.signals)
        present[:, columns] = preprocessings[0].present(values)
        channel_statistics += opened.channel_statistics(picks[columns], night)
        group_outputs = {step.name: step(values) for step in preprocessings}
        if SIGNAL_TEST_SCORES in arrays:
            spectrogram = group_outputs.get(Spectrogram.name)
            group_outputs[SIGNAL_TEST_SCORES] = _signal_quality()(values, spectrogram)
        for name, output in group_outputs.items():
            if name not in outputs:
                check_size(recording.name, len(picks), len(picks) * output[:, 0].numel())
                outputs[name] = np.empty(present.shape + output.shape[2:], np.float32)
            outputs[name][:, columns] = output.numpy()
    for name, output in outputs.items():
        cache.save_array(arrays[name], output)
    return _Metadata(
        absent=np.flatnonzero(~present).tolist(),
        profiles=channel_statistics,
        notes=[
            note.removeprefix(printable(f"{recording.name}: "))
            for note in recording.notes[earlier_notes:]
        ],
    )


def _prepare_night(
    night: CohortNight,
    cohort: Cohort,
    preprocessings: Sequence[Preprocessing],
    with_signal_tests: bool,
) -> PreparedNight:
    """Return one prepared night, after filling the cache if needed and checking its labels."""
    opened = night.opened
    picks = opened.pick(cohort.channels[night.source.cohort])
    digests = night.digests()
    key = digests, picks, opened.start, len(opened.stages), opened.recording.gaps
    arrays = {step.name: cache.entry(key, step.name, suffix=".npy") for step in preprocessings}
    if with_signal_tests:
        arrays[SIGNAL_TEST_SCORES] = cache.entry(key, SIGNAL_TEST_SCORES, suffix=".npy")
    label_check_path = cache.entry(key, _LABEL_CHECK_FEATURES, opened.feature_names, suffix=".npy")
    arrays[_LABEL_CHECK_FEATURES] = label_check_path
    metadata_path = cache.entry(key, suffix=".json")
    metadata = _load_metadata(metadata_path, arrays)
    if metadata is None:
        metadata = _preprocess_into_cache(opened, picks, preprocessings, arrays)
        cache.save(metadata_path, json.dumps(metadata))
    for note in metadata["notes"]:
        opened.recording.note(note)
    present = np.ones((len(opened.stages), len(picks)), bool)
    present.flat[metadata["absent"]] = False
    stages = np.where(present.any(1), opened.stages, UNSCORED)[night.kept]
    if (stages == UNSCORED).all() and (night.stages != UNSCORED).any():
        raise InputError(
            f"{opened.recording.name} has no scored epoch in which a channel is alive. Check its "
            "units, or choose other --channels."
        )
    mismatch = night.label_mismatch(np.load(arrays.pop(_LABEL_CHECK_FEATURES)))
    has_label_mismatch = (
        bool(mismatch and mismatch.endswith(NO_FIT_MESSAGE))
        and cohort.skip_bad
        and not cohort.trust_labels
    )
    if has_label_mismatch:
        opened.recording.note(f"{mismatch} Nothing learns from it, but it may be tested.")
    else:
        cohort.check_label_mismatch(night, mismatch)

    def zero_flat_epochs_and_trim(rows: NDArray[np.float32] | None) -> NDArray[np.float32] | None:
        return None if rows is None else (rows * present.any(1, keepdims=True))[night.kept]

    votes = None if night.votes is None else normalise_rows(night.votes)
    return PreparedNight(
        source=night.source,
        content=digests[0],
        channels=tuple(pick.name for pick in picks),
        stages=stages,
        present=present[night.kept],
        channel_statistics={
            pick.name: ChannelStatistics(*fields)
            for pick, fields in zip(picks, metadata["profiles"], strict=True)
        },
        doubts=tuple(opened.recording.notes),
        arrays=arrays,
        kept=night.kept,
        wake_minutes=night.wake_minutes,
        pseudo_labels=zero_flat_epochs_and_trim(night.pseudo_labels),
        is_scored=night.is_scored,
        has_label_mismatch=has_label_mismatch,
        votes=zero_flat_epochs_and_trim(votes),
    )


def prepare(
    cohort: Cohort, preprocessings: Sequence[Preprocessing], *, with_signal_tests: bool = False
) -> list[PreparedNight]:
    """Prepare a cohort whose channels have been chosen.

    With `with_signal_tests`, each night also gets the array `SIGNAL_TEST_SCORES`.
    """
    prepare_one = functools.partial(
        _prepare_night,
        cohort=cohort,
        preprocessings=preprocessings,
        with_signal_tests=with_signal_tests,
    )
    nights = cohort.map_nights(prepare_one, "preparing")
    amplitudes = [
        {name: statistics.amplitude for name, statistics in night.channel_statistics.items()}
        for night in nights
    ]
    cohort.note_unusual_gains(amplitudes)
    cohort.report_problems()
    return nights
