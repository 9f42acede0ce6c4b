"""Softmax with masks, over a dense axis or over the groups of an edge list."""

import torch
import torch_geometric.typing
from torch import Tensor
from torch_geometric.utils import scatter, softmax

from stgraph_kd.shapes import is_eager


def masked_softmax(scores: Tensor, keep: Tensor | None, dim: int = -1) -> Tensor:
    """Take the softmax over the kept entries of an axis.

    Args:
        scores: Scores of any shape.
        keep: Booleans that broadcast to `scores`. None keeps all entries.
        dim: The axis that sums to 1.

    Returns:
        Weights of the shape of `scores`. An entry that is not kept gets zero, even where no entry
        of its axis is kept.
    """
    if keep is not None:
        scores = scores.masked_fill(~keep, lowest_score(scores))
    # The CPU kernel for a short last axis is several times slower than that for the first.
    weights = scores.transpose(0, dim).softmax(0).transpose(0, dim)
    return weights if keep is None else weights * keep


def group_softmax(scores: Tensor, index: Tensor, groups: int, keep: Tensor | None = None) -> Tensor:
    """Take the softmax among the entries that share an index.

    It uses torch-scatter if that is installed, and gives the same result either way.

    Args:
        scores: Scores [entry].
        index: [entry], each entry's group, in any order.
        groups: The number of groups.
        keep: [entry], false for an entry to leave out. None keeps all entries.

    Returns:
        Weights [entry]. An entry that is not kept gets zero, even where no entry of its group is
        kept.
    """
    if keep is not None:
        scores = scores.masked_fill(~keep, lowest_score(scores))
    if torch_geometric.typing.WITH_TORCH_SCATTER and is_eager():
        weights = _segment_softmax(scores, index, groups)
    else:
        weights = softmax(scores, index, num_nodes=groups)
    return weights if keep is None else weights * keep


def lowest_score(scores: Tensor) -> float:
    """Return a score so low that it gets no weight, but finite, so that no softmax gives NaN."""
    return -6e4 if scores.dtype == torch.float16 else -1e38


def _segment_softmax(scores: Tensor, index: Tensor, groups: int) -> Tensor:
    """Return each group's softmax by torch-scatter, which PyG calls only for sorted entries."""
    counts = scatter(torch.ones_like(index), index, dim_size=groups)
    pointers = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    if bool((index[1:] >= index[:-1]).all()):
        return softmax(scores, ptr=pointers)
    order = index.argsort(stable=True)
    return torch.empty_like(scores).index_copy(0, order, softmax(scores[order], ptr=pointers))
