import pytest
import torch
from torch_geometric.data import Batch

from stgraph_kd.data import CorruptChannels, epochs_to_graphs
from tests.helpers.epochs import SCALP, noise


def test_corruption_spoils_its_share_of_channels_at_the_signals_scale_and_in_a_copy():
    batch = Batch.from_data_list(epochs_to_graphs(noise(SCALP, 400), features="signals"))
    before = batch.x.clone()
    torch.manual_seed(0)
    spoilt = CorruptChannels(p=0.5, max_share=0.4)(batch).x
    hit = (spoilt != before).any(1)
    flat = ~spoilt.any(1)
    sizes = (spoilt - before)[hit & ~flat].std(1) / 10
    assert batch.x.equal(before) and hit.float().mean() == pytest.approx(0.1, abs=0.02)
    assert 0.05 < flat.sum() / hit.sum() < 0.25 and 0.4 < sizes.min() < 1 and 30 < sizes.max() < 55
    assert (~hit.view(400, -1).any(1)).float().mean() > 0.5
