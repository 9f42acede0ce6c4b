"""Building the `Trainer` of a sleep job: its networks, loss and learning rates."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import loky
import torch
from safetensors.torch import load_file

from stgraph_kd.config import CompareSettings, StudySettings, TuneSettings
from stgraph_kd.distill import Distiller, GraphHead
from stgraph_kd.experiment.dry_run import epoch_width
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.job_store import JobStore
from stgraph_kd.experiment.jobs import Job, Role
from stgraph_kd.experiment.loaders import (
    MomentsOnDemand,
    caches_teacher,
    teacher_gives_pseudo_labels,
    training_batches,
)
from stgraph_kd.io import channel_distances
from stgraph_kd.models import Network
from stgraph_kd.models.catalogue import read_spec
from stgraph_kd.models.cnn import use_mixed_precision
from stgraph_kd.runs import Run
from stgraph_kd.training.checkpoint import StateDict
from stgraph_kd.training.detector_fitting import fit_detector
from stgraph_kd.training.optimisers import FINE_TUNING_RATE_FACTOR, Optimisers, ParameterGroup
from stgraph_kd.training.prediction import STAGE_WEIGHTS
from stgraph_kd.training.sleep_task import SleepTask
from stgraph_kd.training.teacher_outputs import TeacherOutputs
from stgraph_kd.training.torch_state import seed_torch
from stgraph_kd.training.trainer import Trainer

# A teacher's pseudo-labels train a better student when they are sharpened by this factor.
_SHARPNESS = 2.0
_MOST_WORKERS_BY_DEFAULT = 4


@dataclass(frozen=True)
class SleepTrainerFactory:
    """The `TrainerFactory` of an experiment."""

    experiment: Experiment
    #: The teacher outputs that the latest study's trials share, keyed by all that determines them.
    _teacher_outputs: dict[Hashable, TeacherOutputs] = field(default_factory=dict)

    @property
    def run(self) -> Run:
        return self.experiment.run

    @property
    def device(self) -> torch.device:
        return self.experiment.device

    @property
    def workers(self) -> int:
        settings = self.experiment.settings
        if not isinstance(settings, StudySettings):
            return 1
        if settings.workers:
            return settings.workers
        # Other processes would get copies of a sampler or callbacks, and the user's own objects
        # would miss their trials.
        if settings.sampler or settings.callbacks or self.device.type != "cpu":
            return 1
        return min(loky.cpu_count(), _MOST_WORKERS_BY_DEFAULT)

    @property
    def threads(self) -> int:
        return self._threads_among(self.workers)

    def threads_for(self, job: Job) -> int:
        """Return a job's threads. A study's teachers get the cores of the waiting workers."""
        settings = self.experiment.settings
        if job.role == "teacher" and isinstance(settings, TuneSettings):
            teacher_jobs = self.experiment.teachers * (2 if settings.refit else 1)
            return self._threads_among(min(self.workers, teacher_jobs))
        return self.threads

    def _threads_among(self, trainings: int) -> int:
        """Return the threads for each of so many trainings that run at once."""
        experiment = self.experiment
        if experiment.settings.threads:
            return experiment.settings.threads
        if experiment.teacher.has_large_steps or experiment.student.has_large_steps:
            return max(1, loky.cpu_count() // trainings)
        # More threads do not speed up small operations, and all wait if one loses its core.
        return 1

    @property
    def draws_pictures(self) -> bool:
        settings = self.experiment.settings
        return settings.report and not isinstance(settings, CompareSettings)

    def given_weights(self, job: Job) -> StateDict | None:
        experiment = self.experiment.for_job(job)
        plan = experiment.network_plan(job.role)
        path = plan.weights_of(job.member) if plan.is_trained else None
        if path:
            return load_file(path)
        if plan.is_frozen:  # Its scaling is still fitted.
            moments = MomentsOnDemand(experiment, job)
            return _initial_network(experiment, job, job.role, moments).state_dict()
        return None

    def student_parameters(self, job: Job) -> int:
        return self.experiment.for_job(job).student.parameter_count

    def build_network(self, job: Job, role: Role) -> Network:
        return self.experiment.for_job(job).network_plan(role).build()

    def build_trainer(self, job: Job, teachers: Sequence[Network] = ()) -> Trainer:
        experiment = self.experiment.for_job(job)
        outputs = self._shared_teacher_outputs(experiment, job)
        return build_trainer(experiment, job, teachers, outputs)

    def _shared_teacher_outputs(self, experiment: Experiment, job: Job) -> TeacherOutputs | None:
        """Return the cache of teacher outputs that tuning trials share.

        Return None if the training `job` is no trial, has no teacher, or uses a user's transform.
        """
        # A user's transform may draw from a generator that we do not seed.
        if not (job.is_trial and job.teachers) or experiment.settings.transform:
            return None
        teachers = tuple(teacher.name for teacher in job.teachers)
        key = teachers, job.seed, job.variant, uses_graph_head(experiment, job)
        if key not in self._teacher_outputs:
            self._teacher_outputs.clear()
            self._teacher_outputs[key] = TeacherOutputs()
        return self._teacher_outputs[key]


def job_store(experiment: Experiment) -> JobStore[Network]:
    return JobStore(SleepTrainerFactory(experiment))


def build_trainer(
    experiment: Experiment,
    job: Job,
    teachers: Sequence[Network] = (),
    teacher_outputs: TeacherOutputs | None = None,
) -> Trainer:
    """Return a job's trainer, whose student is the network to train, even if that is a teacher.

    `teachers` are the trained networks of `job.teachers`. Without them, a method that needs a
    teacher gets an untrained one.
    """
    settings = experiment.settings
    seed_torch(job.seed, experiment.device)
    moments = MomentsOnDemand(experiment, job)
    student = _initial_network(experiment, job, job.role, moments)
    is_cached = bool(teachers) and caches_teacher(experiment, job)
    if not teachers and job.hyperparameters.method.teacher != "none":
        teachers = [_initial_network(experiment, job, "teacher", moments)]
    for network in (student, *teachers):
        network.to(experiment.device).eval()
        if settings.mixed_precision and experiment.defaults.allows_shortcuts:
            use_mixed_precision(network)

    has_head = uses_graph_head(experiment, job)
    distiller = _build_distiller(experiment, job, has_head)
    if has_head:
        width = epoch_width(student, experiment.data.nights_of(job.train)[0])
        # As the distiller's own module, it is optimised and checkpointed, and never exported.
        distiller.regressor = GraphHead(width, len(experiment.teacher.spec.channels))
    task = SleepTask(
        student=student,
        teacher=teachers[0] if teachers else None,
        further_teachers=teachers[1:],
        distiller=distiller.to(experiment.device),
        head=distiller.regressor if isinstance(distiller.regressor, GraphHead) else None,
        training=training_batches(experiment, job, moments, student, teachers, is_cached=is_cached),
        validation=experiment.data.nights_of(job.validation),
        sharpness=_SHARPNESS if teacher_gives_pseudo_labels(experiment, job) else 1.0,
        teacher_outputs=None if distiller.trains_teacher else teacher_outputs,
    )
    return Trainer(
        task=task,
        optimisers=_build_optimisers(experiment, job, task),
        passes=task.training.schedule.passes,
        seed=job.seed,
        device=experiment.device,
    )


def uses_graph_head(experiment: Experiment, job: Job) -> bool:
    """Return whether this job's student predicts the teacher's graph through a `GraphHead`."""
    method = job.hyperparameters.method
    return bool(experiment.dry_run.needs_graph_head(method) and job.hyperparameters.params["beta"])


def _initial_network(
    experiment: Experiment, job: Job, role: Role, moments: MomentsOnDemand
) -> Network:
    """Return a network ready for training, with any warm-start weights loaded.

    Its scaler and its artefact rejection are fitted anew to the job's training nights.
    """
    plan = experiment.network_plan(role)
    network = plan.build()
    if plan.weights:
        weights = load_file(plan.weights_of(job.member) or plan.weights)
        fitted = ("scaler.", "screen.", "detector.")
        learned = {name: value for name, value in weights.items() if not name.startswith(fitted)}
        # With another number of channels, the layers for measured edges may come or go.
        has_same_edges = read_spec(plan.weights).measures_edges == plan.spec.measures_edges
        network.load_state_dict(network.state_dict() | learned, strict=has_same_edges)
    montage = network.channel_graph.montage
    network.scaler.fit(montage, moments[role])
    if network.screen is not None:
        network.screen.fit(plan.spec.channels, montage, experiment.data.nights_of(job.train))
    if network.detector is not None:
        nights = experiment.data.training_nights(job.train)
        fit_detector(network.detector, plan.spec.channels, nights, experiment.settings.seed)
    return network


def _build_distiller(experiment: Experiment, job: Job, has_graph_head: bool) -> Distiller:
    """Return the module that computes the distillation loss for the training `job`.

    With `has_graph_head`, the student predicts the teacher's graph, on the teacher's channels.
    """
    defaults = experiment.defaults
    graph_owner = experiment.teacher if has_graph_head else experiment.student
    is_given = bool(job.teachers) and experiment.teacher.is_frozen
    is_frozen = job.freeze_teacher or is_given or len(job.teachers) > 1
    return Distiller(
        job.hyperparameters.method,
        freeze_teacher=is_frozen or teacher_gives_pseudo_labels(experiment, job),
        class_weights=torch.tensor(STAGE_WEIGHTS) if defaults.weighs_stages else None,
        cost=torch.from_numpy(channel_distances(graph_owner.spec.channels)),
        standardize=defaults.standardizes_graphs,
    )


def _build_optimisers(experiment: Experiment, job: Job, task: SleepTask) -> Optimisers:
    """Return the optimisers of the student, the distiller and any teacher that learns.

    A network that starts from trained weights gets a lower learning rate.
    """

    def parameter_group(network: Network, factor: float, is_trained: bool) -> ParameterGroup:
        rate = factor * (experiment.settings.learning_rate or network.learning_rate)
        return ParameterGroup(
            network,
            FINE_TUNING_RATE_FACTOR * rate if is_trained else rate,
            network.hidden_matrices(),
        )

    is_fine_tuned = experiment.network_plan(job.role).weights is not None
    student = parameter_group(task.student, job.hyperparameters.rate, is_fine_tuned)
    groups = [student, ParameterGroup(task.distiller, student.peak_rate)]
    if task.teacher and task.distiller.trains_teacher:
        groups.append(
            parameter_group(task.teacher, 1.0, bool(job.teachers or experiment.teacher.weights))
        )
    return Optimisers(groups)
