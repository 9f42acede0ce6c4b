import pytest
import torch
from torch_geometric.nn import ChebConv

from stgraph_kd import nn
from tests.helpers.graphs import edges_of, twins

close = torch.testing.assert_close


@pytest.mark.parametrize("order", [1, 2, 4])
def test_dense_chebyshev_equals_pyg_on_an_asymmetric_graph(order):
    theirs, ours = twins(ChebConv, nn.DenseChebConv, 4, 3, order)
    x, adj = torch.randn(6, 4), (torch.rand(6, 6) * (torch.rand(6, 6) > 0.3)).requires_grad_()
    edges = edges_of(adj)
    expected = theirs(x, edges, adj[edges[1], edges[0]], lambda_max=2.0)
    close(ours(x, adj), expected)
    if order > 1:
        gradients = [
            torch.autograd.grad(y.square().sum(), adj)[0] for y in (ours(x, adj), expected)
        ]
        close(gradients[0] * (adj > 0), gradients[1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("order", [1, 2, 4])
def test_edge_list_chebyshev_equals_pyg(order):
    theirs, ours = twins(ChebConv, nn.ChebConv, 4, 3, order)
    x, edges = torch.randn(6, 4), edges_of(torch.rand(6, 6) > 0.3)
    for weight in (torch.rand(edges.size(1)), None):
        close(ours(x, edges, weight), theirs(x, edges, weight, lambda_max=2.0))
