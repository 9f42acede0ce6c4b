"""Nights, transformed once and mapped from the cache."""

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
from stgraph_kd.io.cohorts.cohort import Cohort, CohortNight
from stgraph_kd.io.cohorts.source import Source
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.label_check import NO_FIT, gather_evidence
from stgraph_kd.io.limits import check_size
from stgraph_kd.io.montage import Pick
from stgraph_kd.io.night import OpenNight
from stgraph_kd.io.outside.tables import as_shares
from stgraph_kd.io.profile import Profile
from stgraph_kd.sleep import UNSCORED, most_likely

#: Among a night's arrays, for a network of format 3: the scores of `SignalQuality`.
QUALITY = "quality"
_EVIDENCE = "evidence for the labels"
_NEARLY_ALL = 0.75


@dataclass(frozen=True, eq=False)
class PreparedNight:
    source: Source
    #: A hash of the samples.
    content: str
    channels: tuple[str, ...]
    stages: Stages
    #: [epoch, channel]: false where flat.
    present: NDArray[np.bool_]
    profiles: dict[str, Profile]
    #: What was doubtful in reading it.
    doubts: tuple[str, ...]
    #: For each preprocessing, its output for the whole night, of which `kept` is in use.
    arrays: dict[str, Path]
    kept: slice
    wake_minutes: float | None
    #: [epoch, stage]: the outside stagers' probabilities, if any has seen this night.
    outside: NDArray[np.float32] | None = None
    #: Whether a scorer has scored it as a whole, so that a model can be tested against it.
    is_scored: bool = True
    #: Whether its labels cannot be seen in its signal, and `--skip-bad` keeps it out of training.
    is_hard: bool = False
    #: [epoch]: true where `stages` holds an outside stager's, and not a scorer's. None if nowhere.
    by_model: NDArray[np.bool_] | None = None
    #: [epoch, stage]: with `--consensus`, the share of its scorers that gave each stage.
    votes: NDArray[np.float32] | None = None
    #: [epoch, stage]: for an unscored night, what a frozen teacher's answers are replaced by.
    refined: NDArray[np.float32] | None = None

    @property
    def subject(self) -> str:
        return self.source.subject

    @property
    def by_scorer(self) -> NDArray[np.bool_]:
        is_labelled = self.stages != UNSCORED
        return is_labelled if self.by_model is None else is_labelled & ~self.by_model

    @property
    def is_taught(self) -> bool:
        """Whether an outside stager labels the epochs that no scorer has.

        A scorer who has scored nearly all of a night has left the rest out on purpose.
        """
        is_whole = self.is_scored and self.by_scorer.mean() > _NEARLY_ALL
        return self.outside is not None and not is_whole

    def values(self, preprocessing: str) -> NDArray[np.float32]:
        return cache.mapped(self.arrays[preprocessing])[self.kept]

    def judged_by_outside(self) -> PreparedNight:
        """With the outside stagers' stages where no scorer's is, if no night is scored."""
        assert self.outside is not None
        stages = np.where(self.by_scorer, self.stages, most_likely(self.outside))
        return replace(self, stages=stages, by_model=~self.by_scorer)

    def __len__(self) -> int:
        return len(self.stages)


class _Facts(TypedDict):
    """What the cache keeps of a night beside its arrays."""

    absent: list[int]
    profiles: list[Profile]
    notes: list[str]


def _cached_facts(path: Path, arrays: dict[str, Path]) -> _Facts | None:
    try:
        return json.loads(path.read_text()) if all(map(cache.is_whole, arrays.values())) else None
    except OSError, ValueError:
        return None


_signal_quality = functools.cache(SignalQuality)


