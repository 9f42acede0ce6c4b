import pytest
import torch
from torch_geometric.data import Batch

from stgraph_kd import InputError
from stgraph_kd.data import (
    Connectivity,
    NearestChannels,
    PickChannels,
    SleepGraph,
    epochs_to_graphs,
    to_dense,
)
from stgraph_kd.nn import DenseSpatioTemporalBlock, SpatioTemporalBlock
from tests.helpers.datasets import assert_same_graphs
from tests.helpers.epochs import SCALP, noise
from tests.helpers.nights import CHANNELS

close = torch.testing.assert_close


def test_channels_of_unknown_place_are_thinned_too():
    graph = SleepGraph.from_epochs(torch.zeros(1, 40, 1), [f"EEG {n:03d}" for n in range(40)])
    source, target = NearestChannels(4)(graph).edge_index
    assert source[target == 20].tolist() == [18, 19, 20, 21, 22] and len(source) == 40 * 5


def test_mixed_and_thinned_montages_batch_and_both_blocks_agree():
    torch.manual_seed(0)
    thinned = NearestChannels(1)(SleepGraph.from_epochs(torch.randn(5, 4, 3), CHANNELS))
    assert thinned.num_edges == 5 * 8
    batch = Batch.from_data_list(
        [thinned, SleepGraph.from_epochs(torch.randn(3, 2, 3), CHANNELS[:2])]
    )
    sparse, dense, sequences = (
        SpatioTemporalBlock(3, 6),
        DenseSpatioTemporalBlock(3, 6),
        to_dense(batch),
    )
    dense.load_state_dict(sparse.state_dict())
    torch.testing.assert_close(
        dense(sequences.x, sequences.mask, sequences.edge_mask)[sequences.mask],
        sparse(batch.x, batch.edge_index, batch.temporal_edge_index),
    )


def test_thinning_a_batch_thins_each_of_its_graphs():
    graphs = [SleepGraph.from_epochs(torch.randn(2, 4, 3), CHANNELS) for _ in range(3)]
    thin = NearestChannels(2)
    assert_same_graphs(
        thin(Batch.from_data_list(graphs)), Batch.from_data_list(list(map(thin, graphs)))
    )


@pytest.mark.parametrize("neighbours", [None, 2, 8])
def test_picked_channels_give_the_graph_of_epochs_with_only_those(neighbours):
    names, options = (
        ["O2", "Cz", "F7", "C3", "Fp1"],
        {"features": "signals", "neighbours": neighbours},
    )
    picked = PickChannels(["o2", "Cz..", "EEG F7", "C3", "FP1"])(
        epochs_to_graphs(noise(SCALP), **options)[0]
    )
    expected = epochs_to_graphs(noise(SCALP).pick(names), **options)[0]
    assert picked.channels == names
    assert all(picked[key].equal(expected[key]) for key in ("x", "pos", "edge_index", "y"))


def test_values_on_edges_follow_their_edges():
    measure = Connectivity("corr", 100)
    graph = epochs_to_graphs(noise(SCALP), features="signals")[0]
    for transform in (NearestChannels(2), PickChannels(["O2", "Cz", "F7"])):
        measured = measure(graph)
        measured.strength = measured.edge_attr[:, 0]
        close(transform(measured).edge_attr, measure(transform(graph)).edge_attr)
        close(transform(measured).strength, transform(measured).edge_attr[:, 0])
    with pytest.raises(InputError, match="no edge_attr"):
        PickChannels(["O2", "Fp1"])(measure(NearestChannels(2)(graph)))
