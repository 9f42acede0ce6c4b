"""Attention pooling over the channels of an epoch."""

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
    """The parameters and the dense path that both channel pooling layers share."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.gate = Linear(in_channels, 1, bias=False)

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        self.gate.reset_parameters()

    def dense(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Pool dense node features over their node axis.

        Args:
            x: Node features [..., N, F].
            mask: [..., N], false for a channel that is dead or padding.

        Returns:
            Pooled features [..., F], which are zero where all nodes are masked.
        """
        self._check_nodes(x, "[..., node, feature]", 99)
        check_mask("mask", mask, list(x.shape[:-1]))
        x = zero_masked(x, mask)
        weights = masked_softmax(self.gate(x)[..., 0], mask)
        return (weights.unsqueeze(-1) * x).sum(-2)

    def _check_nodes(self, x: Tensor, axes: str, max_axes: int) -> None:
        """Check the axes of `x`, and its number of features unless the layer is still lazy."""
        check_axes("x", x, axes, 2, max_axes)
        if self.gate.in_channels > 0:
            check_features(x, self.gate.in_channels, axes, 2, max_axes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.gate.in_channels})"


class ChannelPooling(_Attention, Aggregation):
    r"""Take a learned weighted mean of the nodes that share an index, such as an epoch's channels.

    .. math:: \mathbf{r} = \sum_i \mathrm{softmax}_i(\mathbf{w}^\top \mathbf{x}_i)\,\mathbf{x}_i

    This is the readout of `"Graph Matching Networks for Learning the Similarity of Graph Structured
    Objects" <https://arxiv.org/abs/1904.12787>`_ (Li et al., ICML 2019), with a linear gate. It
    also serves as the `aggr` of a PyG layer. The method `dense` runs the same layer on dense
    tensors, as `DenseChannelPooling` does.

    Args:
        in_channels: F, the number of features of a node, or -1 to take it from the first input.

    Shapes:
        `x` [node, F] and `index` [node] give [group, F].
    """

    def __call__(self, x: Tensor, index: Tensor | None = None, *args: Any, **kwargs: Any) -> Tensor:
        """Call `forward` as a plain module does, and not with the signature of `Aggregation`."""
        if len(args) == 3:  # PyG's MultiAggregation passes these by position, in its own order.
            kwargs |= dict(zip(("ptr", "dim_size", "dim"), args, strict=True))
            args = ()
        return nn.Module.__call__(self, x, index, *args, **kwargs)

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        dim_size: int | None = None,
        mask: Tensor | None = None,
        ptr: Tensor | None = None,
        dim: int | None = None,
    ) -> Tensor:
        """Pool each group of nodes.

        Args:
            x: Node features [node, F].
            index: [node], each node's group. Unless `dim` is given, it must be in ascending order,
                as `batch.batch` and `batch.epoch_index` are. Without `index` or `ptr`, all nodes
                are one group.
            dim_size: The number of groups. By default it follows from `index` or `ptr`.
            mask: [node], false for a channel that is dead or padding.
            ptr: [group + 1], where each group begins and the last one ends, in place of `index`.
            dim: The node axis, 0 or -2. PyG's layers give it when they aggregate messages.

        Returns:
            Pooled features [`dim_size`, F], which are zero where all nodes of a group are masked.
        """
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
    """Run `ChannelPooling` on dense tensors.

    Args:
        in_channels: F, the number of features of a node, or -1 to take it from the first input.

    Shapes:
        `x` [..., N, F] gives [..., F].
    """

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Pool dense node features over their node axis.

        Args:
            x: Node features [..., N, F].
            mask: [..., N], false for a channel that is dead or padding.

        Returns:
            Pooled features [..., F], which are zero where all nodes are masked.
        """
        return self.dense(x, mask)
