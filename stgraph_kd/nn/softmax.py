"""Softmax over a node's edges or a graph's nodes, in both forms."""

import torch
import torch_geometric.typing
from torch import Tensor
from torch_geometric.utils import scatter, softmax

from stgraph_kd.shapes import is_eager


def masked_softmax(scores: Tensor, keep: Tensor | None, dim: int = -1) -> Tensor:
    """Softmax over the kept entries. Where none is kept, all are zero.

    Args:
        scores: Any shape.
        keep: Booleans that broadcast to `scores`. None keeps all.
        dim: The axis that sums to 1.
    """
    if keep is not None:
        scores = scores.masked_fill(~keep, lowest_score(scores))
    # The CPU kernel for a short last axis is several times slower than that for the first.
    weights = scores.transpose(0, dim).softmax(0).transpose(0, dim)
    return weights if keep is None else weights * keep


def group_softmax(scores: Tensor, index: Tensor, groups: int, keep: Tensor | None = None) -> Tensor:
    """Softmax among the entries that share an index, through torch-scatter if it is installed.

    Args:
        scores: [entry].
        index: [entry], each entry's group, in any order.
        groups: The number of groups.
        keep: [entry] booleans. The others get zero, as does a group in which none is kept.
    """
    if keep is not None:
        scores = scores.masked_fill(~keep, lowest_score(scores))
    if torch_geometric.typing.WITH_TORCH_SCATTER and is_eager():
        weights = _segment_softmax(scores, index, groups)
    else:
        weights = softmax(scores, index, num_nodes=groups)
    return weights if keep is None else weights * keep


def lowest_score(scores: Tensor) -> float:
    """A score that gets no weight. It is finite, so that an empty softmax gives no NaN."""
    return -6e4 if scores.dtype == torch.float16 else -1e38


def _segment_softmax(scores: Tensor, index: Tensor, groups: int) -> Tensor:
    """PyG calls torch-scatter only for entries that are sorted by group."""
    counts = scatter(torch.ones_like(index), index, dim_size=groups)
    pointers = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    if bool((index[1:] >= index[:-1]).all()):
        return softmax(scores, ptr=pointers)
    order = index.argsort(stable=True)
    return torch.empty_like(scores).index_copy(0, order, softmax(scores[order], ptr=pointers))
