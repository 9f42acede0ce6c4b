import pytest
import torch
from torch_geometric.nn import SimpleConv

from stgraph_kd import nn
from tests.helpers.graphs import edges_of

close = torch.testing.assert_close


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
