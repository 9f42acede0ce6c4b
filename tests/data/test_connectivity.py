import numpy as np
import pytest
import torch
from mne_connectivity import spectral_connectivity_time
from torch_geometric.data import Batch

from stgraph_kd import InputError
from stgraph_kd.data import Connectivity, epochs_to_graphs
from tests.helpers.epochs import NAMES, as_epochs

close = torch.testing.assert_close


@pytest.mark.parametrize("method", ["corr", "coh", "plv", "wpli"])
def test_connectivity_equals_mne_connectivitys(method):
    signals = np.random.default_rng(0).normal(size=(2, 4, 240))
    signals[:, 1] += np.roll(signals[:, 0], 2, -1)
    graphs = epochs_to_graphs(as_epochs(1e-5 * signals, NAMES[:4], sfreq=80), features="signals")
    batch = Connectivity(method, 80, [(8, 13), (14, 15)])(Batch.from_data_list(graphs))
    pairs = graphs[0].edge_index.numpy()
    others = pairs[0] != pairs[1]
    theirs = spectral_connectivity_time(
        signals,
        np.arange(8, 16),
        {"corr": "cohy"}.get(method, method),
        indices=tuple(pairs[:, others]),
        sfreq=80,
        verbose="error",
    ).get_data()
    expected = np.stack([band.real.mean(-1) for band in np.split(theirs, [6], -1)], -1)
    found = np.stack([graph.edge_attr for graph in batch.to_data_list()])
    np.testing.assert_allclose(found[:, others], expected, atol=1e-4)


def test_connectivity_without_bands_with_a_flat_channel_and_with_mistakes(epochs):
    graph = epochs_to_graphs(epochs, features="signals")[0]
    close(Connectivity("corr", 100)(graph).edge_attr.view(6, 6), graph.x.corrcoef())
    graph.x[2] = 5
    for method in ("coh", "plv", "wpli"):
        values = Connectivity(method, 100)(graph).edge_attr.view(6, 6, 6)
        assert values.isfinite().all() and not values[2].any() and values[0, 1].all()
    with pytest.raises(InputError, match="sampled at 100 Hz"):
        Connectivity("plv", 80)(graph)
    with pytest.raises(InputError, match="up to 50 Hz"):
        Connectivity("plv", 100, [(40, 60)])
    with pytest.raises(InputError, match="signals"):
        Connectivity("plv", 100)(epochs_to_graphs(epochs)[0])
