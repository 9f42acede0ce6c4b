import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import ChebConv, GCNConv, Sequential, SimpleConv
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


@pytest.mark.slow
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
        (lambda: nn.AdaptiveAdjacency(4, 2)(ones(3, 4), EDGES), "needs edge_attr"),
        (lambda: nn.AdaptiveAdjacency(4, 2)(ones(3, 4), EDGES, None, ones(1, 2)), "edge_attr"),
        (lambda: nn.AdaptiveAdjacency(4)(ones(3, 4), EDGES, None, ones(5, 2)), "edge_dim"),
        (lambda: nn.MeasuredEdges()(ones(3, 9), EDGES, None, torch.tensor([0, 1, 0])), "Sort"),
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
        (nn.AdaptiveAdjacency(4, 2), (nodes, EDGES, mask[0, 0], torch.randn(5, 2))),
        (nn.MeasuredEdges(), (nodes, EDGES, torch.randn(3, 3))),
        (nn.PositionPooling(2), (nodes, None, torch.randn(3, 3), EDGES, torch.rand(5))),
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


def signal_graphs():
    """Two graphs of five and three channels, as an edge list."""
    x, pos = 20 * torch.randn(8, 60) + 300, torch.randn(8, 3)
    joined = torch.block_diag(torch.ones(5, 5), torch.ones(3, 3)).bool()
    joined[0, 1] = joined[6, 5] = False
    return x, pos, joined, torch.tensor([0] * 5 + [1] * 3)


def test_measured_edges_are_what_numpy_measures():
    x, pos, joined, batch = signal_graphs()
    x[2] *= 10
    source, target = edges_of(joined)
    found = nn.MeasuredEdges()(x, edges_of(joined), pos, batch).numpy()
    r = np.corrcoef(x)
    amplitude = np.log(x.std(1).numpy())
    roughness = np.log(np.square(np.diff(x)).sum(1) / x.var(1).numpy())
    others = (joined & ~torch.eye(8, dtype=torch.bool)).numpy()
    of_node = np.stack([amplitude, roughness, (r * others).sum(1) / others.sum(1)], 1)
    for graph in (slice(0, 5), slice(5, 8)):
        of_node[graph, :2] -= np.median(of_node[graph, :2], 0)
    pair = [r[target, source], (pos[source] - pos[target]).norm(dim=1), source == target]
    expected = np.column_stack([*pair, of_node[source], of_node[target]])
    np.testing.assert_allclose(found, expected, atol=2e-4)
    in_volts = nn.MeasuredEdges()(1e-6 * x, edges_of(joined), pos, batch)
    np.testing.assert_allclose(in_volts, expected, atol=2e-4)


