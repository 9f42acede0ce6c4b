"""One call that tunes the distillation of a user's own PyG models on their own graphs."""

import copy
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import optuna
import torch
from filelock import FileLock, Timeout
from optuna.trial import FrozenTrial
from torch import Tensor, nn
from torch_geometric.data import Data

from stgraph_kd.data import PickChannels
from stgraph_kd.distill import Distiller, run_model
from stgraph_kd.distill.method import Value
from stgraph_kd.errors import InputError, warn
from stgraph_kd.progress import log
from stgraph_kd.runs import Run
from stgraph_kd.training.checkpoint import Checkpoint, describe_scores, log_loss
from stgraph_kd.training.graph_batches import GraphPair, GraphSet, Transform
from stgraph_kd.training.graph_task import GraphTask, teach
from stgraph_kd.training.hyperparameters import Hyperparameters
from stgraph_kd.training.optimisers import GENTLE_RATE, Learner, Optimisers
from stgraph_kd.training.schedule import FEWEST_STEPS
from stgraph_kd.training.tensorboard_logger import Judge, fit_with_logs, log_winner
from stgraph_kd.training.torch_state import choose_device, seed_torch, training_state
from stgraph_kd.training.trainer import Trainer
from stgraph_kd.tuning import graph_checks
from stgraph_kd.tuning.search import Search, quiet_optuna
from stgraph_kd.tuning.space import Space, Spans
from stgraph_kd.tuning.storage import open_study
from stgraph_kd.tuning.trials import Outcome, begin_trial, ranked, run_trial

_USUAL_PASSES = 20
_VALIDATION_BATCH = 256
# This file is there for as long as a study has not finished.
_UNFINISHED = ".unfinished"


@dataclass(frozen=True)
class TunedModels:
    """The models are copies, in evaluation mode. Score them on a test set of your own."""

    #: Of the best trial. With `student_channels`, it takes graphs of those channels.
    student: nn.Module
    #: As it was before distillation. For `dml`, as the best trial left it.
    teacher: nn.Module | None
    #: The same student, from the same start, trained without a teacher.
    alone: nn.Module
    #: Validation macro-F1 of each. The student was chosen among many, so its score is too hopeful.
    scores: dict[str, float]
    #: The best trial's keyword arguments for `Distiller`.
    weights: dict[str, Value]
    #: The best trial's learning rate.
    learning_rate: float
    study: optuna.Study


