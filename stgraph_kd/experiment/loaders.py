"""The training batches of a job: its nights, their targets and their augmentation.

Nothing that the student gets here depends on the method, so the comparison with the baseline is
fair.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from stgraph_kd.data import SleepDataset
from stgraph_kd.data.amplifier import AmplifierAugmentation
from stgraph_kd.data.augmentation import Augmentation
from stgraph_kd.data.builder import GraphBuilder
from stgraph_kd.data.graph import ChannelGraph
from stgraph_kd.data.moments import Moments, measure_moments
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.jobs import ROLES, Job, Role
from stgraph_kd.experiment.network_plans import NetworkPlan
from stgraph_kd.models import Network
from stgraph_kd.models.cnn_rnn import CnnRnn
from stgraph_kd.training.batches import NetworkInput, TrainingBatches, channels_among
from stgraph_kd.training.schedule import Schedule
from stgraph_kd.training.targets import with_improved_pseudo_labels, with_refined_probabilities
from stgraph_kd.training.teacher_cache import TRUNK, with_trunk


class MomentsOnDemand(dict[Role, Moments]):
    """The moments of each network's input, which are measured when they are first looked up.

    They cover all training nights, the unlabelled ones too.
    """

    def __init__(self, experiment: Experiment, job: Job) -> None:
        plans = {role: experiment.network_plan(role) for role in ROLES}
        self._inputs = {
            role: (_graph_builder(plan), plan.spec.relative) for role, plan in plans.items()
        }
        self._training_nights = experiment.data.training_nights(job.train)

    def __missing__(self, role: Role) -> Moments:
        builder, relative = self._inputs[role]
        moments = measure_moments(builder, self._training_nights, relative=relative)
        for other in ROLES:
            if self._inputs[other] == self._inputs[role]:
                self[other] = moments
        return moments


def _graph_builder(plan: NetworkPlan) -> GraphBuilder:
    """Return the builder of a network's input graphs, as they are before a user's transform."""
    graph = plan.untransformed or ChannelGraph(plan.spec.channels, plan.spec.neighbours)
    return GraphBuilder(plan.spec.front, graph)


def training_batches(
    experiment: Experiment,
    job: Job,
    moments: MomentsOnDemand,
    network: Network,
    teachers: Sequence[Network],
    *,
    is_cached: bool,
) -> TrainingBatches:
    """Return the batches for `network`, which the job trains, and for its teachers if it has any.

    With `is_cached`, the frozen part of the teacher's CNN is computed once, and not in each step.
    """
    settings = experiment.settings
    plan = experiment.network_plan(job.role)
    teacher = teachers[0] if teachers else None
    labelled, unlabelled = _training_nights(experiment, job, network, teachers)
    schedule = job_schedule(experiment, job)
    teacher_builder = _graph_builder(experiment.teacher)
    if is_cached and isinstance(teacher, CnnRnn):
        labelled = with_trunk(teacher, labelled)
        unlabelled = with_trunk(teacher, unlabelled)
        teacher_builder = GraphBuilder(TRUNK, teacher_builder.channel_graph)

    def network_input(
        role: Role, builder: GraphBuilder, augmented: bool, corruptible: Tensor | None = None
    ) -> NetworkInput:
        transform = settings.transform and settings.transform.function
        dataset = SleepDataset.from_nights(labelled, builder, schedule.sequence, transform)
        augmentation = None
        if augmented and experiment.defaults.augments:
            augmentation = Augmentation(
                builder.preprocessing, moments[role], experiment.device, corruptible
            )
        return NetworkInput(dataset, augmentation, experiment.network_plan(role).spec.relative)

    teacher_is_unaugmented = (
        teacher_gives_pseudo_labels(experiment, job) or experiment.teacher.is_frozen
    )
    # If both networks read the same input, it is augmented once, as the teacher's, and shared.
    reads_alike = (
        teacher_builder.preprocessing == plan.spec.front
        and experiment.teacher.spec.relative == plan.spec.relative
    )
    shares_input = teacher is not None and reads_alike and not teacher_is_unaugmented
    teacher_input = None
    if teacher is not None:
        augmented = (
            plan.network_class.AUGMENTED
            if shares_input
            else experiment.teacher.network_class.AUGMENTED
        )
        # A shared input gets the artefacts that the student would get without a teacher.
        student_channels = channels_among(plan.spec.channels, teacher.spec.channels)
        corruptible = student_channels if shares_input else None
        teacher_input = network_input(
            "teacher", teacher_builder, augmented and not teacher_is_unaugmented, corruptible
        )
    amplifiers = None
    if plan.spec.relative and experiment.defaults.augments:
        usual_level = moments[job.role].mean.to(experiment.device)
        amplifiers = AmplifierAugmentation(
            usual_level, changes_gain=plan.spec.causal and plan.spec.recovers
        )
    is_student = job.role == "student"
    return TrainingBatches(
        labelled=labelled,
        unlabelled=[night for night in unlabelled if teacher or _has_labels(night)],
        schedule=schedule,
        context=max(plan.network_class.CONTEXT, experiment.teacher.network_class.CONTEXT),
        student=network_input(
            job.role, _graph_builder(plan), plan.network_class.AUGMENTED and not shares_input
        ),
        teacher=teacher_input,
        shares_input=shares_input,
        amplifiers=amplifiers,
        dead_channels=experiment.defaults.dead_channels(settings, plan) if is_student else 0.0,
        channel_dropout=experiment.channel_dropout if is_student else 0.0,
        device=experiment.device,
    )


def caches_teacher(experiment: Experiment, job: Job) -> bool:
    """Return whether the frozen part of the teacher's CNN is computed only once for this job."""
    settings = experiment.settings
    allowed = settings.cache_teacher_encoder and experiment.defaults.allows_shortcuts
    return (
        allowed
        and not settings.transform
        and len(job.teachers) == 1
        and experiment.teacher.network_class is CnnRnn
    )


