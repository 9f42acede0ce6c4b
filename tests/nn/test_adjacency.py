import torch
from torch_geometric.nn import GCNConv
from torch_geometric.utils import to_dense_adj

from stgraph_kd import nn
from tests.helpers.graphs import edges_of, twins

close = torch.testing.assert_close


def test_both_adjacencies_agree_on_thinned_edges_and_feed_stock_layers():
    sparse, dense = twins(nn.AdaptiveAdjacency, nn.DenseAdaptiveAdjacency, 4)
    x, keep = torch.randn(5, 4), (torch.rand(5, 5) > 0.4) | torch.eye(5, dtype=torch.bool)
    weight = sparse(x, edges_of(keep))
    close(dense(x, edge_mask=keep), to_dense_adj(edges_of(keep), edge_attr=weight)[0].T)
    close(dense(x, edge_mask=keep).sum(-1), torch.ones(5))
    GCNConv(4, 2)(x, edges_of(keep), weight).square().sum().backward()
    assert sparse.weight.grad.abs().sum() > 0


def test_edge_features_change_the_weights_and_both_forms_agree():
    sparse, dense = twins(nn.SpatioTemporalBlock, nn.DenseSpatioTemporalBlock, 4, 6, 2, 3)
    x, attributes = torch.randn(3, 4), torch.randn(3, 3, 3)
    edges = edges_of(torch.ones(3, 3))
    listed = sparse(x, edges, edges[:, :0], edge_attr=attributes[edges[1], edges[0]])
    close(listed, dense(x[None, None], edge_attr=attributes[None, None])[0, 0])
    assert not listed.allclose(sparse(x, edges, edges[:, :0], edge_attr=torch.zeros(9, 3)))
