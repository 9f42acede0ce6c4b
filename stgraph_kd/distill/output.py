"""What a network shows of itself to distillation, and how a PyG model comes by that."""

import inspect
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import Linear, global_mean_pool

from stgraph_kd.errors import InputError


class Output(NamedTuple):
    """A network's answer for one batch. A method says which of the optional parts it needs.

    Args:
        logits: [item, class], or [sequence, epoch, class].
        epochs: Features of each item, before the classifier: [sequence, epoch, width], or
            [item, width], which counts as one sequence.
        nodes: Features of each channel: [..., N, width], or [node, width] for an edge list.
        scores: The network's own edge scores, before any softmax: [..., N, N], or [edge]. For
            weights that are normalised already, give their logarithm. Without scores, channels
            count as strongly joined where their `nodes` are close.
        penalty: A number that the network adds to its own loss.
    """

    logits: Tensor
    epochs: Tensor | None = None
    nodes: Tensor | None = None
    scores: Tensor | None = None
    penalty: Tensor | None = None

    def detach(self) -> "Output":
        return Output._make(None if part is None else part.detach() for part in self)


class _UnsizedBuffer(nn.UninitializedBuffer):
    """Torch's own cannot be copied, and studies copy their models."""

    def __deepcopy__(self, memo: object) -> "_UnsizedBuffer":
        return _UnsizedBuffer()


class GraphClassifier(nn.Module):
    """A stock PyG model of nodes, such as `GCN` or `GraphSAGE`, as a classifier of graphs.

    It standardises the features by batch norm, and classifies the mean of a graph's nodes.

    Args:
        gnn: Takes `x` and `edge_index`, and returns features [node, width].
        classes: The number of classes.
    """

    def __init__(self, gnn: nn.Module, classes: int) -> None:
        super().__init__()
        self.norm = nn.LazyBatchNorm1d(affine=False)
        self.norm.running_mean = _UnsizedBuffer()
        self.norm.running_var = _UnsizedBuffer()
        self.gnn = gnn
        self.head = Linear(getattr(gnn, "out_channels", -1), classes)

    def forward(
        self, x: Tensor, edge_index: Tensor, batch: Tensor, batch_size: int | None = None
    ) -> Output:
        nodes = self.gnn(self._standardise(x), edge_index)
        graphs = global_mean_pool(nodes, batch, batch_size)
        return Output(self.head(graphs), graphs, nodes)

    def _standardise(self, x: Tensor) -> Tensor:
        if not torch.jit.is_tracing():
            return self.norm(x)
        # The exporter refuses a batch norm whose input it cannot trace to a fixed size.
        mean = cast("Tensor", self.norm.running_mean)
        variance = cast("Tensor", self.norm.running_var)
        return (x - mean) / (variance + self.norm.eps).sqrt()


def run_model(
    model: nn.Module, data: Data, batch: Tensor | None = None, batch_size: int | None = None
) -> Output:
    """Call a PyG model in the way that its `forward` asks for, and give its answer as an `Output`.

    A `forward` with an `edge_index` gets `x` first, and by name whichever it has of `edge_index`,
    `temporal_edge_index`, `edge_weight`, `edge_attr`, `pos`, `batch` and `batch_size`. Any other
    gets `data`.

    Args:
        model: Returns an `Output`, logits for each item, or logits for each node, which are
            averaged over the item's nodes.
        data: A batch of graphs.
        batch: [node], each node's item. By default an item is a graph.
        batch_size: The number of items, if `batch` is given.
    """
    if batch is None:
        batch = data.batch
        batch_size = data.num_graphs
    offered = data.to_dict() | {"batch": batch, "batch_size": batch_size}
    wanted = inspect.signature(model.forward).parameters
    if "edge_index" in wanted:
        names = [name for name in _PYG_ARGUMENTS if name in wanted and name in offered]
        answer = model(data.x, **{name: offered[name] for name in names})
    else:
        answer = model(data)

    if isinstance(answer, Output):
        return answer
    if isinstance(answer, Tensor) and answer.dim() == 2:
        if answer.size(0) == batch_size:
            return Output(answer, answer)
        if answer.size(0) == batch.size(0):
            logits = global_mean_pool(answer, batch, batch_size)
            return Output(logits, logits, answer)
    found = list(answer.shape) if isinstance(answer, Tensor) else f"a {type(answer).__name__}"
    raise InputError(
        f"{type(model).__name__} must return an Output, or logits for each of {batch_size} items "
        f"or {batch.size(0)} nodes. It returns {found}."
    )


_PYG_ARGUMENTS = (
    "edge_index", "temporal_edge_index", "edge_weight", "edge_attr", "pos", "batch", "batch_size",
)  # fmt: skip
