"""The keys of `results.json`, as typed dicts."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

#: The whole file, or one of its tables, as users get it.
Results = dict[str, Any]
_Params = dict[str, float | str]


class TrialRow(TypedDict):
    number: int
    state: str
    macro_f1: float | None
    log_loss: float | None
    #: The log loss at each validation.
    scores: list[float]
    #: All of the trial's hyperparameters, searched or not.
    knobs: _Params | None
    #: How its hyperparameters were chosen, which is `planned`, `drawn` or `enqueued`.
    origin: NotRequired[str]
    parameters: NotRequired[int]
    #: Whether the trial is the same as the baseline, with no distillation term.
    alone: NotRequired[bool]


class Details(TypedDict, total=False):
    """The keys that describe what was trained. Each command writes only some of them."""

    dropped_terms: dict[str, str]
    teachers: int
    workers: int
    #: The student's hyperparameters. A comparison has them by row and fold.
    knobs: _Params | dict[str, list[_Params]]

    # Written by train and tune.
    split: dict[str, list[str]]
    refit: dict[str, Any]
    teacher_card: dict[str, Any]

    # Written by tune.
    trials: list[TrialRow]
    winner: int
    #: The difference in validation log loss between the best distilled student and the baseline.
    against_alone: dict[str, Any] | None
    searched: list[str]
    space: Mapping[str, Sequence[float | str]]
    effects: list[dict[str, Any]]
    importances: dict[str, Any] | None
    passes: dict[str, int | None]
    front: list[Results]

    # Written by compare.
    folds: list[dict[str, list[str]]]
    seeds: int
    trials_per_fold: int


class Outcome(TypedDict):
    """The keys that every command that trains writes, among them the test scores."""

    failures: list[str]
    doubts: list[str]
    notes: list[str]
    #: The scores of each method. Those of the teacher and of the chosen student are repeated.
    methods: dict[str, Results]
    teacher: Results | None
    student: Results
    #: The keys in `methods` of the student, and of the method that the others are tested against.
    method: str
    baseline: str
    #: The stager whose stages serve as the test labels, if there are none from a scorer.
    reference: str | None
    #: The key in `methods` of the external stager, if there is one.
    outside: str | None
    model: str
    graph_head: bool
    fine_tuned: bool
    inherited_teacher: bool
    cached_teacher_encoder: bool
    unseen_stages: list[str]
    data: Results
    # The keys of these dicts are "teacher" and "student".
    channels: dict[str, list[str]]
    neighbours: dict[str, int]
    milliseconds_per_epoch: dict[str, Any]
    preprocessing: dict[str, Any]
