"""A job's `Trainer`: its networks, loss and learning rates."""

from collections.abc import Sequence

import torch
from safetensors.torch import load_file

from stgraph_kd.distill import Distiller, GraphHead
from stgraph_kd.distill.methods import Mutual
from stgraph_kd.experiments.design import Role
from stgraph_kd.experiments.experiment import Experiment
from stgraph_kd.experiments.feeding import (
    MomentsOnDemand,
    caches_teacher,
    teacher_is_scorer,
    training_batches,
)
from stgraph_kd.experiments.jobs import Job
from stgraph_kd.experiments.probing import epoch_width
from stgraph_kd.io import channel_distances
from stgraph_kd.models import Network
from stgraph_kd.models.catalogue import read_spec
from stgraph_kd.models.cnn import use_mixed_precision
from stgraph_kd.training.detector_fitting import fit_detector
from stgraph_kd.training.optimisers import GENTLE_RATE, Learner, Optimisers
from stgraph_kd.training.prediction import STAGE_WEIGHTS
from stgraph_kd.training.sleep_task import SleepTask
from stgraph_kd.training.torch_state import seed_torch
from stgraph_kd.training.trainer import Trainer

# Where the teacher stands in for a scorer, bolder answers teach better.
_SHARPNESS = 2.0


def build_trainer(experiment: Experiment, job: Job, teachers: Sequence[Network] = ()) -> Trainer:
    """`teachers` are the results of `job.teachers`. Without them, a method gets an untrained one.

    The trainer's student is the network that the job is for, which may be the run's teacher.
    """
    experiment = experiment.with_student_width(job.hyperparameters.student_width)
    settings = experiment.settings
    seed_torch(job.seed, experiment.device)
    moments = MomentsOnDemand(experiment, job)
    student = _new_network(experiment, job, job.role, moments)
    is_cached = bool(teachers) and caches_teacher(experiment, job)
    if not teachers and job.hyperparameters.method.teacher != "none":
        teachers = [_new_network(experiment, job, "teacher", moments)]
    for network in (student, *teachers):
        network.to(experiment.device).eval()
        if settings.mixed_precision and not settings.paper:
            use_mixed_precision(network)

    has_head = uses_graph_head(experiment, job)
    distiller = _distiller(experiment, job, has_head)
    if has_head:
        width = epoch_width(student, experiment.nights_of(job.train)[0])
        # As the distiller's own module, it is optimised and checkpointed, and never exported.
        distiller.regressor = GraphHead(width, len(experiment.teacher.spec.channels))
    task = SleepTask(
        student=student,
        teacher=teachers[0] if teachers else None,
        further_teachers=teachers[1:],
        distiller=distiller.to(experiment.device),
        head=distiller.regressor if isinstance(distiller.regressor, GraphHead) else None,
        training=training_batches(experiment, job, moments, student, teachers, is_cached=is_cached),
        validation=experiment.nights_of(job.validation),
        sharpness=_SHARPNESS if teacher_is_scorer(experiment, job) else 1.0,
    )
    return Trainer(
        task=task,
        optimisers=_optimisers(experiment, job, task),
        passes=task.training.schedule.passes,
        seed=job.seed,
        device=experiment.device,
    )


def uses_graph_head(experiment: Experiment, job: Job) -> bool:
    method = job.hyperparameters.method
    return bool(experiment.has_graph_head and isinstance(method, Mutual) and method.beta)


def _new_network(experiment: Experiment, job: Job, role: Role, moments: MomentsOnDemand) -> Network:
    design = experiment.design(role)
    network = design.build()
    if design.weights:
        weights = load_file(design.weights_of(job.member) or design.weights)
        fitted = ("scaler.", "screen.", "detector.")
        learned = {name: value for name, value in weights.items() if not name.startswith(fitted)}
        # With another number of channels, the layers for measured edges may come or go.
        has_same_edges = read_spec(design.weights).measures_edges == design.spec.measures_edges
        network.load_state_dict(network.state_dict() | learned, strict=has_same_edges)
    montage = network.channel_graph.montage
    network.scaler.fit(montage, moments[role])
    if network.screen is not None:
        network.screen.fit(design.spec.channels, montage, experiment.nights_of(job.train))
    if network.detector is not None:
        nights = experiment.nights_of(job.train) + experiment.unlabelled_beside(job.train)
        fit_detector(network.detector, design.spec.channels, nights, experiment.settings.seed)
    return network


def _distiller(experiment: Experiment, job: Job, has_head: bool) -> Distiller:
    paper = experiment.settings.paper
    graph_owner = experiment.teacher if has_head else experiment.student
    is_given = bool(job.teachers) and experiment.teacher.is_frozen
    is_frozen = job.freeze_teacher or is_given or len(job.teachers) > 1
    return Distiller(
        job.hyperparameters.method,
        freeze_teacher=is_frozen or teacher_is_scorer(experiment, job),
        class_weights=None if paper else torch.tensor(STAGE_WEIGHTS),
        cost=torch.from_numpy(channel_distances(graph_owner.spec.channels)),
        standardize=not paper,
    )


def _optimisers(experiment: Experiment, job: Job, task: SleepTask) -> Optimisers:
    def learner(network: Network, factor: float, is_trained: bool) -> Learner:
        rate = factor * (experiment.settings.learning_rate or network.learning_rate)
        return Learner(
            network, GENTLE_RATE * rate if is_trained else rate, network.hidden_matrices()
        )

    is_fine_tuned = experiment.design(job.role).weights is not None
    student = learner(task.student, job.hyperparameters.rate, is_fine_tuned)
    learners = [student, Learner(task.distiller, student.peak_rate)]
    if task.teacher and task.distiller.trains_teacher:
        learners.append(
            learner(task.teacher, 1.0, bool(job.teachers or experiment.teacher.weights))
        )
    return Optimisers(learners)
