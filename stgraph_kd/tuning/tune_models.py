"""One call that tunes the distillation of a user's own PyG models on their own graphs."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path

import optuna
import torch
from optuna.trial import FrozenTrial
from torch import Tensor, nn
from torch_geometric.data import Data

from stgraph_kd.data import PickChannels
from stgraph_kd.distill import Method, run_model
from stgraph_kd.distill.method import Value
from stgraph_kd.distill.methods import import_name
from stgraph_kd.distill.suggestion import Ranges
from stgraph_kd.errors import InputError, warn
from stgraph_kd.experiment.job_store import JobStore
from stgraph_kd.experiment.jobs import Job
from stgraph_kd.experiment.user_model_trainers import GraphTrainerFactory
from stgraph_kd.experiment.workers import Worker, worker_pool
from stgraph_kd.progress import log
from stgraph_kd.runs import Run
from stgraph_kd.runs.predictions import BASELINE
from stgraph_kd.training.checkpoint import log_loss
from stgraph_kd.training.graph_batches import GraphSet, Transform
from stgraph_kd.training.graph_task import run_teacher
from stgraph_kd.training.hyperparameters import Hyperparameters
from stgraph_kd.training.tensorboard_logger import log_winner
from stgraph_kd.training.torch_state import choose_device, seed_torch, training_state
from stgraph_kd.tuning import model_checks
from stgraph_kd.tuning.space import Space
from stgraph_kd.tuning.study import Study, StudyCallback
from stgraph_kd.tuning.trial_records import PARAMS_ATTR, ranked
from stgraph_kd.tuning.tune_models_folder import claim_folder, describe_work

_VALIDATION_BATCH = 256


@dataclass(frozen=True)
class TunedModels:
    """The result of `tune_models`. Its models are copies, in evaluation mode."""

    #: The best trial's student. With `student_channels`, it takes graphs of those channels.
    student: nn.Module
    #: The teacher before distillation. For `dml`, it is the teacher that the best trial trained.
    teacher: nn.Module | None
    #: The baseline: the same student, from the same initial weights, trained without a teacher.
    alone: nn.Module
    #: The validation macro-F1 of each model that was trained. The student's is optimistic, because
    #: it was chosen among many trials.
    scores: dict[str, float]
    #: The best trial's keyword arguments for `Distiller`.
    weights: dict[str, Value]
    #: The best trial's learning rate.
    learning_rate: float
    #: The Optuna study, with all trials.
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
    method: str | type[Method] = "mutual",
    trials: int = 10,
    passes: int | None = None,
    batch_size: int = 32,
    learning_rate: float = 5e-3,
    pretrained: bool = False,
    class_weights: Tensor | None = None,
    prune: bool = True,
    space: Ranges | None = None,
    sampler: optuna.samplers.BaseSampler | None = None,
    pruner: optuna.pruners.BasePruner | None = None,
    callbacks: Sequence[StudyCallback] = (),
    seed: int = 0,
    device: str | torch.device = "auto",
    threads: int = 1,
    workers: int = 1,
    **fixed: Value,
) -> TunedModels:
    """Train a teacher and a baseline, and search the loss weights that distil the best student.

    This works for any PyG classifiers of graphs. Optuna minimises the student's log loss on
    `validation`. The scores are validation scores, so test the models on a third set.

    Args:
        teacher: A PyG classifier of graphs, as `stgraph_kd.distill.run_model` calls it. It is
            copied, and yours is left unchanged.
        student: The classifier to distil into, which is copied too. Every trial starts from its
            weights.
        train: A dataset or list of graphs, each with one class in `y`. A graph with a negative `y`,
            or with none, is unlabelled. The student learns the teacher's predictions for it, and
            the teacher then stays frozen.
        validation: Graphs of other subjects, which choose the checkpoints and the trial. If graphs
            have a `subject`, an overlap with `train` is refused.
        out: A new or empty folder, for `tensorboard/` and Optuna's `study.db`. Repeating the call
            resumes it, and more `trials` extend it. For that the models must start from the same
            weights, so seed torch before you build them. A different call replaces one that failed,
            and is refused where one has finished.
        student_channels: The names of the channels that the student reads. By default, all.
        transform: An augmentation of each training graph, such as `CorruptChannels()`. The teacher
            and the student see the same result, and validation graphs are not transformed. So apply
            `Connectivity` to all graphs first, and include it here too if the edge features should
            follow the augmentation.
        method: The name of a method of `stgraph_kd.distill.Distiller`, or a subclass of `Method`.
        trials: The total number of trials.
        passes: The number of passes over `train` in each training. By default 20, or as many as
            make 500 steps if that is more.
        batch_size: The number of graphs in a step.
        learning_rate: The peak learning rate of AdamW. The study searches a factor `rate` on it.
        pretrained: Whether the teacher is trained already, and needs no training of its own.
        class_weights: The weight of each class in the cross-entropies, of shape `[class]`.
        prune: Whether to stop a trial whose validation loss is above the median, at steps whose
            loss has predicted the final loss in earlier trials.
        space: Search ranges or choices that replace the defaults, such as `{"beta": [0.1, 10]}`.
        sampler: An Optuna sampler, in place of TPE.
        pruner: An Optuna pruner, in place of our median pruner.
        callbacks: Optuna callbacks, which are called after each trial.
        seed: The random seed of the batches, dropout and the search.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. By default, CUDA if it is available.
        threads: The number of torch threads in each worker. More help only large models.
        workers: The number of trainings that run at once. Up to four give the same trials.
        **fixed: Hyperparameters that are not searched, such as `beta=1.0` or `rate=1.0`.

    Returns:
        An object with the best trial's `student`, the `teacher`, and the baseline as `alone`, all
        in evaluation mode. `scores` has their validation macro-F1. `weights` has the best trial's
        keywords for `Distiller`, `learning_rate` its learning rate, and `study` the Optuna study.
    """
    start = Hyperparameters.from_params(method, fixed)
    if start.student_width:
        raise InputError(
            "The student has the width that you built it with. Leave student_width out."
        )
    counts = trials, 1 if passes is None else passes, batch_size, threads, workers
    if min(counts) < 1 or not learning_rate > 0:
        raise InputError(
            "trials, passes, batch_size, threads, workers and learning_rate must be above zero."
        )
    training_set = GraphSet(model_checks.read_graphs("train", train), transform=transform)
    validation_set = GraphSet(model_checks.read_graphs("validation", validation))
    model_checks.check_people_apart(training_set.graphs, validation_set.graphs)
    if student_channels is not None:
        training_set = training_set.with_student_channels(PickChannels(student_channels))
        validation_set = validation_set.with_student_channels(PickChannels(student_channels))
    chosen_device = choose_device(device)
    with training_state(chosen_device):
        torch.set_num_threads(threads)
        seed_torch(seed, chosen_device)
        model_checks.check_transform(training_set)
        teacher = copy.deepcopy(teacher).to(chosen_device).eval()
        student = copy.deepcopy(student).to(chosen_device).eval()
        batches = [pair.to(chosen_device) for pair in validation_set.batches(_VALIDATION_BATCH)]
        tried = [*batches, next(training_set.batches(batch_size)).to(chosen_device)]
        model_checks.count_classes("teacher", teacher, (pair.teacher for pair in tried))
        classes = model_checks.count_classes("student", student, (pair.student for pair in tried))
        graphs = [*training_set.graphs, *validation_set.graphs]
        trainer_factory = GraphTrainerFactory(
            teacher=teacher,
            student=student,
            teacher_is_trained=pretrained,
            training=training_set,
            validation=batches,
            class_names=model_checks.class_names(graphs, classes),
            class_weights=class_weights,
            batch_size=batch_size,
            learning_rate=learning_rate,
            run=Run(Path(out).absolute()),
            device=chosen_device,
            workers=workers,
            threads=threads,
        )
        teacher_job = Job(name="teacher", role="teacher", seed=seed, passes=passes)
        without_teacher = Hyperparameters.from_params(BASELINE, {"rate": start.rate})
        baseline = Job(name=BASELINE, seed=seed, passes=passes, hyperparameters=without_teacher)
        needs_trained_teacher = start.method.teacher in ("fixed", "learning")
        teachers = (teacher_job,) if needs_trained_teacher else ()
        study = Study(
            name="tune",
            job=replace(baseline, name="trial-", teachers=teachers),
            space=_usable_space(start, fixed, space or {}, trainer_factory),
            trials=trials,
            sampler=sampler,
            pruner=pruner,
            prune=prune,
            callbacks=callbacks,
        )
        work = partial(_train_all, study, baseline)
        with (
            claim_folder(trainer_factory.run, describe_work(trainer_factory, study, graphs)),
            worker_pool(trainer_factory, work) as worker,
        ):
            finished = _train_all(study, baseline, worker)
            return _collect_tuned_models(trainer_factory, study, ranked(finished)[0], baseline)


def _train_all(study: Study, baseline: Job, worker: Worker[nn.Module]) -> list[FrozenTrial]:
    """Train the teacher, the baseline and the trials with any other workers. Return the trials."""
    worker.ensure_trained(*study.job.teachers, baseline)
    return study.optimize(worker)


def _collect_tuned_models(
    trainer_factory: GraphTrainerFactory, study: Study, trial: FrozenTrial, baseline: Job
) -> TunedModels:
    """Load the models of the best trial and the baseline, and log that trial to TensorBoard."""
    store = JobStore(trainer_factory)
    best = study.job_of(trial)
    jobs = {job.name: job for job in study.job.teachers} | {"alone": baseline, "student": best}
    results = {name: store.load(job) for name, job in jobs.items()}
    if log_loss(results["alone"].kept_pass) < log_loss(results["student"].kept_pass):
        log.info("The baseline has a lower validation log loss than any trial.")
    student = store.network(best)
    task = replace(trainer_factory.task(best), student=student)
    log_winner(
        trainer_factory.run.path / "tensorboard", best.name, results["student"].history, task
    )

    teachers = [store.network(job) for job in study.job.teachers] or store.teachers(best)
    chosen = study.space.start.replace(trial.user_attrs[PARAMS_ATTR])
    weights = {name: value for name, value in chosen.params.items() if name != "rate"}
    return TunedModels(
        student=student,
        teacher=teachers[0] if teachers else None,
        alone=store.network(baseline),
        scores={
            name: result.kept_pass["student"] for name, result in results.items() if result.history
        },
        weights={"method": import_name(type(chosen.method)), **weights},
        learning_rate=chosen.rate * trainer_factory.learning_rate,
        study=study.load(trainer_factory.run),
    )


@torch.no_grad()
def _usable_space(
    start: Hyperparameters,
    fixed_params: dict[str, Value],
    user_ranges: Ranges,
    trainer_factory: GraphTrainerFactory,
) -> Space:
    """Return the search space without the loss terms that these models and graphs cannot have."""
    batch = trainer_factory.validation[0]
    with_scores = bool(start.params.get("beta") or "beta" in user_ranges)
    teacher_output = run_teacher(trainer_factory.teacher, batch, with_scores=with_scores)
    neighbours = int(batch.student.ptr.diff().max()) - 1
    if batch.student.edge_index is not None:
        source, target = batch.student.edge_index
        neighbours = int(target[source != target].bincount(minlength=1).max())
    unusable = start.method.unusable_weights(
        teacher_output, run_model(trainer_factory.student, batch.student), neighbours
    )
    for weight, reason in unusable.items():
        if start.params[weight]:
            warn(f"The {start.method.term_names()[weight]} term is dropped, since {reason}.")
    return Space.from_start(
        start.replace(dict.fromkeys(unusable, 0.0)), {*fixed_params, *unusable}, user_ranges
    )
