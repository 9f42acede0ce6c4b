"""A job's `Trainer`: its networks, batches, loss and learning rates.

Nothing that the student gets here depends on the method, so the student alone is a fair baseline.
"""

from collections.abc import Sequence

import torch
from safetensors.torch import load_file

from stgraph_kd.data import SleepDataset
from stgraph_kd.data.amplifier import Amplifiers
from stgraph_kd.data.augmentation import Augmentation
from stgraph_kd.data.builder import GraphBuilder
from stgraph_kd.data.graph import ChannelGraph
from stgraph_kd.data.moments import Moments, measure_moments
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.distill import Distiller, GraphHead
from stgraph_kd.distill.methods import Mutual
from stgraph_kd.experiments.design import ROLES, Design, Role
from stgraph_kd.experiments.experiment import Experiment
from stgraph_kd.experiments.jobs import Job
from stgraph_kd.io import channel_distances
from stgraph_kd.models import Network
from stgraph_kd.models.cnn import use_mixed_precision
from stgraph_kd.models.cnn_rnn import CnnRnn
from stgraph_kd.training.batches import Input, TrainingBatches
from stgraph_kd.training.optimisers import GENTLE_RATE, Learner, Optimisers
from stgraph_kd.training.schedule import Schedule
from stgraph_kd.training.sleep_task import SleepTask
from stgraph_kd.training.targets import with_outside_targets, with_refined_answers
from stgraph_kd.training.teacher_cache import TRUNK, with_trunk
from stgraph_kd.training.torch_state import seed_torch
from stgraph_kd.training.trainer import Trainer

# Macro-F1 counts the rare stages as much as the common ones.
STAGE_WEIGHTS = (1.0, 1.6, 1.0, 1.5, 1.1)
# Where the teacher stands in for a scorer, bolder answers teach better.
_SHARPNESS = 2.0
_SHARE_WITH_A_DEAD_CHANNEL = 0.25


