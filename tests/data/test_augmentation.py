import pytest
import torch

from stgraph_kd.data.augmentation import drop_channels


def test_channel_dropout_leaves_a_live_channel_and_revives_none():
    torch.manual_seed(0)
    mask = torch.tensor([True, False, True, True]).expand(2000, 2, 4)
    kept = drop_channels(mask, 0.5)[:, 0]
    assert not kept[:, 1].any()
    assert (kept.sum(1).bincount() / 2000).tolist() == pytest.approx(
        [0, 1 / 3, 1 / 6, 1 / 2], abs=0.04
    )
