import pytest
import torch

from stgraph_kd import nn

close = torch.testing.assert_close


@pytest.mark.parametrize("causal", [False, True])
def test_temporal_convolution_equals_torchs(causal):
    layer, x = nn.DenseTemporalConv(4, 2, dilation=3, causal=causal), torch.randn(2, 9, 4)
    padded = torch.nn.functional.pad(x.mT, (6, 0) if causal else (3, 3))
    kernel = layer.weight.reshape(2, 3, 4).mT
    close(layer(x), torch.nn.functional.conv1d(padded, kernel, layer.bias, dilation=3).mT)


def test_a_lazy_temporal_convolution_has_three_taps():
    layer = nn.DenseTemporalConv(-1, 2)
    layer(torch.randn(1, 5, 4))
    assert layer.weight.shape == (2, 12)
