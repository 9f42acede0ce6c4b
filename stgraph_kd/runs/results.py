"""What `results.json` holds."""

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
    #: All its hyperparameters, searched or not.
    knobs: _Params | None
    #: `planned`, `drawn` or `enqueued`.
    origin: NotRequired[str]
    parameters: NotRequired[int]
    #: Whether it is the student alone.
    alone: NotRequired[bool]


class Details(TypedDict, total=False):
    """What was trained. Each command gives its own keys."""

    dropped_terms: dict[str, str]
    teachers: int
    workers: int
    #: The student's hyperparameters. A comparison has them by row and fold.
    knobs: _Params | dict[str, list[_Params]]

    # Of train and tune.
    split: dict[str, list[str]]
    refit: dict[str, Any]
    teacher_card: dict[str, Any]

    # Of tune.
    trials: list[TrialRow]
    winner: int
    against_alone: dict[str, Any] | None
    searched: list[str]
    space: Mapping[str, Sequence[float | str]]
    effects: list[dict[str, Any]]
    importances: dict[str, Any] | None
    passes: dict[str, int | None]
    front: list[Results]

    # Of compare.
    folds: list[dict[str, list[str]]]
    seeds: int
    trials_per_fold: int


class Outcome(TypedDict):
    """What the test has shown, for every command that trains."""

    failures: list[str]
    doubts: list[str]
    notes: list[str]
    #: The scores of each row, and again those of the two that the run is about.
    methods: dict[str, Results]
    teacher: Results | None
    student: Results
    #: The names of the student's row, of the row that the others are tested against, of the
    #: stager whose stages stand in for a scorer's, and of the external teacher's row.
    method: str
    baseline: str
    reference: str | None
    outside: str | None
    model: str
    graph_head: bool
    fine_tuned: bool
    inherited_teacher: bool
    cached_teacher_encoder: bool
    unseen_stages: list[str]
    data: Results
    # These are by role.
    channels: dict[str, list[str]]
    neighbours: dict[str, int]
    milliseconds_per_epoch: dict[str, Any]
    preprocessing: dict[str, Any]