def _preprocess(
    opened: OpenNight,
    picks: Sequence[Pick],
    preprocessings: Sequence[Preprocessing],
    arrays: dict[str, Path],
) -> _Facts:
    """Fill the cache."""
    recording = opened.recording
    earlier_notes = len(recording.notes)
    outputs: dict[str, NDArray[np.float32]] = {}
    present = np.empty((len(opened.stages), len(picks)), bool)
    profiles: list[Profile] = []
    for columns, night in opened.read_in_parts(picks):
        if columns.start == 0:
            outputs[_EVIDENCE] = gather_evidence(night, opened.feature_names)
        values = torch.from_numpy(night.signals)
        present[:, columns] = preprocessings[0].present(values)
        profiles += opened.profile(picks[columns], night)
        made = {each.name: each(values) for each in preprocessings}
        if QUALITY in arrays:
            made[QUALITY] = _signal_quality()(values, made.get(Spectrogram.name))
        for name, output in made.items():
            if name not in outputs:
                check_size(recording.name, len(picks), len(picks) * output[:, 0].numel())
                outputs[name] = np.empty(present.shape + output.shape[2:], np.float32)
            outputs[name][:, columns] = output.numpy()
    for name, output in outputs.items():
        cache.save_array(arrays[name], output)
    return _Facts(
        absent=np.flatnonzero(~present).tolist(),
        profiles=profiles,
        notes=[
            note.removeprefix(printable(f"{recording.name}: "))
            for note in recording.notes[earlier_notes:]
        ],
    )


def _prepare(
    night: CohortNight, cohort: Cohort, preprocessings: Sequence[Preprocessing], screens: bool
) -> PreparedNight:
    opened = night.opened
    picks = opened.pick(cohort.channels[night.source.cohort])
    digests = night.digests()
    key = digests, picks, opened.start, len(opened.stages), opened.recording.gaps
    arrays = {each.name: cache.entry(key, each.name, suffix=".npy") for each in preprocessings}
    if screens:
        arrays[QUALITY] = cache.entry(key, QUALITY, suffix=".npy")
    arrays[_EVIDENCE] = cache.entry(key, _EVIDENCE, opened.feature_names, suffix=".npy")
    facts_path = cache.entry(key, suffix=".json")
    if (facts := _cached_facts(facts_path, arrays)) is None:
        facts = _preprocess(opened, picks, preprocessings, arrays)
        cache.save(facts_path, json.dumps(facts))
    for note in facts["notes"]:
        opened.recording.note(note)
    present = np.ones((len(opened.stages), len(picks)), bool)
    present.flat[facts["absent"]] = False
    stages = np.where(present.any(1), opened.stages, UNSCORED)[night.kept]
    if (stages == UNSCORED).all() and (night.stages != UNSCORED).any():
        raise InputError(
            f"{opened.recording.name} has no scored epoch in which a channel is alive. Check its "
            "units, or choose other --channels."
        )
    misfit = night.misfit(np.load(arrays.pop(_EVIDENCE)))
    is_hard = (
        bool(misfit and misfit.endswith(NO_FIT)) and cohort.skip_bad and not cohort.trust_labels
    )
    if is_hard:
        opened.recording.note(f"{misfit} Nothing learns from it, but it may be tested.")
    else:
        cohort.judge_labels(night, misfit)

    def where_alive(rows: NDArray[np.float32] | None) -> NDArray[np.float32] | None:
        return None if rows is None else (rows * present.any(1, keepdims=True))[night.kept]

    return PreparedNight(
        source=night.source,
        content=digests[0],
        channels=tuple(pick.name for pick in picks),
        stages=stages,
        present=present[night.kept],
        profiles={
            pick.name: Profile(*each) for pick, each in zip(picks, facts["profiles"], strict=True)
        },
        doubts=tuple(opened.recording.notes),
        arrays=arrays,
        kept=night.kept,
        wake_minutes=night.wake_minutes,
        outside=where_alive(night.outside),
        is_scored=night.is_scored,
        is_hard=is_hard,
        votes=where_alive(None if night.votes is None else as_shares(night.votes)),
    )


def prepare(
    cohort: Cohort, preprocessings: Sequence[Preprocessing], *, screens: bool = False
) -> list[PreparedNight]:
    """Prepare a cohort whose channels have been chosen. With `screens`, `QUALITY` is added."""
    prepare_one = functools.partial(
        _prepare, cohort=cohort, preprocessings=preprocessings, screens=screens
    )
    nights = cohort.each(prepare_one, "preparing")
    cohort.doubt_gains([{name: p.amplitude for name, p in n.profiles.items()} for n in nights])
    cohort.report_problems()
    return nights
