"""One call that tunes the distillation of a user's own PyG models on their own graphs."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import optuna
import torch
from optuna.trial import FrozenTrial
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

from stgraph_kd.distill import Distiller, run_model
from stgraph_kd.distill.method import Value
from stgraph_kd.errors import InputError, listing, warn
from stgraph_kd.progress import log
from stgraph_kd.runs import Run
from stgraph_kd.training.checkpoint import Checkpoint, describe_scores, log_loss
from stgraph_kd.training.graph_task import GraphTask
from stgraph_kd.training.hyperparameters import Hyperparameters
from stgraph_kd.training.optimisers import GENTLE_RATE, Learner, Optimisers
from stgraph_kd.training.schedule import FEWEST_STEPS
from stgraph_kd.training.tensorboard_logger import Judge, fit_with_logs, log_winner
from stgraph_kd.training.torch_state import choose_device, seed_torch, training_state
from stgraph_kd.training.trainer import Trainer
from stgraph_kd.tuning.search import Search, quiet_optuna
from stgraph_kd.tuning.space import Space, Spans
from stgraph_kd.tuning.storage import open_study
from stgraph_kd.tuning.trials import Outcome, begin_trial, ranked, run_trial

_USUAL_PASSES = 20
_VALIDATION_BATCH = 256


@dataclass(frozen=True)
class TunedModels:
    """The models are copies, in evaluation mode. Score them on a test set of your own."""

    #: Of the best trial.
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
    device: str = "auto",
    threads: int = 1,
    **fixed: Value,
) -> TunedModels:
    """Train a teacher, and search for the loss weights with which it best teaches a student.

    Args:
        teacher: A PyG classifier of graphs; see `stgraph_kd.distill.run_model`. It is copied.
        student: Likewise. Every trial starts from its weights.
        train: A dataset or list of graphs, each with one class in `y`. A negative one is no label.
        validation: Graphs of other people, which choose the checkpoints and the trial.
        out: A new or empty folder, for `tensorboard/` and Optuna's `study.db`.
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
    _check_graphs(train, validation)
    passes = passes or max(_USUAL_PASSES, FEWEST_STEPS // -(-len(train) // batch_size))
    folder = Run(Path(out))
    if folder.path.is_file() or any(folder.path.glob("*")):
        raise InputError(f"{out} is not empty. Give a new or empty folder.")
    chosen_device = choose_device(device)
    with training_state(chosen_device), quiet_optuna():
        torch.set_num_threads(threads)
        seed_torch(seed, chosen_device)
        channels, cost = _montage([*train, *validation])
        batches = [batch.to(chosen_device) for batch in DataLoader(validation, _VALIDATION_BATCH)]
        teacher = copy.deepcopy(teacher).to(chosen_device).eval()
        student = copy.deepcopy(student).to(chosen_device).eval()
        search = Search(
            space=_usable_space(start, fixed, space or {}, teacher, student, batches[0]),
            seed=seed,
            sampler=sampler,
            pruner=pruner,
            prune=prune,
        )
        # Of two calls at once, only one can make this folder.
        (folder.path / "tensorboard").mkdir(parents=True)
        training = _Training(
            task=partial(
                GraphTask,
                training=train,
                validation=batches,
                batch_size=batch_size,
                channels=channels,
                device=chosen_device,
            ),
            distiller=partial(Distiller, class_weights=class_weights, cost=cost),
            learning_rate=learning_rate,
            passes=passes,
            seed=seed,
            device=chosen_device,
            logs=folder.path / "tensorboard",
        )
        scores = {}
        if start.method.teacher in ("fixed", "learning") and not pretrained:
            teacher, _, result = training.alone("teacher", teacher)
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


@dataclass(frozen=True, kw_only=True)
class _Training:
    """What all trainings of one call share."""

    task: Callable[..., GraphTask]
    distiller: Callable[..., Distiller]
    learning_rate: float
    passes: int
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
        distiller = self.distiller(method).to(self.device)
        rate = hyperparameters.rate * self.learning_rate
        learners = [Learner(student, rate), Learner(distiller, rate)]
        if teacher is not None and distiller.trains_teacher:
            factor = GENTLE_RATE if method.teacher == "learning" else 1
            learners.append(Learner(teacher, factor * self.learning_rate))
        trainer = Trainer(
            task=self.task(student=student, teacher=teacher, distiller=distiller),
            optimisers=Optimisers(learners),
            passes=self.passes,
            seed=self.seed,
            device=self.device,
        )
        role = "teacher" if name == "teacher" else "student"
        result = fit_with_logs(trainer, self.logs / name, role=role, judge=judge, label=name)
        for key, network in trainer.learners.items():
            network.eval().load_state_dict(result.states[key])
        return _Trained(student, teacher, result)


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
    log_winner(training.logs, f"trial-{winner:02d}", best[winner].result.history)
    return best[winner]


@torch.no_grad()
def _usable_space(
    start: Hyperparameters,
    fixed: dict[str, Value],
    given: Spans,
    teacher: nn.Module,
    student: nn.Module,
    batch: Batch,
) -> Space:
    """Running both models also gives their lazy layers their sizes."""
    outputs = run_model(teacher, batch), run_model(student, batch)
    source, target = batch.edge_index
    neighbours = int(target[source != target].bincount(minlength=1).max())
    unusable = start.method.unusable(*outputs, neighbours)
    for weight, reason in unusable.items():
        if start.knobs[weight]:
            warn(f"The {start.method.term_names()[weight]} term is dropped, since {reason}.")
    return Space.around(start.replace(dict.fromkeys(unusable, 0.0)), {*fixed, *unusable}, given)


def _check_graphs(train: Sequence[Data], validation: Sequence[Data]) -> None:
    people: list[set[Any]] = []
    for name, graphs in (("train", train), ("validation", validation)):
        labels = [graph.y for graph in graphs]
        tensors = [y for y in labels if isinstance(y, Tensor) and y.dtype == torch.long]
        if sum(y.shape in ((), (1,)) for y in tensors) < len(labels):
            raise InputError(f"Each graph of {name} needs its class, as a tensor y of one int64.")
        if not any(y >= 0 for y in labels):
            raise InputError(f"{name} holds no labelled graph.")
        people.append({str(graph.subject) for graph in graphs if "subject" in graph})
    if both := people[0] & people[1]:
        raise InputError(
            f"{listing(sorted(both))} are in train and in validation. Split by subject."
        )


def _montage(graphs: Sequence[Data]) -> tuple[list[str] | None, Tensor | None]:
    """The nodes' names and distances, as far as all graphs share them."""
    first = graphs[0]
    if any(graph.num_nodes != first.num_nodes for graph in graphs):
        return None, None
    names = first.get("channels")
    if any(graph.get("channels") != names for graph in graphs):
        return None, None
    names = names or [str(node) for node in range(first.num_nodes)]
    if any(graph.pos is None or not graph.pos.any(1).all() for graph in graphs):
        return names, None
    typical = torch.stack([graph.pos for graph in graphs]).mean(0)
    return names, torch.cdist(typical, typical)
