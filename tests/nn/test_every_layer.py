"""What holds for every layer."""

import copy
import subprocess
import sys

import pytest
import torch
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import Sequential

from stgraph_kd import nn
from tests.helpers.compilers import each_compiler
from tests.helpers.graphs import EDGES, edges_of

close = torch.testing.assert_close
ones = torch.ones
LAZY = [
    (lambda size: nn.AdaptiveAdjacency(size, size), (EDGES, None, ones(5, 4))),
    (lambda size: nn.ChebConv(size, 2, 3), (EDGES,)),
    (nn.ChannelPooling, ()),
    (lambda size: nn.SpatioTemporalBlock(size, 2), (EDGES, EDGES)),
    (nn.DenseAdaptiveAdjacency, ()),
    (lambda size: nn.DenseChebConv(size, 2, 3), (ones(3, 3),)),
    (nn.DenseChannelPooling, ()),
]


@pytest.mark.slow
def test_importing_the_layers_loads_neither_mne_nor_optuna():
    code = (
        "import sys, stgraph_kd.nn, stgraph_kd.losses; print({'mne', 'optuna'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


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
