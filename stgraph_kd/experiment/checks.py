"""Checks that refuse options which would have no effect, and data that nothing can learn from."""

from collections.abc import Sequence

import numpy as np

from stgraph_kd.config import LossSettings, SplitSettings, TrainSettings
from stgraph_kd.config.parsing import flag
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.distill import Distiller
from stgraph_kd.errors import InputError, listing
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.jobs import ROLES
from stgraph_kd.experiment.network_plans import NetworkPlan
from stgraph_kd.models import Spec
from stgraph_kd.sleep import STAGES
from stgraph_kd.training.hyperparameters import Hyperparameters, fixed_params


def check_loss(settings: LossSettings) -> None:
    """Raise if the loss options contradict each other, or leave nothing to learn."""
    method = Hyperparameters.from_settings(settings).method
    Distiller(method, freeze_teacher=settings.freeze_teacher)
    if settings.freeze_teacher and method.teacher == "none":
        raise InputError(f"{method.name} has no teacher to freeze. Leave --freeze-teacher out.")
    fixed = fixed_params(settings)
    if not any(getattr(method, weight) for weight in method.term_names()):
        raise InputError("Every weight of the loss is zero, so nothing would be learned.")
    for option, weight in (("divergence", "beta"), ("feedback", "beta"), ("temperature", "logit")):
        if getattr(settings, option) and fixed.get(weight) == 0:
            raise InputError(f"{flag(option)} has no effect where the weight {weight} is zero.")
    if settings.feedback and settings.freeze_teacher:
        raise InputError("--feedback has no effect on a teacher that is frozen.")


def check_method(settings: TrainSettings) -> None:
    """Raise if the loss options are unusable, or the method cannot use the teachers given."""
    check_loss(settings)
    method = Hyperparameters.from_settings(settings).method
    teacher = method.teacher
    if teacher in ("none", "fresh") and settings.teacher:
        raise InputError(f"{settings.method} uses no trained teacher. Leave --teacher out.")
    if (settings.teachers or 1) > 1 and (teacher in ("none", "fresh") or method.needs_regressor):
        raise InputError(
            f"{settings.method} has no use for several teachers. Leave --teachers out."
        )


def check_experiment(experiment: Experiment) -> None:
    """Raise if the options do not fit the networks and the data, or a set lacks labels."""
    _check_cohorts_have_student_channels(experiment)
    _check_network_options(experiment)
    _check_teachers(experiment)
    _check_split_options(experiment)
    for split in experiment.data.splits:
        _check_labels(experiment, split.train, "training")
        _check_labels(experiment, split.validation, "validation")
    _check_labels(
        experiment, [name for split in experiment.data.splits for name in split.test], "test"
    )


def stages_among(nights: Sequence[PreparedNight], spec: Spec) -> list[str]:
    """Return the stages that are scored in an epoch with enough live channels for a network."""
    scored = set()
    for night in nights:
        present = night.present[:, np.isin(night.channels, spec.channels)]
        alive = present.all(1) if spec.needs_all_channels else present.any(1)
        scored |= set(np.unique(night.stages[alive]).tolist())
    return [name for stage, name in enumerate(STAGES) if stage in scored]


def _check_labels(experiment: Experiment, subjects: Sequence[str], part: str) -> None:
    """Raise if these subjects have no usable scored epoch, or train on only one stage."""
    spec = experiment.student.spec
    nights = experiment.data.nights + (experiment.data.test_only_nights if part == "test" else [])
    stages = stages_among([night for night in nights if night.subject in subjects], spec)
    if not stages:
        each_of = "each of " if spec.needs_all_channels else ""
        raise InputError(
            f"The {part} subjects ({listing(subjects, 5)}) have no scored epoch in which "
            f"{each_of}{listing(spec.channels, 4)} is alive. "
            "Leave them out, or choose other channels."
        )
    if part == "training" and len(stages) < 2:
        raise InputError(
            f"All training epochs are {stages[0]}, so there is nothing to learn. Check the "
            "labels and their --coding."
        )


def _check_cohorts_have_student_channels(experiment: Experiment) -> None:
    channels = set(experiment.student.spec.channels)
    nights = experiment.data.nights
    lacking = {night.source.cohort for night in nights if channels.isdisjoint(night.channels)}
    if lacking:
        raise InputError(
            f"{listing(lacking)} has none of the student's channels. Add one to --student-channels."
        )


