"""torch-scatter is called where it is installed, and changes no result."""

import os

import pytest
import torch
import torch_geometric.typing

from stgraph_kd import nn, train
from tests.helpers.training import QUICK

if os.environ.get("REQUIRE_TORCH_SCATTER"):
    import torch_scatter
else:
    torch_scatter = pytest.importorskip("torch_scatter")


@pytest.fixture
def calls(monkeypatch):
    found, reduce = [], torch_scatter.segment_csr
    monkeypatch.setattr(
        torch_scatter, "segment_csr", lambda *a, **k: found.append(1) or reduce(*a, **k)
    )
    return found


def edges(sort):
    edge_index = (torch.rand(9, 9) > 0.5).nonzero().T
    return edge_index.flip(0) if sort else edge_index


@pytest.mark.parametrize(
    ("layer", "arguments"),
    [
        (nn.AdaptiveAdjacency(4), (edges(sort=True),)),
        (nn.AdaptiveAdjacency(4), (edges(sort=False), torch.arange(9) > 1)),
        (nn.ChannelPooling(4), (torch.tensor([0, 0, 0, 2, 2, 3, 3, 3, 3]), 5)),
        (nn.SpatioTemporalBlock(4, 3), (edges(sort=False), edges(sort=True))),
    ],
)
def test_a_layer_calls_it_and_gives_the_same_without(layer, arguments, calls, monkeypatch):
    x = torch.randn(9, 4, requires_grad=True)

    def answer():
        out = layer(x, *arguments)
        return out, torch.autograd.grad(out.square().sum(), [x, *layer.parameters()])

    with_it = answer()
    assert calls
    calls.clear()
    monkeypatch.setattr(torch_geometric.typing, "WITH_TORCH_SCATTER", False)
    torch.testing.assert_close(answer(), with_it, atol=1e-5, rtol=1e-4)
    assert not calls


def test_a_thinned_training_calls_it_and_scores_the_same_without(
    features, tmp_path, calls, monkeypatch
):
    with_it = train(features, tmp_path / "with", neighbours=2, **QUICK)
    assert calls
    monkeypatch.setattr(torch_geometric.typing, "WITH_TORCH_SCATTER", False)
    without = train(features, tmp_path / "without", neighbours=2, **QUICK)
    assert without["student"]["accuracy"] == pytest.approx(with_it["student"]["accuracy"], abs=0.02)
