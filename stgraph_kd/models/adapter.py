"""The description of a user's `torch.nn.Module` that lets it be a sleep teacher or student."""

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
    """Describe how to call a model of your own, and which of its layers hold its features.

    The model is tried on a few epochs before training starts, so a wrong description fails early.

    Args:
        model: A module, which is copied and never changed; a function or class that builds one; or
            the name of such a function, as `"package.module:name"`.
        arguments: Keyword arguments for that function. For a module, give those of its class, so
            that the run's config file can build it again.
        takes: The model's input. It is `"epochs"` for [epoch, channel, sample], `"sequences"` for
            [sequence, epoch, channel, sample], or `"continuous"` for [sequence, channel, sample].
            Signals are at 100 Hz, and nights of features have those in place of samples. `"graphs"`
            is for a PyG model, which gets a `Batch` with the fields of `SleepGraph`, or `x` and
            `edge_index`, and returns logits for each epoch or each node, or an `Output`. If its
            `forward` has a `batch`, that gives each node's epoch. See
            `stgraph_kd.distill.run_model`.
        stage_axis: The axis of the five stages in what the model returns.
        scale: A factor by which the input in microvolts is multiplied. By default the input is
            standardised instead.
        epoch_layer: The name of the submodule whose output holds each epoch's features. By default
            the logits serve as features.
        feature_axis: The axis of the features in that output, if the model takes sequences.
        channel_layers: The names of submodules whose outputs keep the channels apart, for the
            spatial loss.
        channel_axis: The axis of the channels in those outputs. A PyG model's layers give a row for
            each node or epoch, and need neither axis.
        preprocessing: For signals, `"entropy"` gives the model 9 features in place of a channel's
            3,000 samples, and `"spectrogram"` gives it 384.
        pretrained: Whether to keep a teacher exactly as it is, without any training. It can then
            stand in for a scorer where no night has one. Give the `scale` that it was trained with.
            A model that is built with random weights is refused.
        weights: A `.safetensors` file of the model's state dict, to load once it is built. A run
            stores a module's weights in such a file, so that its config file can build the same
            model.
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
        """Convert the value of an option such as `teacher_adapter` to an adapter, and check it.

        Args:
            given: An `Adapter`, a dict of its fields, or a bare model. A bare module takes
                `"graphs"` if it has PyG message-passing layers, and otherwise `"epochs"`.

        Returns:
            The adapter.
        """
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
        if adapter.pretrained and not adapter.brings_weights and adapter._builds_random_weights():
            raise InputError(
                f"The model {adapter.name} is called pretrained, but it is built with random "
                "weights. Give the trained module itself, or its file as the adapter's weights."
            )
        return adapter

    @property
    def brings_weights(self) -> bool:
        """Whether the model comes with weights, in a file or as a module with no lazy layer."""
        if self.weights is not None:
            return True
        if not isinstance(self.model, nn.Module):
            return False
        return not any(map(nn.parameter.is_lazy, self.model.state_dict().values()))

    @property
    def name(self) -> str:
        """The name by which the model's class or function is imported, with its module."""
        if isinstance(self.model, str):
            return self.model
        factory = self.model if hasattr(self.model, "__qualname__") else type(self.model)
        return f"{factory.__module__}:{factory.__qualname__}"

    def as_options(self) -> dict[str, Any]:
        """Return the fields that are set, with the model by name, as a table for a config file."""
        values = {option.name: getattr(self, option.name) for option in fields(self)}
        values["model"] = self.name
        if not self.pretrained:
            del values["pretrained"]
        if self.weights is not None:
            values["weights"] = str(self.weights)
        return {name: value for name, value in values.items() if value is not None}

    def build(self) -> nn.Module:
        """Return a new module on the CPU, with the `weights` loaded if there are any."""
        try:
            if isinstance(self.model, nn.Module):
                module = copy.deepcopy(self.model)
            else:
                model = self.model
                factory = pkgutil.resolve_name(model) if isinstance(model, str) else model
                module = factory(**self.arguments)
            if self.weights is not None:
                module.load_state_dict(load_file(self.weights))
            return module.cpu()
        except Exception as error:
            raise InputError(f"The model {self.name} cannot be built: {error}") from error

    def _builds_random_weights(self) -> bool:
        """Return whether the model's weights are lazy, or differ each time that it is built."""
        with torch.random.fork_rng([]):
            pairs = zip(self.build().parameters(), self.build().parameters(), strict=True)
            return any(nn.parameter.is_lazy(a) or not a.equal(b) for a, b in pairs)


def _has_graph_layers(model: object) -> bool:
    modules = model.modules() if isinstance(model, nn.Module) else ()
    return any(isinstance(module, MessagePassing) for module in modules)
