import subprocess
import sys

import pytest
import torch
from torch_geometric.nn import ChebConv, GCNConv
from torch_geometric.utils import to_dense_adj

from stgraph_kd import nn
from tests.compilers import each_compiler

close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def edges_of(adj):
    return adj.T.nonzero().T


def twins(edge_list, dense, *sizes):
    first, second = edge_list(*sizes), dense(*sizes)
    second.load_state_dict(first.state_dict())
    return first, second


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


def test_both_adjacencies_agree_on_thinned_edges_and_feed_stock_layers():
    sparse, dense = twins(nn.AdaptiveAdjacency, nn.DenseAdaptiveAdjacency, 4)
    x, keep = torch.randn(5, 4), (torch.rand(5, 5) > 0.4) | torch.eye(5, dtype=torch.bool)
    weight = sparse(x, edges_of(keep))
    close(dense(x, edge_mask=keep), to_dense_adj(edges_of(keep), edge_attr=weight)[0].T)
    close(dense(x, edge_mask=keep).sum(-1), torch.ones(5))
    GCNConv(4, 2)(x, edges_of(keep), weight).square().sum().backward()
    assert sparse.weight.grad.abs().sum() > 0


def test_both_blocks_agree():
    sparse, dense = twins(nn.SpatioTemporalBlock, nn.DenseSpatioTemporalBlock, 4, 6, 3)
    x = torch.randn(1, 7, 3, 4)
    spatial = edges_of(torch.block_diag(*torch.ones(7, 3, 3)))
    temporal = torch.stack([torch.arange(18), torch.arange(3, 21)])
    close(sparse(x.reshape(21, 4), spatial, temporal), dense(x).reshape(21, 6))


def test_both_poolings_agree():
    sparse, dense = twins(nn.ChannelPooling, nn.DenseChannelPooling, 4)
    x, mask = torch.randn(3, 5, 4), torch.rand(3, 5) > 0.4
    mask[1] = False
    close(sparse(x[mask], mask.nonzero()[:, 0], 3), dense(x, mask))


def test_order_padding_and_batch_mates_change_nothing():
    block, x = nn.DenseSpatioTemporalBlock(4, 6, 3), torch.randn(2, 5, 3, 4)
    expected = block(x)
    close(block(x[:, :, [2, 0, 1]]), expected[:, :, [2, 0, 1]])
    close(block(x[:1]), expected[:1])
    padded, mask = 100 * torch.randn(2, 7, 5, 4), torch.zeros(2, 7, 5, dtype=torch.bool)
    padded[:, :5, :3], mask[:, :5, :3] = x, True
    out = block(padded, mask)
    close(out[:, :5, :3], expected)
    out.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in block.parameters())


@pytest.mark.parametrize("causal", [False, True])
def test_temporal_convolution_equals_torchs(causal):
    layer, x = nn.DenseTemporalConv(4, 2, dilation=3, causal=causal), torch.randn(2, 9, 4)
    padded = torch.nn.functional.pad(x.mT, (6, 0) if causal else (3, 3))
    kernel = layer.weight.reshape(2, 3, 4).mT
    close(layer(x), torch.nn.functional.conv1d(padded, kernel, layer.bias, dilation=3).mT)


