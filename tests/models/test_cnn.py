import torch
from torch.nn import functional

from stgraph_kd.models.cnn import CnnEncoder, dropout

close = torch.testing.assert_close


def test_the_fast_encoder_equals_the_papers_layers():
    encoder, x = CnnEncoder(5, paper=True).eval(), torch.randn(2, 3, 2, 3000)
    encoder.chunk = 5
    h = functional.conv1d(
        functional.pad(x.reshape(-1, 1, 3000), (12, 13)),
        encoder.first.weight[:, None],
        encoder.first.bias,
        25,
    )
    h = functional.max_pool1d(h.relu(), 8)
    for layer in encoder.convolutions:
        h = functional.conv1d(functional.pad(h, (3, 4)), layer.weight[:, :, 0], layer.bias).relu()
    close(
        encoder(x, torch.ones(2, 3, 2, dtype=torch.bool)),
        functional.max_pool1d(h, 4).mT.reshape(2, 3, 2, -1),
    )


def test_fast_dropout_is_a_fair_coin_for_each_value():
    torch.manual_seed(0)
    kept = dropout(torch.ones(20_001, 8), training=True)
    assert kept.unique().tolist() == [0, 2]
    close(kept.T.cov(), torch.eye(8), atol=0.03, rtol=0)
