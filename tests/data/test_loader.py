import pytest
import torch
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

from stgraph_kd.data import NearestChannels, SleepDataset, SleepLoader
from tests.helpers.datasets import assert_same_graphs


@pytest.mark.parametrize("transform", [None, NearestChannels(2)])
def test_our_loader_yields_the_batches_of_pygs(cohort, transform):
    dataset = SleepDataset(cohort, 50, transform=transform)
    assert len(dataset) == 18 and len(SleepLoader(dataset, 4)) == 5
    for ours, theirs in zip(SleepLoader(dataset, 4), DataLoader(dataset, 4), strict=True):
        assert isinstance(ours, Batch)
        assert_same_graphs(ours, theirs)
        assert_same_graphs(ours[1], theirs[1])


def test_a_dataset_splits_by_subject_and_a_shuffled_loader_loses_nothing(features):
    parts = SleepDataset(features, 30).split(seed=3)
    people = [set(part.subjects) for part in parts]
    assert list(map(len, people)) == [4, 1, 1] and len(set.union(*people)) == 6
    ordered, shuffled = (
        torch.cat([batch.x for batch in SleepLoader(parts[0], 3, shuffle)])
        for shuffle in (False, True)
    )
    assert not ordered.equal(shuffled) and ordered.sort(0)[0].equal(shuffled.sort(0)[0])


def test_a_change_to_a_batch_reaches_no_other(cohort):
    def first_batch():
        return next(iter(SleepLoader(SleepDataset(cohort, 8), 2)))

    batch = first_batch()
    before = batch.clone()
    batch.pos *= 2
    batch.edge_index += 1
    assert first_batch().pos.equal(before.pos) and first_batch().edge_index.equal(before.edge_index)