def tune_models(
    teacher: nn.Module,
    student: nn.Module,
    train: Sequence[Data],
    validation: Sequence[Data],
    out: str | PathLike[str],
    *,
    student_channels: Sequence[str] | None = None,
    transform: Transform | None = None,
    method: str = "mutual",
    trials: int = 10,
    passes: int | None = None,
    batch_size: int = 32,
    learning_rate: float = 5e-3,
    pretrained: bool = False,
    class_weights: Tensor | None = None,
    prune: bool = True,
    space: Spans | None = None,
    sampler: optuna.samplers.BaseSampler | None = None,
    pruner: optuna.pruners.BasePruner | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    threads: int = 1,
    **fixed: Value,
) -> TunedModels:
    """Train a teacher, and search for the loss weights with which it best teaches a student.

    Args:
        teacher: A PyG classifier of graphs; see `stgraph_kd.distill.run_model`. It is copied.
        student: Likewise. Every trial starts from its weights.
        train: A dataset or list of graphs, each with one class in `y`. Those with a negative one,
            or with none, are unlabelled: the student learns the teacher's answers for them.
        validation: Graphs of other people, which choose the checkpoints and the trial.
        out: A new or empty folder, for `tensorboard/` and Optuna's `study.db`. What a call that
            failed has left there is replaced.
        student_channels: The names of the channels that the student reads. By default, all.
        transform: An augmentation of each training graph, such as `CorruptChannels()`. The teacher
            and the student see the same result, and validation sees none.
        method: See `stgraph_kd.distill.Distiller`.
        trials: The number of trials.
        passes: Over `train`, in each training. By default 20, or enough for 500 steps.
        batch_size: Graphs in a step.
        learning_rate: The peak rate of AdamW. The study searches a factor `rate` on it.
        pretrained: The teacher is trained already, and needs no training of its own.
        class_weights: [class], for the cross-entropies.
        prune: Stop a trial that lags, where the earlier ones show that this lasts.
        space: Ranges or choices in place of the usual, such as `{"beta": [0.1, 10]}`.
        sampler: In place of TPE.
        pruner: In place of our rule.
        seed: For the batches, dropout and the search.
        device: `cpu`, `cuda` or `cuda:N`. By default, CUDA where there is one.
        threads: For torch. More help only models that are large.
        **fixed: Weights that are not searched, such as `beta=1.0`, and `rate`.
    """
    start = Hyperparameters.of(method, fixed)
    if (
        min(trials, 1 if passes is None else passes, batch_size, threads) < 1
        or not learning_rate > 0
    ):
        raise InputError(
            "trials, passes, batch_size, threads and learning_rate must be above zero."
        )
    training_set = GraphSet(graph_checks.read_graphs("train", train), transform=transform)
    validation_set = GraphSet(graph_checks.read_graphs("validation", validation))
    graph_checks.check_people_apart(training_set.graphs, validation_set.graphs)
    if student_channels is not None:
        training_set = training_set.with_student_channels(PickChannels(student_channels))
        validation_set = validation_set.with_student_channels(PickChannels(student_channels))
    folder = Run(Path(out))
    chosen_device = choose_device(device)
    with training_state(chosen_device), quiet_optuna(), _claimed(folder.path):
        torch.set_num_threads(threads)
        seed_torch(seed, chosen_device)
        graph_checks.check_transform(training_set)
        teacher = copy.deepcopy(teacher).to(chosen_device).eval()
        student = copy.deepcopy(student).to(chosen_device).eval()
        batches = [pair.to(chosen_device) for pair in validation_set.batches(_VALIDATION_BATCH)]
        tried = [*batches, next(training_set.batches(batch_size)).to(chosen_device)]
        graph_checks.count_classes("teacher", teacher, (pair.teacher for pair in tried))
        classes = graph_checks.count_classes("student", student, (pair.student for pair in tried))
        graphs = [*training_set.graphs, *validation_set.graphs]
        search = Search(
            space=_usable_space(start, fixed, space or {}, teacher, student, batches[0]),
            seed=seed,
            sampler=sampler,
            pruner=pruner,
            prune=prune,
        )
        training = _Training(
            training=training_set,
            validation=batches,
            class_names=graph_checks.class_names(graphs, classes),
            class_weights=class_weights,
            cost=_distances(training_set.for_student().graphs),
            batch_size=batch_size,
            learning_rate=learning_rate,
            passes=passes,
            seed=seed,
            device=chosen_device,
            logs=folder.path / "tensorboard",
        )
        scores = {}
        if start.method.teacher in ("fixed", "learning") and not pretrained:
            teacher, _, result, _ = training.alone("teacher", teacher)
            scores["teacher"] = result.kept["student"]
        alone = training.alone("scratch", student)
        study = open_study(folder, None, "tune", search)
        best = _search(study, search, training, teacher, student, trials)

    if log_loss(alone.result.kept) < log_loss(best.result.kept):
        log.info("The student alone has a lower validation log loss than any trial.")
    chosen = search.hyperparameters(ranked(study)[0])
    weights = {name: value for name, value in chosen.knobs.items() if name != "rate"}
    teachers = {"none": None, "fresh": best.teacher}
    return TunedModels(
        student=best.student,
        teacher=teachers.get(start.method.teacher, teacher),
        alone=alone.student,
        scores=scores
        | {"alone": alone.result.kept["student"], "student": best.result.kept["student"]},
        weights={"method": method, **weights},
        learning_rate=chosen.rate * learning_rate,
        study=study,
    )


class _Trained(NamedTuple):
    student: nn.Module
    teacher: nn.Module | None
    result: Checkpoint
    task: GraphTask


