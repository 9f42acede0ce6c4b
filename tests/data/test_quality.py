import pytest
import torch

from stgraph_kd.data.quality import SIGNAL_TESTS, SignalQuality
from tests.helpers.signals import NOT_EEG


@pytest.mark.parametrize("test", SIGNAL_TESTS)
def test_each_fixed_test_of_format_3_finds_its_artefact(test):
    scores = SignalQuality()(torch.tensor(NOT_EEG[test][:, 0]).float())
    assert (scores[:, SIGNAL_TESTS.index(test)] < 1).sum() >= 8