def test_the_signal_layers_agree_in_both_forms_with_a_flat_and_a_masked_channel():
    x, pos, joined, batch = signal_graphs()
    x[1], x[3], mask = 7.3, torch.nan, torch.arange(8) != 3
    edges, adjacency, pooling = (
        nn.MeasuredEdges(),
        nn.AdaptiveAdjacency(0, 9),
        nn.PositionPooling(4),
    )
    edge_index = edges_of(joined)
    weight = adjacency(x, edge_index, mask, edges(x, edge_index, pos, batch, mask))
    listed = pooling(x, batch, pos, edge_index, weight, mask)
    assert listed.isfinite().all()
    for graph, nodes in enumerate((slice(0, 5), slice(5, 8))):
        own = mask[nodes], joined[nodes, nodes]
        adj = adjacency.dense(x[nodes], *own, edges.dense(x[nodes], pos[nodes], *own))
        dense = pooling.dense(x[nodes], pos[nodes], adj, mask[nodes])
        close(listed[graph], dense, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("channels", [3, 256])
def test_position_pooling_follows_its_formula_and_mixes_signals_as_pyg_does(channels):
    layer, x = nn.PositionPooling(4), torch.randn(channels, 30)
    pos = torch.nn.functional.normalize(torch.randn(channels, 3))
    centring = torch.eye(channels) - 1 / channels
    covariance = centring @ (-torch.cdist(pos, pos)).exp() @ centring + 0.1 * torch.eye(channels)
    filters = torch.linalg.solve(covariance, centring @ layer.mix(layer.waves(pos).sin()))
    filters = torch.nn.functional.normalize(filters + layer.common / channels, dim=0)
    edges = edges_of(torch.rand(channels, channels) < 2 / channels)
    weight = torch.rand(edges.size(1))
    expected = filters.T @ SimpleConv()(x, edges, weight)
    close(layer(x, None, pos, edges, weight)[0], expected, atol=1e-2, rtol=1e-2)


def test_edge_features_change_the_weights_and_both_forms_agree():
    sparse, dense = twins(nn.SpatioTemporalBlock, nn.DenseSpatioTemporalBlock, 4, 6, 2, 3)
    x, attributes = torch.randn(3, 4), torch.randn(3, 3, 3)
    edges = edges_of(torch.ones(3, 3))
    listed = sparse(x, edges, edges[:, :0], edge_attr=attributes[edges[1], edges[0]])
    close(listed, dense(x[None, None], edge_attr=attributes[None, None])[0, 0])
    assert not listed.allclose(sparse(x, edges, edges[:, :0], edge_attr=torch.zeros(9, 3)))


LAZY = [
    (lambda size: nn.AdaptiveAdjacency(size, size), (EDGES, None, ones(5, 4))),
    (lambda size: nn.ChebConv(size, 2, 3), (EDGES,)),
    (nn.ChannelPooling, ()),
    (lambda size: nn.SpatioTemporalBlock(size, 2), (EDGES, EDGES)),
    (nn.DenseAdaptiveAdjacency, ()),
    (lambda size: nn.DenseChebConv(size, 2, 3), (ones(3, 3),)),
    (nn.DenseChannelPooling, ()),
]


@pytest.mark.parametrize(("build", "arguments"), LAZY)
def test_a_lazy_layer_takes_its_size_from_its_input_or_from_stored_weights(build, arguments):
    x, lazy = torch.randn(3, 4), build(-1)
    lazy.reset_parameters()
    build(-1).load_state_dict(lazy.state_dict())
    first, second, sized = copy.deepcopy(lazy), build(-1), build(4)
    expected = first(x, *arguments)
    for layer in (second, sized):
        layer.load_state_dict(first.state_dict())
        close(layer(x, *arguments), expected)
    assert repr(first) == repr(sized) and "\n" not in repr(sized)
    first.reset_parameters()
    assert not first(x, *arguments).allclose(expected)


def test_a_lazy_temporal_convolution_has_three_taps():
    layer = nn.DenseTemporalConv(-1, 2)
    layer(torch.randn(1, 5, 4))
    assert layer.weight.shape == (2, 12)


def test_gnn_explainer_finds_the_edge_that_matters_in_a_pyg_sequential():
    model = Sequential(
        "x, edge_index",
        [
            (nn.AdaptiveAdjacency(-1), "x, edge_index -> weight"),
            (nn.ChebConv(-1, 4, K=2), "x, edge_index, weight -> x"),
        ],
    )
    x, star = torch.zeros(4, 2), torch.tensor([[1, 2, 3, 0, 0, 0], [0, 0, 0, 1, 2, 3]])
    x[2] = 1
    model(x, star)
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(50), "model", config, edge_mask_type="object")
    assert explainer(x, star, index=0).edge_mask.argmax() == 1


def test_channel_pooling_is_an_aggregation_for_pygs_layers():
    pooling, x = nn.ChannelPooling(4), torch.randn(3, 4)
    expected = torch.stack([pooling(x[EDGES[0, EDGES[1] == node]])[0] for node in range(3)])
    close(SimpleConv(pooling)(x, EDGES), expected)
    close(SimpleConv([pooling, "mean"])(x, EDGES)[:, :4], expected)
    close(pooling(x, ptr=torch.tensor([0, 2, 3])), pooling(x, torch.tensor([0, 0, 1])))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("form", ["edge list", "dense"])
def test_nan_in_a_masked_node_and_an_isolated_node_reach_no_other(form, dtype):
    block, pooling = nn.SpatioTemporalBlock(4, 4, 3, 1).to(dtype), nn.ChannelPooling(4).to(dtype)
    x, mask = torch.randn(4, 4, dtype=dtype), torch.tensor([True, False, True, True])
    joined = torch.block_diag(ones(3, 3), ones(1, 1)).bool()
    attributes = torch.rand(4, 4, 1, dtype=dtype)

    def answer():
        if form == "dense":
            nodes = block.dense(x[None, None], mask, joined, attributes[None, None])[0, 0]
            return torch.cat([nodes, pooling.dense(x, mask)[None]])
        edges = edges_of(joined)
        nodes = block(x, edges, edges[:, :0], mask, attributes[edges[1], edges[0]])
        return torch.cat([nodes, pooling(x, mask=mask)])

    expected = answer()
    x[1] = attributes[1] = attributes[:, 1] = torch.nan
    close(answer(), expected)
    answer().sum().backward()
    assert all(each.grad.isfinite().all() for each in [*block.parameters(), *pooling.parameters()])


def test_a_dead_channels_nan_does_not_pass_along_edges_of_no_weight():
    x, mask, edges = torch.randn(3, 4), torch.tensor([True, False, True]), edges_of(ones(3, 3))
    x[1] = torch.nan
    weight = nn.AdaptiveAdjacency(4)(x, edges, mask)
    assert nn.ChebConv(4, 2, 3)(x, edges, weight)[mask].isfinite().all()