def build_trainer(experiment: Experiment, job: Job, teacher: Network | None = None) -> Trainer:
    """`teacher` is the result of `job.teacher`. Without it, a method gets an untrained one.

    The trainer's student is the network that the job is for, which may be the run's teacher.
    """
    settings = experiment.settings
    seed_torch(job.seed, experiment.device)
    moments = _MomentsOnDemand(experiment, job)
    student = _new_network(experiment, job, job.role, moments)
    cached = teacher is not None and caches_teacher(experiment, job)
    if teacher is None and job.hyperparameters.method.teacher != "none":
        teacher = _new_network(experiment, job, "teacher", moments)
    for network in filter(None, (student, teacher)):
        network.to(experiment.device).eval()
        if settings.mixed_precision and not settings.paper:
            use_mixed_precision(network)

    has_head = uses_graph_head(experiment, job)
    distiller = _distiller(experiment, job, has_head)
    if has_head:
        # As the distiller's own module, it is optimised and checkpointed, and never exported.
        distiller.regressor = GraphHead(
            experiment.head_width, len(experiment.teacher.spec.channels)
        )
    task = SleepTask(
        student=student,
        teacher=teacher,
        distiller=distiller.to(experiment.device),
        head=distiller.regressor if isinstance(distiller.regressor, GraphHead) else None,
        training=_batches(experiment, job, moments, student, teacher, cached),
        validation=experiment.nights_of(job.validation),
        sharpness=_SHARPNESS if _teacher_is_scorer(experiment, job) else 1.0,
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
    return bool(experiment.head_width and isinstance(method, Mutual) and method.beta)


def caches_teacher(experiment: Experiment, job: Job) -> bool:
    settings = experiment.settings
    allowed = settings.cache_teacher_encoder and not (settings.paper or settings.transform)
    return allowed and job.teacher is not None and experiment.teacher.kind is CnnRnn


class _MomentsOnDemand(dict[Role, Moments]):
    """Of the training nights, unlabelled ones included, as each network sees them."""

    def __init__(self, experiment: Experiment, job: Job) -> None:
        self._inputs = {
            role: (_builder(design := experiment.design(role)), design.spec.relative)
            for role in ROLES
        }
        self._nights = experiment.nights_of(job.train) + experiment.unlabelled_beside(job.train)

    def __missing__(self, role: Role) -> Moments:
        builder, relative = self._inputs[role]
        moments = measure_moments(builder, self._nights, relative=relative)
        self.update({each: moments for each in ROLES if self._inputs[each] == self._inputs[role]})
        return moments


def _builder(design: Design) -> GraphBuilder:
    graph = design.untransformed or ChannelGraph(design.spec.channels, design.spec.neighbours)
    return GraphBuilder(design.spec.front, graph)


def _new_network(
    experiment: Experiment, job: Job, role: Role, moments: _MomentsOnDemand
) -> Network:
    design = experiment.design(role)
    network = design.build()
    if design.weights:
        weights = load_file(design.weights)
        fitted = ("scaler.", "screen.")
        learned = {name: value for name, value in weights.items() if not name.startswith(fitted)}
        network.load_state_dict(network.state_dict() | learned)
    montage = network.channel_graph.montage
    network.scaler.fit(montage, moments[role])
    if network.screen is not None:
        network.screen.fit(design.spec.channels, montage, experiment.nights_of(job.train))
    return network


def _teacher_is_scorer(experiment: Experiment, job: Job) -> bool:
    """With unlabelled nights to score, a trained teacher does best frozen, on undisturbed input."""
    has_unlabelled = any(n.outside is None for n in experiment.unlabelled_beside(job.train))
    return has_unlabelled and job.teacher is not None and not experiment.settings.paper


def _distiller(experiment: Experiment, job: Job, has_head: bool) -> Distiller:
    paper = experiment.settings.paper
    graph_owner = experiment.teacher if has_head else experiment.student
    is_frozen = job.freeze_teacher or (job.teacher is not None and experiment.teacher.is_frozen)
    return Distiller(
        job.hyperparameters.method,
        freeze_teacher=is_frozen or _teacher_is_scorer(experiment, job),
        class_weights=None if paper else torch.tensor(STAGE_WEIGHTS),
        cost=torch.from_numpy(channel_distances(graph_owner.spec.channels)),
        standardize=not paper,
    )


def _batches(
    experiment: Experiment,
    job: Job,
    moments: _MomentsOnDemand,
    network: Network,
    teacher_network: Network | None,
    is_cached: bool,
) -> TrainingBatches:
    settings = experiment.settings
    design = experiment.design(job.role)
    has_teacher = job.hyperparameters.method.teacher != "none"

    def screened(nights: list[PreparedNight]) -> list[PreparedNight]:
        if teacher_network and teacher_network.spec.channels != network.spec.channels:
            nights = list(map(teacher_network.screened, nights))
        return list(map(network.screened, nights))

    labelled = screened(experiment.nights_of(job.train))
    # Where no outside stager has taught a night, only our own teacher can.
    unlabelled = screened(
        [
            n
            for n in experiment.unlabelled_beside(job.train)
            if n.outside is not None or job.role == "student"
        ]
    )
    if teacher_network and _teacher_is_scorer(experiment, job):
        unlabelled = with_refined_answers(teacher_network, unlabelled, labelled)
    if any(not night.is_scored and night.outside is not None for night in labelled + unlabelled):
        taught = with_outside_targets(_builder(experiment.teacher), labelled + unlabelled)
        labelled, unlabelled = taught[: len(labelled)], taught[len(labelled) :]
    # A student's steps suit its teacher too, even where it is trained alone.
    designs = [design, experiment.teacher]
    schedule = _schedule(experiment, designs, sum(map(len, labelled + unlabelled)))
    teacher_builder = _builder(experiment.teacher)
    if is_cached and isinstance(teacher_network, CnnRnn):
        labelled = with_trunk(teacher_network, labelled)
        unlabelled = with_trunk(teacher_network, unlabelled)
        teacher_builder = GraphBuilder(TRUNK, teacher_builder.channel_graph)

    def network_input(role: Role, builder: GraphBuilder, augmented: bool) -> Input:
        transform = settings.transform and settings.transform.function
        dataset = SleepDataset.from_nights(labelled, builder, schedule.sequence, transform)
        augmentation = None
        if augmented and not settings.paper:
            augmentation = Augmentation(builder.preprocessing, moments[role], experiment.device)
        return Input(dataset, augmentation, experiment.design(role).spec.relative)

    is_scorer = _teacher_is_scorer(experiment, job) or experiment.teacher.is_frozen
    # Where both read one preprocessing, the teacher's input is augmented and serves both.
    shares_input = has_teacher and not is_scorer
    shares_input = shares_input and teacher_builder.preprocessing == design.spec.front
    shares_input = shares_input and experiment.teacher.spec.relative == design.spec.relative
    amplifiers = None
    if design.spec.relative and not settings.paper:
        amplifiers = Amplifiers(moments[job.role].mean.to(experiment.device))
    loses_channels = settings.channel_dropout is None and not settings.paper
    loses_channels = loses_channels and experiment.is_tolerant and not design.kind.FIXED_MONTAGE
    teacher = None
    if has_teacher:
        augmented = design.kind.AUGMENTED if shares_input else experiment.teacher.kind.AUGMENTED
        teacher = network_input("teacher", teacher_builder, augmented and not is_scorer)
    return TrainingBatches(
        labelled=labelled,
        unlabelled=[night for night in unlabelled if has_teacher or night.outside is not None],
        schedule=schedule,
        context=max(each.kind.CONTEXT for each in designs),
        student=network_input(
            job.role, _builder(design), design.kind.AUGMENTED and not shares_input
        ),
        teacher=teacher,
        shares_input=shares_input,
        amplifiers=amplifiers,
        dead_channels=_SHARE_WITH_A_DEAD_CHANNEL if loses_channels and job.role == "student" else 0,
        channel_dropout=experiment.channel_dropout if job.role == "student" else 0.0,
        device=experiment.device,
    )


def _schedule(experiment: Experiment, designs: Sequence[Design], epochs: int) -> Schedule:
    return Schedule.plan(
        epochs,
        largest_step=min(each.kind.step_epochs(each.spec) for each in designs),
        longest_sequence=designs[0].spec.sequence,
        usual_passes=designs[0].kind.PASSES,
        sequence=experiment.settings.sequence,
        passes=experiment.settings.passes,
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
        learners.append(learner(task.teacher, 1.0, bool(job.teacher or experiment.teacher.weights)))
    return Optimisers(learners)
