"""Graph layers for multi-channel signals, in edge-list and in dense form.

Calling a layer runs it on an edge list. Its method `dense` gives the same result on dense tensors,
in which `adj[i, j]` is the edge from j to i and N is the number of nodes. Dense tensors are faster
for complete graphs of a few dozen nodes, while edge lists need memory only for their edges.

A class whose name begins with `Dense` is called with dense tensors, and loads the `state_dict` of
the class without that prefix. All layers work with `torch.jit.script` and `torch.compile`. A wrong
shape raises `InputError`, which is a `ValueError`.
"""

from stgraph_kd.nn.adjacency import AdaptiveAdjacency, DenseAdaptiveAdjacency
from stgraph_kd.nn.block import DenseSpatioTemporalBlock, SpatioTemporalBlock
from stgraph_kd.nn.cheb_conv import ChebConv, DenseChebConv
from stgraph_kd.nn.measured_edges import MeasuredEdges
from stgraph_kd.nn.pooling import ChannelPooling, DenseChannelPooling
from stgraph_kd.nn.position_pooling import PositionPooling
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
    "MeasuredEdges",
    "PositionPooling",
    "SpatioTemporalBlock",
    "group_softmax",
    "masked_softmax",
]
