"""From settings to the description of both networks, refusing pairings that cannot work."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from stgraph_kd.config import Settings
from stgraph_kd.data.fronts import EPOCH_SAMPLES, front_for
from stgraph_kd.errors import InputError, choose, listing
from stgraph_kd.models import MODELS, Adapter, Network, Spec, build_network
from stgraph_kd.models.adapter import Adapted
from stgraph_kd.models.catalogue import ADAPTED, read_spec

_WIDTHS = range(2, 1025)


@dataclass(frozen=True)
class Design:
    """How to get one network: built new, or with the weights of an earlier run."""

    spec: Spec
    adapter: Adapter | None = None
    weights: Path | None = None

    @property
    def kind(self) -> type[Network]:
        return kind_of(self.spec.model)

    def build(self) -> Network:
        return build_network(self.spec, self.adapter)

    @property
    def parameters(self) -> int:
        with torch.device("cpu" if self.adapter else "meta"):
            return self.build().parameter_count


def kind_of(model: str) -> type[Network]:
    return Adapted if model == ADAPTED else choose(MODELS, model, "model")


def _front(model: str, encoder: str | None, features: int | None) -> tuple[str, int]:
    fronts = kind_of(model).FRONTS
    if features:
        if "features" not in fronts or encoder not in (None, "features"):
            raise InputError(
                f"{encoder or model} reads signals, and these are feature nights. "
                "Use --model stgcn or graphsleepnet, without --encoder."
            )
        return "features", features
    for_signals = {name: front for name, front in fronts.items() if front != "features"}
    front = choose(
        for_signals, encoder or next(iter(for_signals)), f"encoder of signals for {model} called"
    )
    return front, front_for(front)(torch.zeros(1, EPOCH_SAMPLES)).size(-1)


def _within(design: Design, budget: int) -> Design:
    def at(width: int) -> Design:
        return replace(design, spec=replace(design.spec, width=width))

    if not (fitting := bisect_right(_WIDTHS, budget, key=lambda width: at(width).parameters)):
        raise InputError(
            f"The smallest {design.spec.model} has {at(_WIDTHS[0]).parameters} parameters. Raise "
            "--max-parameters."
        )
    return at(_WIDTHS[fitting - 1])


def new_design(
    role: str, settings: Settings, channels: tuple[str, ...], features: int | None
) -> Design:
    adapter = getattr(settings, f"{role}_adapter")
    model = ADAPTED if adapter else settings.model
    kind = kind_of(model)
    given_width = getattr(settings, f"{role}_width")
    causal = settings.causal and role == "student"
    if causal and not kind.CAN_BE_CAUSAL:
        raise InputError(f"{model} cannot be made causal. Use --model stgcn.")
    front, size = _front(model, None if adapter else settings.encoder, features)
    width = given_width or (kind.TEACHER_WIDTH if role == "teacher" else kind.STUDENT_WIDTH)
    design = Design(
        Spec(
            model,
            front,
            size,
            channels,
            width,
            settings.sequence or kind.SEQUENCE,
            causal,
            settings.paper,
        ),
        adapter,
    )
    budget = settings.max_parameters or (None if front == "signals" else kind.STUDENT_BUDGET)
    return (
        _within(design, budget)
        if role == "student" and budget and not (adapter or given_width)
        else design
    )


def inherited_design(
    role: str,
    weights: Path,
    settings: Settings,
    channels: tuple[str, ...],
    features: int | None,
    *,
    exact: bool,
) -> Design:
    """The network of an earlier run. Unless `exact`, one that can takes another montage."""
    spec = read_spec(weights)
    if (spec.features if spec.front == "features" else None) != features:
        reads = f"{spec.features} features" if spec.front == "features" else "signals"
        raise InputError(f"{weights} reads {reads}, and these nights hold something else.")
    if exact or kind_of(spec.model).FIXED_MONTAGE:
        if set(spec.channels) != set(channels):
            raise InputError(
                f"{weights} reads {listing(spec.channels)}, and not {listing(channels)}."
            )
        channels = spec.channels
    if role == "student" and settings.causal and not spec.causal:
        raise InputError(f"{weights} is not causal, so a causal student cannot start from it.")
    adapter = getattr(settings, f"{role}_adapter") if spec.model == ADAPTED else None
    return Design(replace(spec, channels=channels), adapter, weights)
