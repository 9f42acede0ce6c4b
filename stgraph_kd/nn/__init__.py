"""Graph layers for multi-channel signals, in edge-list and in dense form.

The two forms of a layer have the same parameters, so one loads the other's `state_dict`.
In dense form `adj[i, j]` is the edge from j to i. All work with `torch.jit.script` and
`torch.compile`.
"""

from stgraph_kd.nn.adjacency import AdaptiveAdjacency, DenseAdaptiveAdjacency
from stgraph_kd.nn.block import DenseSpatioTemporalBlock, SpatioTemporalBlock
from stgraph_kd.nn.cheb_conv import ChebConv, DenseChebConv
from stgraph_kd.nn.pooling import ChannelPooling, DenseChannelPooling
from stgraph_kd.nn.softmax import group_softmax, masked_softmax
from stgraph_kd.nn.temporal_conv import DenseTemporalConv

__all__ = [
    "AdaptiveAdjacency",
    "ChannelPooling",
    "ChebConv",
    "DenseAdaptiveAdjacency",
    "DenseChannelPooling",
    "DenseChebConv",
    "DenseSpatioTemporalBlock",
    "DenseTemporalConv",
    "SpatioTemporalBlock",
    "group_softmax",
    "masked_softmax",
]