def test_importing_the_layers_loads_neither_mne_nor_optuna():
    code = (
        "import sys, stgraph_kd.nn, stgraph_kd.losses; print({'mne', 'optuna'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("order", [1, 2, 4])
def test_edge_list_chebyshev_equals_pyg(order):
    theirs, ours = twins(ChebConv, nn.ChebConv, 4, 3, order)
    x, edges = torch.randn(6, 4), edges_of(torch.rand(6, 6) > 0.3)
    for weight in (torch.rand(edges.size(1)), None):
        close(ours(x, edges, weight), theirs(x, edges, weight, lambda_max=2.0))


def test_both_blocks_agree_on_dead_channels_and_keep_finite_gradients():
    sparse, dense = twins(nn.SpatioTemporalBlock, nn.DenseSpatioTemporalBlock, 4, 6, 3)
    x, mask = torch.randn(1, 7, 3, 4), torch.rand(1, 7, 3) > 0.4
    mask[0, 2] = False
    spatial = edges_of(torch.block_diag(*torch.ones(7, 3, 3)))
    temporal = torch.stack([torch.arange(18), torch.arange(3, 21)])
    outputs = sparse(x.view(21, 4), spatial, temporal, mask.flatten()), dense(x, mask).view(21, 6)
    close(*outputs)
    for out in outputs:
        out.square().sum().backward()
    for first, second in zip(sparse.parameters(), dense.parameters(), strict=True):
        close(first.grad, second.grad, atol=1e-4, rtol=1e-4)


def test_pooling_without_an_index_takes_all_nodes_for_one_graph():
    sparse, dense = twins(nn.ChannelPooling, nn.DenseChannelPooling, 4)
    x = torch.randn(5, 4)
    close(sparse(x, None), dense(x[None]))


ones = torch.ones
EDGES = torch.tensor([[0, 1, 2, 2, 1], [1, 0, 0, 1, 2]])


@pytest.mark.parametrize(
    ("misuse", "reason"),
    [
        (lambda: nn.ChannelPooling(4)(ones(4, 4), torch.tensor([0, 1, 0, 1])), "epoch_index"),
        (lambda: nn.ChannelPooling(4)(ones(4, 4), torch.tensor([0])), "index must have"),
        (lambda: nn.AdaptiveAdjacency(4)(ones(3, 3, 4), EDGES), "node, feature"),
        (lambda: nn.AdaptiveAdjacency(4)(ones(3, 4), EDGES.T), "edge_index"),
        (lambda: nn.DenseAdaptiveAdjacency(4)(ones(3, 1)), "4 features"),
        (lambda: nn.DenseAdaptiveAdjacency(4)(ones(2, 3, 4), ones(2, 1).bool()), "mask"),
        (lambda: nn.DenseAdaptiveAdjacency(4)(ones(3, 4), None, ones(3).bool()), "edge_mask"),
        (lambda: nn.ChebConv(4, 2, 2)(ones(3, 4), EDGES, ones(1)), "edge_weight"),
        (lambda: nn.DenseChebConv(4, 2, 2)(ones(3, 4), ones(3)), "adj"),
        (lambda: nn.DenseTemporalConv(4, 2)(ones(3, 4)), "sequence, epoch"),
        (lambda: nn.DenseSpatioTemporalBlock(4, 2)(ones(5, 3, 4)), "sequence, epoch, node"),
    ],
)
def test_a_wrong_shape_is_an_error_and_not_a_number(misuse, reason):
    with pytest.raises(ValueError, match=reason):
        misuse()


def calls():
    torch.manual_seed(0)
    nodes, dense = torch.randn(3, 4), torch.randn(2, 5, 3, 4)
    mask = torch.rand(2, 5, 3) > 0.2
    return [
        (nn.AdaptiveAdjacency(4), (nodes, EDGES)),
        (nn.ChebConv(4, 2, 3), (nodes, EDGES, torch.rand(5))),
        (nn.ChannelPooling(4), (nodes, torch.tensor([0, 0, 1]), 2)),
        (nn.SpatioTemporalBlock(4, 2), (nodes, EDGES, EDGES[:, :1])),
        (nn.DenseAdaptiveAdjacency(4), (dense, mask)),
        (nn.DenseChebConv(4, 2, 3), (dense, torch.rand(3, 3), mask)),
        (nn.DenseChannelPooling(4), (dense, mask)),
        (nn.DenseTemporalConv(4, 2, causal=True), (dense,)),
        (nn.DenseSpatioTemporalBlock(4, 2), (dense, mask)),
    ]


@pytest.mark.parametrize(("layer", "arguments"), calls())
@each_compiler
def test_compiled_layers_give_the_same(compiler, layer, arguments):
    close(compiler(layer)(*arguments), layer(*arguments))


@pytest.mark.parametrize(("layer", "arguments"), calls())
def test_layers_compile_into_one_graph(layer, arguments):
    close(torch.compile(layer, backend="eager", fullgraph=True)(*arguments), layer(*arguments))
