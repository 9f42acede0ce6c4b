"""Planning the teacher and the student from the settings, and refusing pairs that cannot work."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from stgraph_kd.config import ModelSettings
from stgraph_kd.data.graph import ChannelGraph
from stgraph_kd.data.preprocessing import EPOCH_SAMPLES, make_preprocessing
from stgraph_kd.errors import InputError, listing, look_up
from stgraph_kd.experiment.jobs import ROLES, Role, teacher_name
from stgraph_kd.io.channel_choice import student_channels
from stgraph_kd.io.cohorts.cohort import Cohort
from stgraph_kd.io.night import describe_kind
from stgraph_kd.models import Adapter, Network, Spec, build_network
from stgraph_kd.models.catalogue import ADAPTED, DEFAULT_MODEL, network_class, read_spec
from stgraph_kd.models.sleep_stgcn import SleepSTGCN

WIDTHS = range(2, 1025)
# With fewer channels times width than this, a step is many small operations.
_MIN_LARGE_STEP_FEATURES = 1024


@dataclass(frozen=True)
class NetworkPlan:
    """How to get one network: built new, or with the weights of an earlier run."""

    spec: Spec
    adapter: Adapter | None = None
    weights: Path | None = None
    #: Whether those weights are used as they are, with no training of their own.
    is_trained: bool = False
    #: The graph before a user's transform, if the transform changes it into the spec's graph.
    untransformed: ChannelGraph | None = None

    @property
    def network_class(self) -> type[Network]:
        return network_class(self.spec.model, self.adapter)

    @property
    def is_frozen(self) -> bool:
        """Whether it is a user's trained model, which nothing may change."""
        return self.adapter is not None and self.adapter.pretrained

    @property
    def parameter_count(self) -> int:
        with torch.device("cpu" if self.adapter else "meta"):
            return self.build().parameter_count

    @property
    def has_large_steps(self) -> bool:
        """Whether a training step is heavy enough to gain from several threads."""
        features = len(self.spec.channels) * self.spec.width
        return features >= _MIN_LARGE_STEP_FEATURES or self.spec.front == "signals"

    def weights_of(self, member: int) -> Path | None:
        """Return the weights of a member of an ensemble, or None if no earlier run has them."""
        if self.weights is None or not member:
            return self.weights
        path = self.weights.with_stem(teacher_name(member))
        return path if path.exists() else None

    def build(self) -> Network:
        return build_network(self.spec, self.adapter)

    def with_spec(self, **changes: Any) -> NetworkPlan:
        return replace(self, spec=replace(self.spec, **changes))


@dataclass(frozen=True)
class WarmStart:
    """The weights of earlier runs that the networks start from."""

    weights: dict[Role, Path]
    #: Whether the teacher's weights are used as they are, and not fine-tuned.
    teacher_is_trained: bool = False

    def spec(self, role: Role) -> Spec | None:
        return read_spec(self.weights[role]) if role in self.weights else None


def needs_one_montage(settings: ModelSettings, start: WarmStart) -> bool:
    """Return whether either network needs the same channels in every night."""
    for role in ROLES:
        adapter = _adapter(role, settings)
        model = ADAPTED if adapter else settings.model or DEFAULT_MODEL
        spec = start.spec(role)
        if spec:
            model = spec.model
        if network_class(model, adapter).FIXED_MONTAGE:
            return True
    return False


def plan_networks(
    settings: ModelSettings, start: WarmStart, cohort: Cohort, detects_artefacts: bool
) -> tuple[NetworkPlan, NetworkPlan]:
    """Return the teacher and the student for a cohort whose channels have been chosen."""

    def plan(role: Role, channels: tuple[str, ...]) -> NetworkPlan:
        features = cohort.features
        if role in start.weights:
            return _inherited_plan(role, settings, start, channels, features, detects_artefacts)
        return new_plan(role, settings, channels, features, detects_artefacts)

    channels = cohort.all_channels
    teacher = plan("teacher", channels)
    channels_of_student = (
        student_channels(settings.student_channels, channels)
        or _earlier_student_channels(start, channels)
        or tuple(cohort.companion_channels)
        or teacher.spec.channels
    )
    student = plan("student", channels_of_student)
    if settings.max_parameters and student.parameter_count > settings.max_parameters:
        raise InputError(
            f"This student has {student.parameter_count} parameters, which is over "
            "--max-parameters."
        )
    return teacher, student


