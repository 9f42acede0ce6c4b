"""`predictions.npz`: the predicted stage of every test epoch, for every method and seed."""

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

#: The name of the baseline, which is the student trained without a teacher.
BASELINE = "scratch"
#: The name of the ensemble that averages several teachers' probabilities.
ALL_TEACHERS = "all teachers"
_FILE = "predictions.npz"


@dataclass(frozen=True)
class Predictions:
    #: The name, subject and cohort of each night, as [night].
    nights: Array
    subjects: Array
    cohorts: Array
    #: For each epoch, the index of its night, its index within that night, and its label.
    night: Array
    epoch: Array
    stages: Array
    #: The name of each method, as [method].
    methods: Array
    #: The predicted stages [method, seed, epoch].
    predicted: Array
    #: The probabilities [epoch, stage] of the student's first seed.
    probabilities: Array
    #: For each epoch, whether its label is a scorer's and not a model's pseudo-label.
    by_scorer: Array
    #: For each method, whether it is an external stager.
    is_outside: Array

    @classmethod
    def from_nights(
        cls,
        nights: Sequence[ScoredNight],
        probabilities: Mapping[str, Sequence[Sequence[Array]]],
        student: str,
        external: Collection[str] = (),
    ) -> Predictions:
        """Build the predictions from probabilities[method][seed][night] of [epoch, stage]."""
        lengths = [len(night.stages) for night in nights]
        epochs = [night.kept.start + np.arange(len(night.stages)) for night in nights]
        predicted = [
            [most_likely(np.concatenate(seed)) for seed in seeds]
            for seeds in probabilities.values()
        ]
        student_probabilities = np.concatenate(probabilities[student][0])
        stages = np.concatenate([night.stages for night in nights])
        if student_probabilities.shape[1] == len(FOUR_STAGES):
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
            probabilities=student_probabilities,
            by_scorer=np.concatenate([night.by_scorer for night in nights]),
            is_outside=np.array([name in external for name in probabilities]),
        )

    @classmethod
    def load(cls, run: Run) -> Predictions:
        arrays = run.read_arrays(_FILE)
        return cls(**{field.name: arrays[field.name] for field in fields(cls)})

    def save(self, run: Run) -> None:
        run.write_arrays(_FILE, vars(self))

    @property
    def stage_names(self) -> tuple[str, ...]:
        return stage_names(self.probabilities.shape[1])

    def predicted_by(self, method: str) -> Array:
        """Return the stages [seed, epoch] that a method predicts."""
        return self.predicted[self.methods.tolist().index(method)]

    def epochs_of(self, night: int) -> slice:
        """Return the slice of the epoch axis that belongs to the night with this index."""
        return slice(*np.searchsorted(self.night, [night, night + 1]))

    @property
    def counted(self) -> Array:
        """The mask [epoch] that scores count: labelled, and staged by all our own networks."""
        return (self.stages >= 0) & (self.predicted[~self.is_outside] >= 0).all((0, 1))

    def confusions(self, method: str) -> Array:
        """Return a method's confusion matrices [seed, night, scored stage, predicted stage]."""
        stages = np.where(self.counted, self.stages, UNSCORED)
        nights = [self.epochs_of(night) for night in range(len(self.nights))]
        classes = len(self.stage_names)

        def by_night(predicted: Array) -> list[Array]:
            return [confusion_matrix(stages[night], predicted[night], classes) for night in nights]

        return np.array([by_night(predicted) for predicted in self.predicted_by(method)])

    def scores(self, baseline: str) -> dict[str, dict[str, Any]]:
        """Return what `compare_methods` gives for each method, and its scores in each cohort."""
        by_night = {method: self.confusions(method) for method in self.methods.tolist()}
        subjects = np.unique(self.subjects)
        by_subject = {
            method: np.stack([counts[:, self.subjects == name].sum(1) for name in subjects], 1)
            for method, counts in by_night.items()
        }
        rows = compare_methods(by_subject, baseline)
        for method, row in rows.items():
            row["cohorts"] = {
                str(name): summarise(by_night[method][:, self.cohorts == name].mean(0).sum(0))
                for name in np.unique(self.cohorts)
            }
            for scores in (row, *row["cohorts"].values()):
                scores["f1"] = dict(zip(self.stage_names, scores["f1"].values(), strict=True))
        return rows
