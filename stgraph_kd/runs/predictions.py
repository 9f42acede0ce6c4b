"""Every test epoch, for every method and seed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from stgraph_kd.io.cohorts.source import ScoredNight
from stgraph_kd.metrics import compare_methods, confusion_matrix, summarise
from stgraph_kd.metrics.scores import Array
from stgraph_kd.sleep import FOUR_STAGES, UNSCORED, as_four_stages, most_likely, stage_names

if TYPE_CHECKING:
    from stgraph_kd.runs.folder import Run

#: The method and the row of the student that is trained without a teacher.
BASELINE = "scratch"
#: The row of several teachers' mean answer.
ALL_TEACHERS = "all teachers"
_FILE = "predictions.npz"


@dataclass(frozen=True)
class Predictions:
    #: [night]
    nights: Array
    subjects: Array
    cohorts: Array
    #: [epoch]: the index of its night, its place in that night, and the stage that it is scored by.
    night: Array
    epoch: Array
    stages: Array
    #: [method]
    methods: Array
    #: [method, seed, epoch]
    predicted: Array
    #: [epoch, stage]: of the student, for its first seed.
    probabilities: Array
    #: [epoch]: whether its stage is a scorer's, and not a model's.
    by_scorer: Array
    #: [method]: whether it is an external teacher.
    is_outside: Array

    @classmethod
    def from_nights(
        cls,
        nights: Sequence[ScoredNight],
        probabilities: Mapping[str, Sequence[Sequence[Array]]],
        student: str,
        external: Collection[str] = (),
    ) -> Predictions:
        """From probabilities [method][seed][night], of which `student`'s are kept."""
        lengths = [len(night.stages) for night in nights]
        epochs = [night.kept.start + np.arange(len(night.stages)) for night in nights]
        predicted = [
            [most_likely(np.concatenate(seed)) for seed in seeds]
            for seeds in probabilities.values()
        ]
        own = np.concatenate(probabilities[student][0])
        stages = np.concatenate([night.stages for night in nights])
        if own.shape[1] == len(FOUR_STAGES):
            stages = as_four_stages(stages)
        return cls(
            nights=np.array([night.source.name for night in nights]),
            subjects=np.array([night.source.subject for night in nights]),
            cohorts=np.array([night.source.cohort for night in nights]),
            night=np.repeat(np.arange(len(nights), dtype=np.int32), lengths),
            epoch=np.concatenate(epochs).astype(np.int32),
            stages=stages.astype(np.int8),
            methods=np.array(list(probabilities)),
            predicted=np.array(predicted, np.int8),
            probabilities=own,
            by_scorer=np.concatenate([night.by_scorer for night in nights]),
            is_outside=np.array([name in external for name in probabilities]),
        )

    @classmethod
    def load(cls, run: Run) -> Predictions:
        arrays = run.read_arrays(_FILE)
        return cls(**{each.name: arrays[each.name] for each in fields(cls)})

    def save(self, run: Run) -> None:
        run.write_arrays(_FILE, vars(self))

    @property
    def stage_names(self) -> tuple[str, ...]:
        return stage_names(self.probabilities.shape[1])

    def predicted_by(self, method: str) -> Array:
        """[seed, epoch]"""
        return self.predicted[self.methods.tolist().index(method)]

    def epochs_of(self, night: int) -> slice:
        return slice(*np.searchsorted(self.night, [night, night + 1]))

    @property
    def counted(self) -> Array:
        """[epoch]: scored, and staged by each of our networks. Rows are scored on these alone."""
        return (self.stages >= 0) & (self.predicted[~self.is_outside] >= 0).all((0, 1))

    def confusions(self, method: str) -> Array:
        """[seed, night, stage, stage]"""
        stages = np.where(self.counted, self.stages, UNSCORED)
        parts = [self.epochs_of(night) for night in range(len(self.nights))]
        return np.array(
            [
                [
                    confusion_matrix(stages[part], seed[part], len(self.stage_names))
                    for part in parts
                ]
                for seed in self.predicted_by(method)
            ]
        )

    def scores(self, baseline: str) -> dict[str, dict[str, Any]]:
        by_night = {method: self.confusions(method) for method in self.methods.tolist()}
        subjects = np.unique(self.subjects)
        by_subject = {
            method: np.stack([each[:, self.subjects == name].sum(1) for name in subjects], 1)
            for method, each in by_night.items()
        }
        rows = compare_methods(by_subject, baseline)
        for method, row in rows.items():
            row["cohorts"] = {
                str(name): summarise(by_night[method][:, self.cohorts == name].mean(0).sum(0))
                for name in np.unique(self.cohorts)
            }
            for each in (row, *row["cohorts"].values()):
                each["f1"] = dict(zip(self.stage_names, each["f1"].values(), strict=True))
        return rows
