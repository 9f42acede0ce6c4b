"""The checks of a user's graphs and models that `tune_models` makes before any training."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from stgraph_kd.distill import run_model
from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.cohorts.names import name_key
from stgraph_kd.training.graph_batches import GraphSet


def read_graphs(name: str, given: Iterable[Any]) -> list[Data]:
    """Return shallow copies that can be collated: in float32, and each with a `y` of one int64."""
    graphs = [_read_graph(f"{name}[{index}]", graph) for index, graph in enumerate(given)]
    if not any(graph.y >= 0 for graph in graphs):
        raise InputError(f"{name} holds no labelled graph. Give each its class, as a tensor y.")
    shared = set.intersection(*(set(graph.keys()) for graph in graphs))
    for index, graph in enumerate(graphs):
        for key in set(graph.keys()) - shared:
            if isinstance(graph[key], Tensor):
                raise InputError(f"{name}[{index}] has {key}, which other graphs of {name} lack.")
    for key in {key for graph in graphs for key in graph.keys()} - shared:  # noqa: SIM118
        for graph in graphs:
            graph[key] = graph.get(key, "")
    widths = {graph.x.shape[1:] for graph in graphs if graph.x is not None}
    if len(widths) > 1:
        raise InputError(f"The nodes of {name} differ in shape: {listing(map(list, widths))}.")
    return graphs


def _read_graph(name: str, graph: Any) -> Data:
    """Return a checked copy of a graph on the CPU, in float32, with `y` of -1 if it has none."""
    if not isinstance(graph, Data):
        raise InputError(
            f"{name} is a {type(graph).__name__}. Give a PyG Data with its class in y."
        )
    graph = copy.copy(graph).cpu()
    y = torch.as_tensor(-1 if graph.y is None else graph.y)
    if y.numel() != 1 or y != y.long():
        raise InputError(f"{name} needs its class as one whole number y, and has {y.tolist()}.")
    graph.y = y.long().reshape(1)
    for key, values in graph.items():
        if isinstance(values, Tensor) and values.is_floating_point():
            graph[key] = values.float()
            if not graph[key].sum().isfinite():
                raise InputError(f"{name}.{key} is not finite: it holds NaN or infinity.")
    return graph


def check_people_apart(train: Sequence[Data], validation: Sequence[Data]) -> None:
    """Refuse a subject who is in both sets, however the name is spelt."""
    in_train = _subject_names(train)
    both = sorted(in_train[key] for key in in_train.keys() & _subject_names(validation).keys())
    if both:
        raise InputError(f"{listing(both)} are in train and in validation. Split by subject.")


def _subject_names(graphs: Sequence[Data]) -> dict[str, str]:
    """Return the names of the graphs' subjects, keyed by their normalised spelling."""
    subjects = (graph.get("subject", "") for graph in graphs)
    names = {
        str(subject.item() if isinstance(subject, Tensor) else subject) for subject in subjects
    }
    return {name_key(name): name for name in names if name}


def class_names(graphs: Sequence[Data], classes: int) -> list[str]:
    """Name each of a model's classes, and refuse events that are numbered in different ways."""
    highest = max(int(graph.y) for graph in graphs)
    if highest >= classes:
        raise InputError(
            f"A graph has the class {highest}, and the model has {classes} classes. Number them "
            "from 0."
        )
    pairs = {(int(g.y), g.class_name) for g in graphs if g.get("class_name") and g.y >= 0}
    names = dict(pairs)
    is_one_to_one = len(pairs) == len(names) == len(set(names.values()))
    if not is_one_to_one:
        numbering = listing(f"{name} is {number}" for number, name in sorted(pairs))
        raise InputError(
            f"The graphs disagree on which event is which class: {numbering}. Give "
            "epochs_to_graphs the same classes=[...] for everybody."
        )
    return [names.get(number, str(number)) for number in range(classes)]


def check_transform(train: GraphSet) -> None:
    """Refuse a transform that gives training graphs other fields or shapes than validation's."""
    before = train.graphs[0]
    after = next(GraphSet([before], transform=train.transform).batches(1)).teacher
    added = set(after.keys()) - set(before.keys()) - {"batch", "ptr"}
    if added or (before.x is not None and after.x.shape[1:] != before.x.shape[1:]):
        raise InputError(
            f"The transform changes what a graph holds ({listing(sorted(added)) or 'x'}), and runs "
            "in training only. Apply it to all of your graphs first."
        )
    if train.picked is not None and after.num_nodes != before.num_nodes:
        raise InputError("With student_channels, the transform must keep every node.")


@torch.no_grad()
def count_classes(role: str, model: nn.Module, batches: Iterable[Batch]) -> int:
    """Return a model's number of classes, after checking that its logits are finite.

    Running the model also gives its lazy layers their sizes.
    """
    classes = 0
    for batch in batches:
        logits = run_model(model, batch).logits
        if not logits.isfinite().all():
            raise InputError(
                f"The {role}'s logits are not finite before any training. Look for negative edge "
                "weights, which GCNConv cannot take, and for a logarithm or root of zero."
            )
        classes = logits.size(-1)
    return classes