@dataclass(frozen=True, kw_only=True)
class _Training:
    """What all trainings of one call share."""

    training: GraphSet
    validation: Sequence[GraphPair]
    class_names: Sequence[str]
    class_weights: Tensor | None
    cost: Tensor | None
    batch_size: int
    learning_rate: float
    passes: int | None
    seed: int
    device: torch.device
    logs: Path

    def alone(self, name: str, network: nn.Module) -> _Trained:
        trained = self.fit(name, None, network, Hyperparameters.of("scratch"))
        log.info(f"{name}: {describe_scores(trained.result.kept)}")
        return trained

    def fit(
        self,
        name: str,
        teacher: nn.Module | None,
        student: nn.Module,
        hyperparameters: Hyperparameters,
        judge: Judge | None = None,
    ) -> _Trained:
        """Train copies of both."""
        method = hyperparameters.method
        student = copy.deepcopy(student)
        teacher = None if method.teacher == "none" else copy.deepcopy(teacher)
        role = "teacher" if name == "teacher" else "student"
        training, validation = self._sets_for(role, has_teacher=teacher is not None)
        # On unlabelled graphs the teacher stands in for a scorer. Learning on would only overfit.
        has_unlabelled = any(graph.y < 0 for graph in training.graphs)
        distiller = Distiller(
            method,
            freeze_teacher=has_unlabelled and method.teacher != "fresh",
            class_weights=self.class_weights,
            cost=self.cost,
        ).to(self.device)
        rate = hyperparameters.rate * self.learning_rate
        learners = [Learner(student, rate), Learner(distiller, rate)]
        if teacher is not None and distiller.trains_teacher:
            factor = GENTLE_RATE if method.teacher == "learning" else 1
            learners.append(Learner(teacher, factor * self.learning_rate))
        task = GraphTask(
            student=student,
            teacher=teacher,
            distiller=distiller,
            training=training,
            validation=validation,
            batch_size=self.batch_size,
            class_names=self.class_names,
            device=self.device,
        )
        trainer = Trainer(
            task=task,
            optimisers=Optimisers(learners),
            passes=self.passes or max(_USUAL_PASSES, FEWEST_STEPS // task.steps),
            seed=self.seed,
            device=self.device,
        )
        result = fit_with_logs(trainer, self.logs / name, role=role, judge=judge, label=name)
        for key, network in trainer.learners.items():
            network.eval().load_state_dict(result.states[key])
        return _Trained(student, teacher, result, task)

    def _sets_for(self, role: str, *, has_teacher: bool) -> tuple[GraphSet, Sequence[GraphPair]]:
        """A network that trains alone gets its own channels, and only the labelled graphs."""
        if has_teacher:
            return self.training, self.validation
        labelled = self.training.labelled()
        if role == "student":
            return labelled.for_student(), self.validation
        whole = [GraphPair(pair.teacher, pair.teacher, None) for pair in self.validation]
        return labelled.for_teacher(), whole


def _search(
    study: optuna.Study,
    search: Search,
    training: _Training,
    teacher: nn.Module,
    student: nn.Module,
    trials: int,
) -> _Trained:
    """Run the trials one after another, and return the networks of the best."""
    best: dict[int, _Trained] = {}
    parameters = sum(parameter.numel() for parameter in student.parameters())

    def train(trial: FrozenTrial, name: str, judge: Judge) -> Outcome:
        trained = training.fit(name, teacher, student, search.hyperparameters(trial), judge)
        if all(
            log_loss(trained.result.kept) < log_loss(other.result.kept) for other in best.values()
        ):
            best.clear()
            best[trial.number] = trained
        return Outcome(trained.result.kept, parameters)

    for number in range(trials):
        trial = begin_trial(study, search, number, seen=number)
        name = f"trial-{number:02d}"
        own = partial(train, trial, name)
        run_trial(study, search, trial, own, seen=number, name=name, logs=training.logs)
    winner = ranked(study)[0].number
    log_winner(training.logs, f"trial-{winner:02d}", best[winner].result.history, best[winner].task)
    return best[winner]


@torch.no_grad()
def _usable_space(
    start: Hyperparameters,
    fixed: dict[str, Value],
    given: Spans,
    teacher: nn.Module,
    student: nn.Module,
    batch: GraphPair,
) -> Space:
    """Return the search space without the terms that these models and graphs cannot have."""
    with_scores = bool(start.knobs.get("beta") or "beta" in given)
    outputs = teach(teacher, batch, with_scores=with_scores), run_model(student, batch.student)
    neighbours = int(batch.student.ptr.diff().max()) - 1
    if batch.student.edge_index is not None:
        source, target = batch.student.edge_index
        neighbours = int(target[source != target].bincount(minlength=1).max())
    unusable = start.method.unusable(*outputs, neighbours)
    for weight, reason in unusable.items():
        if start.knobs[weight]:
            warn(f"The {start.method.term_names()[weight]} term is dropped, since {reason}.")
    return Space.around(start.replace(dict.fromkeys(unusable, 0.0)), {*fixed, *unusable}, given)


def _distances(graphs: Sequence[Data]) -> Tensor | None:
    """Return the typical distances between the channels, if all graphs have the same ones."""
    first = graphs[0]
    for graph in graphs:
        is_placed = graph.pos is not None and graph.pos.any(1).all()
        same_names = graph.get("channels") == first.get("channels")
        if not (is_placed and same_names and graph.num_nodes == first.num_nodes):
            return None
    typical = torch.stack([graph.pos for graph in graphs]).mean(0)
    return torch.cdist(typical, typical)


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Hold a folder that is new or empty, or in which an earlier call did not finish."""
    marker = folder / _UNFINISHED
    if folder.is_file() or (any(folder.glob("*")) and not marker.exists()):
        raise InputError(f"{folder} is not empty. Give a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    marker.touch()
    try:
        lock = FileLock(folder / f"{_UNFINISHED}.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another call is working in {folder}. Give a new folder.") from None
    with lock:
        shutil.rmtree(folder / "tensorboard", ignore_errors=True)
        (folder / "study.db").unlink(missing_ok=True)
        yield
        marker.unlink()
