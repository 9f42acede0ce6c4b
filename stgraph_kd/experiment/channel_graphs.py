"""Choosing a network's channel graph: from `--neighbours`, a default, or a user's transform."""

import inspect
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import xxhash
from torch import Tensor

from stgraph_kd.data import NearestChannels, SleepGraph
from stgraph_kd.data.builder import GraphBuilder
from stgraph_kd.data.dataset import Transform
from stgraph_kd.data.graph import ChannelGraph, repeat_edges
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.data.windows import Window
from stgraph_kd.errors import InputError, listing
from stgraph_kd.experiment.network_plans import NetworkPlan

MAX_COMPLETE_GRAPH_CHANNELS = 32
DEFAULT_NEIGHBOURS = 8
# A transform that gives the same result this many times is taken to be deterministic.
_REPEATS = 16
_TRIED_EPOCHS = 4
# A change counts as fixed, and not random, if its squared mean over the repeats is more than this
# many times its variance.
_MAX_BIAS_TO_VARIANCE = 4
_AUGMENTABLE_KEYS = ("x", "present")


@dataclass(frozen=True)
class NamedTransform:
    """A user's transform, with the name under which a config file stores it."""

    function: Transform
    name: str

    @classmethod
    def from_option(cls, given: Any) -> NamedTransform:
        """Wrap a callable, or import one that is named as `"package.module:name"`."""
        if isinstance(given, str):
            try:
                return cls(pkgutil.resolve_name(given), given)
            except ValueError, ImportError, AttributeError:
                raise InputError(
                    f"The transform {given} cannot be imported. Give it in Python, as transform=."
                ) from None
        if not callable(given):
            raise InputError(f"transform must be a function of a graph, not {given!r}.")
        if hasattr(given, "__qualname__"):
            return cls(given, f"{given.__module__}:{given.__qualname__}")
        return cls(given, _repr_without_addresses(given))

    @property
    def digest(self) -> str | None:
        """A digest of the code of a lambda or inner function, whose name is not unique, or None."""
        return code_digest(self.function) if "<" in self.name else None

    def as_options(self) -> str:
        return self.name


def code_digest(function: Callable[..., Any]) -> str:
    """Return a digest of a function's code, and of the plain values that it has captured."""
    if not inspect.isfunction(function):
        return xxhash.xxh32_hexdigest(_repr_without_addresses(function).encode())
    code = function.__code__
    captured = inspect.getclosurevars(function).nonlocals.values()
    plain = [value for value in captured if isinstance(value, int | float | str | tuple)]
    constants = [value for value in code.co_consts if not inspect.iscode(value)]
    parts = code.co_code, code.co_names, constants, function.__defaults__, plain
    return xxhash.xxh32_hexdigest(_repr_without_addresses(parts).encode())


def _repr_without_addresses(value: object) -> str:
    return re.sub(r" at 0x\w+", "", repr(value))


def with_graph(
    plan: NetworkPlan, neighbours: int | None, transform: Transform | None, night: PreparedNight
) -> NetworkPlan:
    """Return the plan with the channel graph that its network uses in training and afterwards.

    A transform's edges become the graph if they are the same for every epoch. What the transform
    changes at random is augmentation, and the graph then has every edge that it draws. Any other
    change is refused, because the exported student could not repeat it.
    """
    spec = plan.spec
    graph = ChannelGraph(spec.channels, spec.neighbours)
    inherits_graph = plan.weights is not None and spec.neighbours is not None
    keeps_graph = plan.is_trained or (inherits_graph and neighbours is None)
    if neighbours and not keeps_graph:
        graph = _nearest_neighbour_graph(graph, neighbours)
    transformed = graph
    if transform:
        transformed = _graph_after_transform(transform, GraphBuilder(spec.front, graph), night)
    if transformed != graph:
        if plan.is_trained:
            raise InputError(
                "The transform would change the graph that --teacher was trained on. To thin the "
                "student's alone, give --neighbours."
            )
        return replace(plan.with_spec(neighbours=transformed.neighbours), untransformed=graph)
    if not (neighbours or keeps_graph) and len(spec.channels) > MAX_COMPLETE_GRAPH_CHANNELS:
        graph = _nearest_neighbour_graph(graph, DEFAULT_NEIGHBOURS)
    return plan.with_spec(neighbours=graph.neighbours)


def _nearest_neighbour_graph(graph: ChannelGraph, neighbours: int) -> ChannelGraph:
    """Return the channel graph with each channel joined to its `neighbours` nearest channels."""
    return graph.with_edges(repeat_edges(NearestChannels(neighbours).edge_mask(graph.pos), 1))


def _graph_after_transform(
    transform: Transform, builder: GraphBuilder, night: PreparedNight
) -> ChannelGraph:
    """Try a transform on a few epochs of a night, and return the channel graph that it makes.

    Raise if it makes a change that the exported student could not repeat.
    """
    start = max(len(night) // 2 - _TRIED_EPOCHS, 0)
    window = Window(night, start, min(start + _TRIED_EPOCHS, len(night)))
    before = builder.graph(window)
    results = [transform(builder.graph(window)) for _ in range(_REPEATS)]
    for after in results:
        _check_structure(before, after)

    for key in _AUGMENTABLE_KEYS:
        values = torch.stack([result[key] for result in results]).double()
        bias = (values.mean(0) - before[key].double()).square().mean()
        if bias > _MAX_BIAS_TO_VARIANCE * values.var(0).mean():
            raise InputError(
                f"The transform changes {key} in a fixed way, which the exported student would "
                "not repeat. Make that change inside a model of your own, through an Adapter."
            )
    edges = results[0].edge_index
    if any(not _are_equal_tensors(edges, result.edge_index) for result in results):
        ever_drawn = torch.cat([result.edge_index for result in results], 1)
        return builder.channel_graph.with_edges(before.channel[ever_drawn])
    graph = builder.channel_graph.with_edges(before.channel[edges])
    repeated_edges = repeat_edges(graph.edge_mask, len(window.epochs))
    if not _are_equal_tensors(repeated_edges.unique(dim=1), edges.unique(dim=1)):
        raise InputError(
            "The transform's edges depend on the epoch, and an exported student has one graph. "
            "Choose edges by pos or channel: the network learns their weights for each epoch."
        )
    return graph


def _check_structure(before: SleepGraph, after: Any) -> None:
    """Raise if a transform has changed more than each epoch's edges, `x` and `present`."""
    if not isinstance(after, SleepGraph):
        raise InputError("The transform must return the SleepGraph that it is given.")
    keys = {*before.keys(), *after.keys()} - {"edge_index", *_AUGMENTABLE_KEYS}
    changed = [
        key for key in sorted(keys) if not _are_equal_tensors(before.get(key), after.get(key))
    ]
    if changed or after.x.shape != before.x.shape:
        raise InputError(
            f"The transform changes {listing(changed) or 'the shape of x'}. In training it may "
            "change only edge_index, and the values of x and present."
        )
    source, target = before.epoch[after.edge_index]
    if not source.equal(target) or after.edge_index.unique(dim=1).shape != after.edge_index.shape:
        raise InputError("The transform's edges must each lie within one epoch, and be there once.")


def _are_equal_tensors(first: Tensor | None, second: Tensor | None) -> bool:
    return isinstance(first, Tensor) and isinstance(second, Tensor) and torch.equal(first, second)
