import torch
from torch_geometric.nn import SimpleConv

from stgraph_kd import nn
from tests.helpers.graphs import EDGES, twins

close = torch.testing.assert_close


def test_both_poolings_agree():
    sparse, dense = twins(nn.ChannelPooling, nn.DenseChannelPooling, 4)
    x, mask = torch.randn(3, 5, 4), torch.rand(3, 5) > 0.4
    mask[1] = False
    close(sparse(x[mask], mask.nonzero()[:, 0], 3), dense(x, mask))


def test_pooling_without_an_index_takes_all_nodes_for_one_graph():
    sparse, dense = twins(nn.ChannelPooling, nn.DenseChannelPooling, 4)
    x = torch.randn(5, 4)
    close(sparse(x, None), dense(x[None]))


def test_channel_pooling_is_an_aggregation_for_pygs_layers():
    pooling, x = nn.ChannelPooling(4), torch.randn(3, 4)
    expected = torch.stack([pooling(x[EDGES[0, EDGES[1] == node]])[0] for node in range(3)])
    close(SimpleConv(pooling)(x, EDGES), expected)
    close(SimpleConv([pooling, "mean"])(x, EDGES)[:, :4], expected)
    close(pooling(x, ptr=torch.tensor([0, 2, 3])), pooling(x, torch.tensor([0, 0, 1])))
