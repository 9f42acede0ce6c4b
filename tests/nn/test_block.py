import torch

from stgraph_kd import nn
from tests.helpers.graphs import edges_of, twins

close = torch.testing.assert_close
ones = torch.ones


def test_both_blocks_agree():
    sparse, dense = twins(nn.SpatioTemporalBlock, nn.DenseSpatioTemporalBlock, 4, 6, 3)
    x = torch.randn(1, 7, 3, 4)
    spatial = edges_of(torch.block_diag(*torch.ones(7, 3, 3)))
    temporal = torch.stack([torch.arange(18), torch.arange(3, 21)])
    close(sparse(x.reshape(21, 4), spatial, temporal), dense(x).reshape(21, 6))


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


def test_a_dead_channels_nan_does_not_pass_along_edges_of_no_weight():
    x, mask, edges = torch.randn(3, 4), torch.tensor([True, False, True]), edges_of(ones(3, 3))
    x[1] = torch.nan
    weight = nn.AdaptiveAdjacency(4)(x, edges, mask)
    assert nn.ChebConv(4, 2, 3)(x, edges, weight)[mask].isfinite().all()
