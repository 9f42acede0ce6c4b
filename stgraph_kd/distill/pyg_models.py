"""Helpers that call any PyG model and turn its result into an `Output`."""

import inspect
from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GAT, Linear, global_mean_pool

from stgraph_kd.distill.output import Output
from stgraph_kd.errors import InputError, warn

_PYG_ARGUMENTS = (
    "edge_index", "temporal_edge_index", "edge_weight", "edge_attr", "pos", "batch", "batch_size",
)  # fmt: skip
_EDGE_VALUES = {"edge_weight", "edge_attr"}


class _UnsizedBuffer(nn.UninitializedBuffer):
    """An uninitialised buffer that, unlike torch's, survives a study's `deepcopy` of its model."""

    def __deepcopy__(self, memo: object) -> _UnsizedBuffer:
        return _UnsizedBuffer()


class GraphClassifier(nn.Module):
    """Classify graphs with a stock PyG model of nodes, such as `GCN` or `GraphSAGE`.

    It standardises the node features by batch norm, runs the model, and classifies the mean of each
    graph's nodes with a linear layer.

    Args:
        gnn: A model that takes `x` and `edge_index`, and returns features [node, width]. It also
            gets those of `edge_weight`, `edge_attr`, `pos` and `batch` that it uses.
        classes: The number of classes.
    """

    def __init__(self, gnn: nn.Module, classes: int) -> None:
        super().__init__()
        self.norm = nn.LazyBatchNorm1d(affine=False)
        self.norm.running_mean = _UnsizedBuffer()
        self.norm.running_var = _UnsizedBuffer()
        self.gnn = gnn
        self.head = Linear(getattr(gnn, "out_channels", -1), classes)

    def reset_parameters(self) -> None:
        """Reset all learnable parameters and the running statistics of the features."""
        self.norm.reset_parameters()
        self.gnn.reset_parameters()  # type: ignore[operator]
        self.head.reset_parameters()

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        batch: Tensor,
        batch_size: int | None = None,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
        pos: Tensor | None = None,
    ) -> Output:
        """Classify a batch of graphs.

        Args:
            x: Node features [node, feature].
            edge_index: The edges [2, edge].
            batch: [node], each node's graph.
            batch_size: The number of graphs. By default it follows from `batch`.
            edge_weight: Edge weights [edge].
            edge_attr: Edge features [edge, feature].
            pos: Electrode positions [node, 3].

        Returns:
            An `Output` with `logits` [graph, class], the pooled features as `epochs`
            [graph, width], and `nodes` [node, width].
        """
        fields = {"edge_index": edge_index, "batch": batch, "batch_size": batch_size, "pos": pos}
        fields |= {"edge_weight": edge_weight, "edge_attr": edge_attr}
        arguments = _forward_arguments(self.gnn, fields)
        has_edge_values = edge_weight is not None or edge_attr is not None
        if has_edge_values and _EDGE_VALUES.isdisjoint(arguments):
            warn(
                f"{type(self.gnn).__name__} does not read the values on these graphs' edges. GCN "
                "reads one value for each edge, and GAT with edge_dim reads any number."
            )
        # A model's name for its second argument may be another, such as `adj_t`.
        arguments.pop("edge_index", None)
        nodes = self.gnn(self._standardise(x), edge_index, **arguments)
        graphs = global_mean_pool(nodes, batch, batch_size)
        return Output(self.head(graphs), graphs, nodes)

    def _standardise(self, x: Tensor) -> Tensor:
        """Apply the batch norm to `x`, written out with its running statistics during export."""
        if not torch.jit.is_tracing():
            return self.norm(x)
        # The exporter refuses a batch norm whose input it cannot trace to a fixed size.
        mean = cast("Tensor", self.norm.running_mean)
        variance = cast("Tensor", self.norm.running_var)
        return (x - mean) / (variance + self.norm.eps).sqrt()


