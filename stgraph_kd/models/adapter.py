"""Any `torch.nn.Module` as a teacher or a student."""

import copy
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from stgraph_kd.data import Sequences
from stgraph_kd.errors import InputError, listing
from stgraph_kd.models.network import Network, Output, Spec
from stgraph_kd.sleep import STAGES


@dataclass(frozen=True)
class Adapter:
    """How to call a model, and where its features are.

    Args:
        model: A module, which is copied and never changed; a function or class that builds
            one; or the name of such a function, as `"package.module:name"`.
        arguments: Keyword arguments for that function.
        takes: `"epochs"` for [epoch, channel, sample]; `"sequences"` for [sequence, epoch,
            channel, sample]; `"continuous"` for [sequence, channel, sample]. Signals are at
            100 Hz. For feature nights, read feature for sample.
        stage_axis: The axis of the five stages in what the model returns.
        scale: By default the input is standardised. Give a factor to get microvolts times that.
        epoch_layer: The submodule whose output describes each epoch. By default, the logits.
        feature_axis: The axis of the features in that output, if the model takes sequences.
        channel_layers: Submodules whose outputs keep the channels apart, for the spatial loss.
        channel_axis: The axis of the channels in those outputs.
    """

    model: nn.Module | Callable[..., nn.Module] | str
    arguments: dict[str, Any] = field(default_factory=dict)
    takes: Literal["epochs", "sequences", "continuous"] = "epochs"
    stage_axis: int = -1
    scale: float | None = None
    epoch_layer: str | None = None
    feature_axis: int = -1
    channel_layers: tuple[str, ...] = ()
    channel_axis: int = 1

    @classmethod
    def of(cls, given: Any) -> "Adapter":
        """From an adapter, a table of its fields, or a bare model."""
        try:
            adapter = (
                given
                if isinstance(given, cls)
                else cls(**given)
                if isinstance(given, dict)
                else cls(given)
            )
        except TypeError as error:
            raise InputError(f"The adapter is malformed: {error}.") from None
        if adapter.takes not in ("epochs", "sequences", "continuous"):
            raise InputError(
                f"An adapter takes epochs, sequences or continuous, not {adapter.takes!r}."
            )
        return adapter

    @property
    def name(self) -> str:
        if isinstance(self.model, str):
            return self.model
        maker = self.model if hasattr(self.model, "__qualname__") else type(self.model)
        return f"{maker.__module__}:{maker.__qualname__}"

    def as_options(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self)} | {
            "model": self.name
        }
        return {name: value for name, value in values.items() if value is not None}

    def build(self) -> nn.Module:
        if isinstance(self.model, nn.Module):
            return copy.deepcopy(self.model)
        try:
            maker = pkgutil.resolve_name(self.model) if isinstance(self.model, str) else self.model
            return maker(**self.arguments)
        except Exception as error:
            raise InputError(f"The model {self.name} cannot be built: {error}") from error


def _keep(
    outputs: dict[str, Tensor], name: str, _module: nn.Module, _inputs: Any, output: Any
) -> None:
    outputs[name] = output[0] if isinstance(output, tuple) else output


class Adapted(Network):
    FRONTS: ClassVar = {"signals": "signals", "features": "features"}
    TEACHER_WIDTH = STUDENT_WIDTH = 0
    LEARNING_RATE = 1e-3

    def __init__(self, spec: Spec, adapter: Adapter) -> None:
        super().__init__(spec)
        self.adapter = adapter
        self.module = adapter.build()
        self.layers = [*filter(None, [adapter.epoch_layer]), *adapter.channel_layers]
        known = [name for name, _ in self.module.named_modules() if name]
        if missing := [name for name in self.layers if name not in known]:
            raise InputError(
                f"{adapter.name} has no layer {listing(missing)}. It has {listing(known, 30)}."
            )

    def scale(self, batch: Sequences) -> Tensor:
        if self.adapter.scale is None:
            return super().scale(batch)
        return batch.x * (self.adapter.scale * batch.mask.unsqueeze(-1))

    def encode(self, x: Tensor, batch: Sequences) -> Tensor:
        return x

    def _run(self, x: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        outputs: dict[str, Tensor] = {}
        hooks = [
            self.module.get_submodule(n).register_forward_hook(partial(_keep, outputs, n))
            for n in self.layers
        ]
        try:
            if self.adapter.takes == "epochs":
                return self.module(x.flatten(0, 1)), outputs
            return self.module(
                x if self.adapter.takes == "sequences" else x.transpose(1, 2).flatten(2)
            ), outputs
        finally:
            for hook in hooks:
                hook.remove()

    def relate(self, nodes: Tensor, batch: Sequences) -> Output:
        adapter = self.adapter
        (sequences, epochs, channels) = batch.mask.shape
        by_epoch = adapter.takes == "epochs"
        # A model of sequences gets them at the one length that it was trained on.
        piece = 1 if by_epoch else self.spec.sequence
        x = nn.functional.pad(nodes, (0, 0, 0, 0, 0, (piece - epochs % piece) % piece))
        padded = x.size(1)
        logits, outputs = self._run(x.reshape(-1, piece, channels, x.size(-1)))

        def per_epoch(values: Tensor, *shape: int) -> Tensor:
            return values.reshape(sequences, padded, *shape)[:, :epochs]

        if logits.size(adapter.stage_axis) != len(STAGES):
            raise ValueError(
                f"it returns {tuple(logits.shape)}, without 5 stages on axis {adapter.stage_axis}"
            )
        features = logits = per_epoch(logits.transpose(adapter.stage_axis, -1), len(STAGES))
        if adapter.epoch_layer:
            features = outputs[adapter.epoch_layer]
            features = per_epoch(
                features if by_epoch else features.transpose(adapter.feature_axis, -1), -1
            )
        parts = []
        for name in adapter.channel_layers:
            if outputs[name].size(adapter.channel_axis) != channels:
                raise ValueError(
                    f"{name} gives {tuple(outputs[name].shape)}, without {channels} channels on "
                    f"axis {adapter.channel_axis}"
                )
            folded = by_epoch or outputs[name].size(0) == sequences * padded
            parts.append(
                per_epoch(
                    outputs[name].movedim(adapter.channel_axis, 1 if folded else 2), channels, -1
                )
            )
        return Output(logits, features, torch.cat(parts, -1) if parts else None)
