"""Fixtures for the tests of `stgraph_kd.losses`."""

import pytest
import torch


@pytest.fixture
def graphs():
    torch.manual_seed(0)
    places = torch.randn(5, 3)
    return torch.randn(4, 5, 5), torch.randn(4, 5, 5), torch.cdist(places, places)
