from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import Aggregation, Linear
from torch_geometric.utils import scatter

from stgraph_kd.errors import InputError
from stgraph_kd.nn.softmax import group_softmax, masked_softmax
from stgraph_kd.shapes import (
    check_axes,
    check_features,
    check_mask,
    check_shape,
    is_eager,
    zero_masked,
)


class _Attention(nn.Module):
    """The parameters of both layers, and their dense path."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.gate = Linear(in_channels, 1, bias=False)

    def reset_parameters(self) -> None:
        """Draw new weights."""
        self.gate.reset_parameters()

    def dense(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Pool `x` [..., N, F] over its nodes, as `DenseChannelPooling` describes it."""
        self._check_nodes(x, "[..., node, feature]", 99)
        check_mask("mask", mask, list(x.shape[:-1]))
        x = zero_masked(x, mask)
        weights = masked_softmax(self.gate(x)[..., 0], mask)
        return (weights.unsqueeze(-1) * x).sum(-2)

    def _check_nodes(self, x: Tensor, axes: str, most_axes: int) -> None:
        check_axes("x", x, axes, 2, most_axes)
        if self.gate.in_channels > 0:
            check_features(x, self.gate.in_channels, axes, 2, most_axes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.gate.in_channels})"


class ChannelPooling(_Attention, Aggregation):
    r"""Take a learned weighted mean of the nodes that share an index, such as an epoch's channels.

    .. math:: \mathbf{r} = \sum_i \mathrm{softmax}_i(\mathbf{w}^\top \mathbf{x}_i)\,\mathbf{x}_i

    This is the readout of "Graph Matching Networks for Learning the Similarity of Graph
    Structured Objects" (Li et al., ICML 2019), with a linear gate. It also serves as the `aggr`
    of a PyG layer. The method `dense` runs the same layer on dense tensors.

    Args:
        in_channels: F, the number of features of a node. With -1 it is taken from the first input.

    Shapes:
        `x` [node, F], `index` [node] and `mask` [node] give [`dim_size`, F]. In place of the
        index, `ptr` may give where each group begins. Without either, all nodes are one group.
        The index must not fall, as `batch.batch` and `batch.epoch_index` do not, unless `dim`
        names the node axis, as PyG's layers do when they aggregate messages.
    """

    def __call__(self, x: Tensor, index: Tensor | None = None, *rest: Any, **named: Any) -> Tensor:
        if len(rest) == 3:  # PyG's MultiAggregation gives all of its arguments by position.
            named |= dict(zip(("ptr", "dim_size", "dim"), rest, strict=True))
            rest = ()
        return nn.Module.__call__(self, x, index, *rest, **named)

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        dim_size: int | None = None,
        mask: Tensor | None = None,
        ptr: Tensor | None = None,
        dim: int | None = None,
    ) -> Tensor:
        self._check_nodes(x, "[node, feature]", 2)
        check_mask("mask", mask, [x.size(0)])
        if dim is not None and dim not in [0, -2]:
            raise InputError(f"The nodes must be on the first axis, and dim is {dim}")
        if index is None:
            if ptr is None:
                index = torch.zeros(x.size(0), dtype=torch.long, device=x.device)
            else:
                index = torch.repeat_interleave(ptr.diff())
            if dim_size is None:
                dim_size = 1 if ptr is None else ptr.numel() - 1
        check_shape("index", index, [x.size(0)])
        if dim is None and is_eager() and bool((index[1:] < index[:-1]).any()):
            raise InputError(
                "index falls, so it would pool nodes of different graphs. For each epoch of a "
                "batch, give batch.epoch_index. Otherwise, sort the nodes by their index."
            )
        if dim_size is None:
            dim_size = int(index.max()) + 1 if index.numel() > 0 else 0
        x = zero_masked(x, mask)
        weights = group_softmax(self.gate(x)[:, 0], index, dim_size, mask)
        return scatter(weights.unsqueeze(1) * x, index, dim_size=dim_size)


class DenseChannelPooling(_Attention):
    """Run `ChannelPooling`, with the same argument, over the node axis.

    Shapes:
        `x` [..., N, F] and `mask` [..., N] give [..., F], zero where all nodes are masked.
    """

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.dense(x, mask)
