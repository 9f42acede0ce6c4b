import numpy as np
import pytest
import torch
from torch_geometric.data import Batch

from stgraph_kd.data import SleepDataset, SleepGraph, night_graphs, to_dense
from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.data.windows import Window
from stgraph_kd.io import read_night
from stgraph_kd.nn import ChannelPooling
from tests.helpers.datasets import assert_same_graphs
from tests.helpers.nights import CHANNELS, write_features


def test_a_datasets_graphs_are_those_of_the_night_read_by_itself(cohort):
    night = read_night(cohort / "sim0-001.edf", cohort / "sim0-001.txt")
    dataset = SleepDataset(cohort, 50)
    for index, graph in enumerate(night_graphs(night, 50, Spectrogram())):
        assert_same_graphs(dataset[index], graph)


def test_a_channel_that_a_night_lacks_is_a_node_that_is_not_present(features, tmp_path):
    other = write_features(tmp_path / "other", 1, channels=["Cz", "C3-M2"], seed=1, prefix="t")
    dataset = SleepDataset([features, other], 100)
    assert dataset.channels == (*CHANNELS, "Cz")
    last = to_dense(dataset[-1])
    assert last.mask.all(1).tolist() == [[False, True, False, False, True]]
    assert np.allclose(last.x[0, :, [4, 1]], np.load(other / "t0.npz")["features"])


def test_epoch_index_pools_each_epoch_of_a_batch_and_epoch_is_refused():
    graphs = [SleepGraph.from_epochs(torch.randn(n, 4, 3), CHANNELS) for n in (3, 2)]
    batch, pooling = Batch.from_data_list(graphs), ChannelPooling(3)
    torch.testing.assert_close(
        pooling(batch.x, batch.epoch_index), torch.cat([pooling(g.x, g.epoch) for g in graphs])
    )
    with pytest.raises(ValueError, match="epoch_index"):
        pooling(batch.x, batch.epoch)


@pytest.mark.parametrize(("start", "first"), [(0, 0), (1, 0), (40, 38), (95, 91)])
def test_context_is_real_epochs_without_labels(features, start, first):
    dataset = SleepDataset(features)
    night = dataset.windows[0].night
    batch = to_dense(dataset.collate([Window(night, start, start + 5, context=2)]))
    assert np.array_equal(batch.x[0], night.values("features")[first : first + 9])
    assert batch.y[~batch.is_context].tolist() == night.stages[start : start + 5].tolist()
    assert (batch.y[batch.is_context] == -1).all()