def run_model(
    model: nn.Module, data: Data, batch: Tensor | None = None, batch_size: int | None = None
) -> Output:
    """Call a PyG model with the arguments that its `forward` takes, and return an `Output`.

    A `forward` with an `edge_index` gets `x` first, and by name whichever it has of `edge_index`,
    `temporal_edge_index`, `edge_weight`, `edge_attr`, `pos`, `batch` and `batch_size`. One value
    for each edge serves as `edge_weight` and as `edge_attr`. Any other `forward` gets `data`.

    Args:
        model: A model that returns an `Output`, logits for each item, or logits for each node,
            which are averaged over the item's nodes.
        data: A graph, or a batch of graphs.
        batch: [node], each node's item. By default an item is a graph.
        batch_size: The number of items, if `batch` is given.

    Returns:
        The model's own `Output`, or else one whose `logits` [item, class] also serve as `epochs`,
        and whose `nodes` are the logits of each node if the model gave those.
    """
    if batch is None:
        if data.batch is None:
            data = Batch.from_data_list([data])
        batch = data.batch
        batch_size = data.num_graphs if isinstance(data, Batch) else None
    if batch_size is None:
        batch_size = int(batch.max()) + 1
    if "edge_index" in _forward_parameters(model):
        fields = data.to_dict() | {"batch": batch, "batch_size": batch_size}
        answer = model(data.x, **_forward_arguments(model, fields))
    else:
        answer = _call_with_batch(model, data)

    if isinstance(answer, Output):
        return answer
    if isinstance(answer, Tensor) and answer.dim() == 2:
        if answer.size(0) == batch_size:
            return Output(answer, answer)
        if answer.size(0) == batch.size(0):
            logits = global_mean_pool(answer, batch, batch_size)
            return Output(logits, logits, answer)
    description = list(answer.shape) if isinstance(answer, Tensor) else f"a {type(answer).__name__}"
    raise InputError(
        f"{type(model).__name__} must return an Output, or logits for each of {batch_size} items "
        f"or {batch.size(0)} nodes. It returns {description}."
    )


def _call_with_batch(model: nn.Module, data: Data) -> Any:
    """Call a model on a batch of graphs, and explain the error of one that expects a tensor."""
    try:
        return model(data)
    except TypeError as error:
        if type(data).__name__ not in str(error):
            raise
        raise InputError(
            f"{type(model).__name__} is called with a batch of graphs, and seems to expect a "
            "tensor. In its forward, batch.x.view(batch.num_graphs, channels, -1) gives "
            "[trial, channel, value]."
        ) from error


def _forward_parameters(model: nn.Module) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(model.forward).parameters


def _forward_arguments(model: nn.Module, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the graph's `fields` that the model uses, as keyword arguments for its `forward`.

    One value for each edge is passed as `edge_weight` or `edge_attr`, whichever the model uses.
    """
    parameters = _forward_parameters(model)
    used = [name for name in _PYG_ARGUMENTS if name in parameters and _uses_argument(model, name)]
    arguments = {name: fields[name] for name in used if fields.get(name) is not None}
    if _EDGE_VALUES.isdisjoint(arguments):
        weights = fields.get("edge_weight")
        attributes = fields.get("edge_attr")
        if "edge_attr" in used and weights is not None:
            arguments["edge_attr"] = weights.unsqueeze(1)
        if "edge_weight" in used and attributes is not None and attributes.shape[1:].numel() == 1:
            arguments["edge_weight"] = attributes.flatten()
    for name in used:
        if name not in arguments and parameters[name].default is inspect.Parameter.empty:
            raise InputError(f"{type(model).__name__} needs {name}, which these graphs lack.")
    return arguments


def _uses_argument(model: nn.Module, name: str) -> bool:
    """Return whether the model uses this argument, since PyG's stock models ignore some."""
    if name == "edge_attr" and isinstance(model, GAT):
        return model.convs[0].edge_dim is not None
    return getattr(model, f"supports_{name}", True)
