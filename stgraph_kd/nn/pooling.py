from torch import Tensor, nn
from torch_geometric.utils import scatter, softmax

from stgraph_kd.nn.adjacency import masked_softmax


class _Attention(nn.Module):
    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.gate = nn.Linear(in_channels, 1, bias=False)

    def reset_parameters(self) -> None:
        self.gate.reset_parameters()


class ChannelPooling(_Attention):
    """A learned weighted mean of the nodes that share an index, such as an epoch's channels.

    Shapes: `x` [nodes, F] and `index` [nodes] give [groups, F].
    """

    def forward(self, x: Tensor, index: Tensor, dim_size: int | None = None) -> Tensor:
        weights = softmax(self.gate(x), index, num_nodes=dim_size)
        return scatter(weights * x, index, dim_size=dim_size)


class DenseChannelPooling(_Attention):
    """`ChannelPooling` over the node axis.

    Shapes: `x` [..., N, F] and `mask` [..., N] give [..., F], zero where all nodes are masked.
    """

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        weights = masked_softmax(self.gate(x)[..., 0], mask)
        return (weights.unsqueeze(-1) * x).sum(-2)