def teacher_gives_pseudo_labels(experiment: Experiment, job: Job) -> bool:
    """Return whether this job's trained teachers label unlabelled nights for the student.

    They do that best when they are frozen and their input is not augmented.
    """
    has_unlabelled = any(n.pseudo_labels is None for n in experiment.data.unlabelled_for(job.train))
    return has_unlabelled and bool(job.teachers) and experiment.defaults.pseudo_labels


def _training_nights(
    experiment: Experiment, job: Job, network: Network, teachers: Sequence[Network]
) -> tuple[list[PreparedNight], list[PreparedNight]]:
    """Return the labelled and the unlabelled training nights, with artefacts masked.

    Their pseudo-labels, if they have any, are refined first.
    """

    def without_artefacts(night: PreparedNight) -> PreparedNight:
        masked = network.without_artefacts(night)
        if not teachers or teachers[0].spec.channels == network.spec.channels:
            return masked
        # The student alone judges its own channels, as the baseline does.
        is_students = np.isin(night.channels, network.spec.channels)
        by_teacher = teachers[0].without_artefacts(night).present
        return replace(night, present=np.where(is_students, masked.present, by_teacher))

    labelled = [without_artefacts(night) for night in experiment.data.nights_of(job.train)]
    unlabelled = [without_artefacts(night) for night in _unlabelled_nights(experiment, job)]
    if teachers and teacher_gives_pseudo_labels(experiment, job):
        unlabelled = with_refined_probabilities(teachers, unlabelled, labelled)
    nights = labelled + unlabelled
    if any(night.uses_pseudo_labels for night in nights):
        nights = with_improved_pseudo_labels(_graph_builder(experiment.teacher), nights)
    return nights[: len(labelled)], nights[len(labelled) :]


def _unlabelled_nights(experiment: Experiment, job: Job) -> list[PreparedNight]:
    """Return the unlabelled nights that the training `job` may use.

    A teacher gets only those with pseudo-labels, or with some epochs that a scorer labelled.
    """
    nights = experiment.data.unlabelled_for(job.train)
    return [night for night in nights if job.role == "student" or _has_labels(night)]


def _has_labels(night: PreparedNight) -> bool:
    """Return whether a night has a model's pseudo-labels, or any epoch that a scorer labelled."""
    return night.pseudo_labels is not None or bool(night.by_scorer.any())


def job_schedule(experiment: Experiment, job: Job) -> Schedule:
    """Return a job's sequence length, batch size and numbers of steps and passes."""
    plan = experiment.network_plan(job.role)
    nights = experiment.data.nights_of(job.train) + _unlabelled_nights(experiment, job)
    # The batch size must suit the teacher too, even for the baseline, so that all take equal steps.
    plans = plan, experiment.teacher
    return Schedule.plan(
        sum(map(len, nights)),
        largest_step=min(planned.network_class.step_epochs(planned.spec) for planned in plans),
        longest_sequence=plan.spec.sequence,
        usual_passes=plan.network_class.PASSES,
        sequence=experiment.settings.sequence,
        passes=job.passes or experiment.settings.passes,
        batch_factor=experiment.batch_factor if job.role == "student" else 1,
    )