def new_plan(
    role: Role,
    settings: ModelSettings,
    channels: tuple[str, ...],
    features: int | None,
    detects_artefacts: bool = True,
) -> NetworkPlan:
    """Return the plan of an untrained network. `features` is None for nights of signals."""
    adapter = _adapter(role, settings)
    model = ADAPTED if adapter else settings.model or DEFAULT_MODEL
    model_class = network_class(model, adapter)
    causal = settings.causal and role == "student"
    if causal and not model_class.CAN_BE_CAUSAL:
        raise InputError(f"{model} cannot be made causal. Use --model stgcn.")
    encoder = adapter.preprocessing if adapter else settings.encoder
    preprocessing, size = _choose_preprocessing(model, model_class, encoder, features)
    if role == "teacher":
        width = settings.teacher_width or model_class.TEACHER_WIDTH
    else:
        width = settings.student_width or model_class.STUDENT_WIDTH
    spec = Spec(
        model=model,
        front=preprocessing,
        features=size,
        channels=channels,
        width=width,
        sequence=settings.sequence or model_class.SEQUENCE,
        causal=causal,
        paper=settings.paper,
        restarts=True,
        centred=preprocessing == "signals",
        relative=model_class is SleepSTGCN and not features and encoder in (None, "spectrogram"),
    )
    plan = _with_artefact_handling(NetworkPlan(spec, adapter), detects_artefacts)
    budget = settings.max_parameters
    if budget is None and preprocessing != "signals":
        budget = model_class.STUDENT_BUDGET
    if role == "student" and budget and not (adapter or settings.student_width):
        return widest_within(budget, plan)
    return plan


def _with_artefact_handling(plan: NetworkPlan, detects_artefacts: bool) -> NetworkPlan:
    """Return a network's build plan with its defences against bad signal switched on.

    With `detects_artefacts` that is a learned detector, and otherwise fixed tests (`screens`).
    """
    spec = plan.spec
    reads_signals = spec.front != "features"
    if not detects_artefacts:
        return plan.with_spec(screens=reads_signals)
    return plan.with_spec(
        screens=False,
        # Nothing is fitted for a user's pretrained teacher.
        detects_artefacts=reads_signals and not plan.is_frozen,
        recovers=spec.relative,
        measures_edges=spec.relative and len(spec.channels) > 1,
        needs_all_channels=plan.network_class.FIXED_MONTAGE and not plan.is_frozen,
    )


def _adapter(role: Role, settings: ModelSettings) -> Adapter | None:
    """Return the description of the user's own model for this role, or None for a built-in one."""
    return settings.teacher_adapter if role == "teacher" else settings.student_adapter


def _choose_preprocessing(
    model: str, model_class: type[Network], encoder: str | None, features: int | None
) -> tuple[str, int]:
    """Return the name of a model's preprocessing, and the size of its output's last axis."""
    if features:
        if "features" not in model_class.ENCODERS or encoder not in (None, "features"):
            raise InputError(
                f"{encoder or model} reads signals, and these are feature nights. "
                "Use --model stgcn, graphsleepnet or bstt, without --encoder."
            )
        return "features", features
    for_signals = {key: name for key, name in model_class.ENCODERS.items() if name != "features"}
    encoder = encoder or next(iter(for_signals))
    name = look_up(for_signals, encoder, f"encoder of signals for {model} called")
    return name, make_preprocessing(name)(torch.zeros(1, EPOCH_SAMPLES)).size(-1)


def widest_within(budget: int, plan: NetworkPlan) -> NetworkPlan:
    """Return the plan with the largest width that has at most `budget` parameters."""

    def parameters(width: int) -> int:
        return plan.with_spec(width=width).parameter_count

    fitting = bisect_right(WIDTHS, budget, key=parameters)
    if not fitting:
        raise InputError(
            f"The smallest {plan.spec.model} has {parameters(WIDTHS[0])} parameters. Raise "
            "--max-parameters."
        )
    return plan.with_spec(width=WIDTHS[fitting - 1])


def _earlier_student_channels(start: WarmStart, channels: tuple[str, ...]) -> tuple[str, ...]:
    """Return an earlier student's channels if they were fewer than its teacher's, or else ().

    They must also be among `channels`.
    """
    teacher = start.spec("teacher")
    student = start.spec("student")
    if not (teacher and student):
        return ()
    had_fewer = set(student.channels) < set(teacher.channels)
    return student.channels if had_fewer and set(student.channels) <= set(channels) else ()


def _inherited_plan(
    role: Role,
    settings: ModelSettings,
    start: WarmStart,
    channels: tuple[str, ...],
    features: int | None,
    detects_artefacts: bool,
) -> NetworkPlan:
    """Return how to build a network that starts from an earlier run's weights.

    A network that is fine-tuned moves to `channels`, unless its model has a fixed montage.
    """
    weights = start.weights[role]
    spec = read_spec(weights)
    is_trained = role == "teacher" and start.teacher_is_trained
    adapter = _adapter(role, settings) if spec.model == ADAPTED else None
    reads = describe_kind(spec.features if spec.front == "features" else None)
    if reads != describe_kind(features):
        raise InputError(f"{weights} reads {reads}, and these nights hold something else.")
    if role == "student" and settings.causal and not spec.causal:
        raise InputError(f"{weights} is not causal, so a causal student cannot start from it.")
    plan = NetworkPlan(spec, adapter, weights, is_trained)
    if is_trained or plan.network_class.FIXED_MONTAGE:
        if set(spec.channels) != set(channels):
            raise InputError(
                f"{weights} reads {listing(spec.channels)}, and not {listing(channels)}."
            )
    elif channels != spec.channels:
        plan = plan.with_spec(channels=channels, neighbours=None)
    if is_trained:
        return plan
    plan = plan.with_spec(
        restarts=True,
        sequence=settings.sequence or spec.sequence,
        paper=settings.paper,
        temperature=1.0,
    )
    return _with_artefact_handling(plan, detects_artefacts)
