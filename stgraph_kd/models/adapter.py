"""How a user describes a `torch.nn.Module`, so that it can be a teacher or a student."""

import copy
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any, Literal, get_args

import torch
from safetensors.torch import load_file
from torch import nn
from torch_geometric.nn import MessagePassing

from stgraph_kd.errors import InputError, listing

Takes = Literal["epochs", "sequences", "continuous", "graphs"]


@dataclass(frozen=True)
class Adapter:
    """How to call a model, and where its features are.

    Args:
        model: A module, which is copied and never changed; a function or class that builds
            one; or the name of such a function, as `"package.module:name"`.
        arguments: Keyword arguments for that function.
        takes: `"epochs"` for [epoch, channel, sample]; `"sequences"` for [sequence, epoch,
            channel, sample]; `"continuous"` for [sequence, channel, sample]. Signals are at
            100 Hz. For feature nights, read feature for sample. `"graphs"` is for a PyG model: it
            gets a `Batch` with the fields of `SleepGraph`, or `x` and `edge_index`, and returns
            logits for each epoch or each node, or an `Output`. Where its `forward` has a `batch`,
            that is each node's epoch. See `stgraph_kd.distill.run_model`.
        stage_axis: The axis of the five stages in what the model returns.
        scale: By default the input is standardised. Give a factor to get microvolts times that.
        epoch_layer: The submodule whose output describes each epoch. By default, the logits.
        feature_axis: The axis of the features in that output, if the model takes sequences.
        channel_layers: Submodules whose outputs keep the channels apart, for the spatial loss.
        channel_axis: The axis of the channels in those outputs. A PyG model's layers give a row
            for each node or epoch, and need neither axis.
        preprocessing: For signals, `"entropy"` gives the model 9 features in place of a
            channel's 3,000 samples, and `"spectrogram"` 384.
        pretrained: Keep a teacher exactly as it is: nothing trains it. It can then stand in for
            a scorer, where no night has one. Give the `scale` that it was trained with.
        weights: A `.safetensors` file of the model's state dict, to load once it is built. A run
            stores a module's weights in one, so that its config file can build the same model.
    """

    model: nn.Module | Callable[..., nn.Module] | str
    arguments: dict[str, Any] = field(default_factory=dict)
    takes: Takes = "epochs"
    stage_axis: int = -1
    scale: float | None = None
    epoch_layer: str | None = None
    feature_axis: int = -1
    channel_layers: tuple[str, ...] = ()
    channel_axis: int = 1
    preprocessing: str | None = None
    pretrained: bool = False
    weights: str | PathLike[str] | None = None

    @classmethod
    def from_option(cls, given: Any) -> Adapter:
        """From an adapter, a table of its fields, or a bare model."""
        if isinstance(given, cls):
            adapter = given
        elif isinstance(given, dict):
            try:
                adapter = cls(**given)
            except TypeError as error:
                raise InputError(f"The adapter is malformed: {error}.") from None
        else:
            adapter = cls(given, takes="graphs" if _has_graph_layers(given) else "epochs")
        if adapter.takes not in get_args(Takes):
            raise InputError(f"An adapter takes {listing(get_args(Takes))}, not {adapter.takes!r}.")
        if adapter.pretrained and not adapter.brings_weights and adapter._is_random():
            raise InputError(
                f"The model {adapter.name} is called pretrained, but it is built with random "
                "weights. Give the trained module itself, or its file as the adapter's weights."
            )
        return adapter

    @property
    def brings_weights(self) -> bool:
        """A module whose lazy layers have not run yet has none to bring."""
        if self.weights is not None or not isinstance(self.model, nn.Module):
            return self.weights is not None
        return not any(map(nn.parameter.is_lazy, self.model.state_dict().values()))

    @property
    def name(self) -> str:
        if isinstance(self.model, str):
            return self.model
        maker = self.model if hasattr(self.model, "__qualname__") else type(self.model)
        return f"{maker.__module__}:{maker.__qualname__}"

    def as_options(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        values |= {"model": self.name, "pretrained": self.pretrained or None}
        values["weights"] = self.weights and str(self.weights)
        return {name: value for name, value in values.items() if value is not None}

    def build(self) -> nn.Module:
        """Return a new module on the CPU, wherever the user's own lies."""
        try:
            if isinstance(self.model, nn.Module):
                module = copy.deepcopy(self.model)
            else:
                given = self.model
                maker = pkgutil.resolve_name(given) if isinstance(given, str) else given
                module = maker(**self.arguments)
            if self.weights is not None:
                module.load_state_dict(load_file(self.weights))
            return module.cpu()
        except Exception as error:
            raise InputError(f"The model {self.name} cannot be built: {error}") from error

    def _is_random(self) -> bool:
        with torch.random.fork_rng([]):
            pairs = zip(self.build().parameters(), self.build().parameters(), strict=True)
            return any(nn.parameter.is_lazy(a) or not a.equal(b) for a, b in pairs)


def _has_graph_layers(model: object) -> bool:
    modules = model.modules() if isinstance(model, nn.Module) else ()
    return any(isinstance(module, MessagePassing) for module in modules)