def _check_network_options(experiment: Experiment) -> None:
    """Raise if an option for the networks, such as a width, could have no effect on them."""
    settings = experiment.settings
    plans = [experiment.network_plan(role) for role in ROLES]
    for role, plan in zip(ROLES, plans, strict=True):
        width = getattr(settings, f"{role}_width")
        if width and width != plan.spec.width:
            source = "its adapter" if plan.adapter else "the earlier run"
            raise InputError(f"The {role}'s width comes from {source}. Leave --{role}-width out.")
        if getattr(settings, f"{role}_adapter") and not plan.adapter:
            raise InputError(f"The {role} comes from the earlier run. Leave its adapter out.")
    # --model and --encoder need to describe only one network, since the other may be given.
    built_in = [plan for plan in plans if not (plan.adapter or plan.is_trained)]
    in_use = {
        "model": {plan.spec.model for plan in built_in},
        "encoder": {name for plan in built_in for name in _encoder_names(plan)},
    }
    for option, names in in_use.items():
        given = getattr(settings, option)
        if given and given not in names:
            raise InputError(
                f"{flag(option)} {given} has no effect, since the networks come from an earlier "
                "run or an adapter. Leave it out."
            )
    student = experiment.student
    if student.is_frozen:
        raise InputError("A student must learn, and pretrained=True would keep it as it is.")
    if experiment.teacher.is_frozen and settings.feedback:
        raise InputError("A pretrained teacher is frozen, so --feedback has no effect.")
    if settings.channel_dropout and student.network_class.FIXED_MONTAGE:
        raise InputError(
            f"{student.spec.model} has a fixed montage. Use --channel-dropout with stgcn."
        )
    if settings.channel_dropout and len(student.spec.channels) == 1:
        raise InputError("A student of one channel can lose none. Leave --channel-dropout out.")
    longest = max(map(len, experiment.data.nights))
    if settings.sequence and settings.sequence > longest:
        raise InputError(f"--sequence is longer than the longest night, of {longest} epochs.")


def _encoder_names(plan: NetworkPlan) -> set[str]:
    """Return the values of `--encoder` that agree with this network's preprocessing."""
    encoders = plan.network_class.ENCODERS
    names = {name for name, preprocessing in encoders.items() if preprocessing == plan.spec.front}
    return names - {"absolute"} if plan.spec.relative else names


def _check_teachers(experiment: Experiment) -> None:
    """Raise if `--teachers` is over 1 with feedback, or exceeds the trained teachers supplied.

    Feedback is the loss term by which a teacher learns from its student.
    """
    teacher = experiment.teacher
    if experiment.teachers == 1:
        return
    if Hyperparameters.from_settings(experiment.settings).params.get("feedback"):
        raise InputError(
            "Several teachers stay frozen, so feedback has no effect. Give --teachers 1."
        )
    if teacher.is_frozen or (
        teacher.is_trained and not teacher.weights_of(experiment.teachers - 1)
    ):
        raise InputError("The teacher is given, and there are not so many. Leave --teachers out.")


def _check_split_options(experiment: Experiment) -> None:
    """Raise if the test share, validation share or unlabelled nights cannot be used as asked."""
    settings = experiment.settings
    listed = {night.source.part for night in experiment.data.nights}
    has_folds = len(experiment.data.splits) > 1
    if settings.test_share != SplitSettings.test_share and (has_folds or "test" in listed):
        chooser = "The folds choose" if has_folds else "The manifest's split chooses"
        raise InputError(f"{chooser} who is tested. Leave --test-share out.")
    if settings.validation_share != SplitSettings.validation_share and "validation" in listed:
        raise InputError(
            "The manifest's split chooses who validates. Leave --validation-share out."
        )
    if settings.test_share + settings.validation_share >= 1:
        raise InputError("--test-share and --validation-share leave nobody to train on.")
    usable = (experiment.data.unlabelled_for(split.train) for split in experiment.data.splits)
    if settings.unlabelled and not any(usable):
        raise InputError(
            "Every unlabelled night is a copy of a labelled one, or is of a subject who is held "
            "out. Leave --unlabelled out, or add others."
        )
    if settings.unlabelled and settings.feedback and experiment.defaults.pseudo_labels:
        raise InputError("With --unlabelled the teacher is frozen, so --feedback has no effect.")
