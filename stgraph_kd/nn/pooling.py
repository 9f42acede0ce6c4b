import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter

from stgraph_kd.errors import InputError
from stgraph_kd.nn.softmax import group_softmax, masked_softmax
from stgraph_kd.shapes import check_features, check_mask, check_shape, is_eager


class _Attention(nn.Module):
    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.gate = nn.Linear(in_channels, 1, bias=False)

    def reset_parameters(self) -> None:
        self.gate.reset_parameters()


class ChannelPooling(_Attention):
    r"""A learned weighted mean of the nodes that share an index, such as an epoch's channels.

    .. math:: \mathbf{r} = \sum_i \mathrm{softmax}_i(\mathbf{w}^\top \mathbf{x}_i)\,\mathbf{x}_i

    This is the readout of "Graph Matching Networks for Learning the Similarity of Graph
    Structured Objects" (Li et al., ICML 2019), with a linear gate.

    Args:
        in_channels: F, the number of features of a node.

    Shapes:
        `x` [node, F], `index` [node] and `mask` [node] give [`dim_size`, F]. The index must not
        fall, as `batch.batch` and `batch.epoch_index` do not. Without one, all nodes are one
        group.
    """

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        dim_size: int | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        check_features(x, self.in_channels, "[node, feature]", 2, 2)
        check_mask("mask", mask, [x.size(0)])
        if index is None:
            index = torch.zeros(x.size(0), dtype=torch.long, device=x.device)
            dim_size = 1 if dim_size is None else dim_size
        check_shape("index", index, [x.size(0)])
        if is_eager() and bool((index[1:] < index[:-1]).any()):
            raise InputError(
                "index falls, so it would pool nodes of different graphs. For each epoch of a "
                "batch, give batch.epoch_index. Otherwise, sort the nodes by their index."
            )
        if dim_size is None:
            dim_size = int(index.max()) + 1 if index.numel() > 0 else 0
        weights = group_softmax(self.gate(x)[:, 0], index, dim_size, mask)
        return scatter(weights.unsqueeze(1) * x, index, dim_size=dim_size)


class DenseChannelPooling(_Attention):
    r"""`ChannelPooling` (after Li et al., ICML 2019) over the node axis.

    .. math:: \mathbf{r} = \sum_i \mathrm{softmax}_i(\mathbf{w}^\top \mathbf{x}_i)\,\mathbf{x}_i

    Args:
        in_channels: F, the number of features of a node.

    Shapes:
        `x` [..., N, F] and `mask` [..., N] give [..., F], zero where all nodes are masked.
    """

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        check_features(x, self.in_channels, "[..., node, feature]", 2)
        check_mask("mask", mask, list(x.shape[:-1]))
        weights = masked_softmax(self.gate(x)[..., 0], mask)
        return (weights.unsqueeze(-1) * x).sum(-2)
