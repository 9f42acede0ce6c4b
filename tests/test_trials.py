"""From `mne.Epochs` to graphs, and the transforms of those graphs."""

import mne
import numpy as np
import pandas as pd
import pytest
import torch
from mne_connectivity import spectral_connectivity_time
from torch_geometric.data import Batch

from stgraph_kd import InputError, InputWarning
from stgraph_kd.data import (
    Connectivity,
    CorruptChannels,
    NearestChannels,
    PickChannels,
    epochs_to_graphs,
)
from stgraph_kd.io import channel_positions
from tests.trials import NAMES, as_epochs, eyes_closed_or_open, noise

close = torch.testing.assert_close
SCALP = ["Fp1", "Fp2", "F7", "Fz", "F8", "T7", "C3", "Cz", "C4", "T8", "P7", "Pz", "P8", "O1", "O2"]


@pytest.fixture
def epochs():
    return eyes_closed_or_open()


@pytest.fixture
def graphs(epochs):
    return epochs_to_graphs(epochs, neighbours=3)


def test_trials_become_graphs_of_their_good_eeg_channels(epochs, graphs):
    closed = next(graph for graph in graphs if graph.y == 1)
    assert [int(graph.y) for graph in graphs] == (epochs.events[:, 2] == 7).tolist()
    assert closed.channels == NAMES and closed.x.shape == (6, 9) and closed.num_edges == 6 * 4
    # A sine of 20 µV has a power of 200 µV², beside a tenth of the noise's 100.
    assert 10 ** closed.x[4, 2].item() == pytest.approx(210, rel=0.3)
    signals = epochs_to_graphs(epochs, features="signals")[0]
    assert np.allclose(signals.x, 1e6 * epochs.get_data(NAMES)[0]) and signals.num_edges == 36


def test_a_montage_places_channels_that_their_names_do_not(epochs):
    epochs.set_montage("easycap-M1").rename_channels(lambda name: f"x{name[::-1]}")
    pos = epochs_to_graphs(epochs)[0].pos
    assert torch.cdist(pos, pos)[4].argsort().tolist()[:3] == [4, 5, 2]


def test_labels_stay_with_their_trials_when_some_are_rejected(epochs):
    raw = mne.io.RawArray(np.hstack(list(epochs.get_data())), epochs.info, verbose="error")
    raw._data[0, 250] = 1
    lazy = mne.Epochs(raw, epochs.events, tmin=0, tmax=1.99, baseline=None, reject={"eeg": 1e-3})
    labels = [int(graph.y) for graph in epochs_to_graphs(lazy)]
    assert labels == np.delete(epochs.events[:, 2] == 7, 1).tolist()


def test_a_change_in_place_reaches_no_other_graph(graphs):
    before = graphs[1].clone()
    graphs[0].pos *= 2
    graphs[0].edge_index += 1
    assert graphs[1].pos.equal(before.pos) and graphs[1].edge_index.equal(before.edge_index)


@pytest.mark.parametrize("montage", ["colin27_1020", "easycap-M1", "biosemi64"])
@pytest.mark.parametrize("unit", [1, 100, 1000])
@pytest.mark.parametrize("named", [True, False])
def test_an_electrode_has_one_place_whatever_the_montage_and_its_unit(montage, unit, named):
    epochs = noise(SCALP).set_montage(montage)
    for channel in epochs.info["chs"]:
        channel["loc"][:3] *= unit
    if not named:
        epochs.rename_channels(lambda name: f"EEG {SCALP.index(name):03d}")
    apart = (epochs_to_graphs(epochs)[0].pos - torch.tensor(channel_positions(SCALP))).norm(dim=1)
    assert apart.mean() < (0.12 if named else 0.25)


@pytest.mark.parametrize("with_montage", [True, False])
def test_a_numbered_cap_is_placed_as_that_cap(with_montage):
    epochs = noise([f"E{number}" for number in range(1, 130)])
    if with_montage:
        epochs.set_montage("GSN-HydroCel-128", on_missing="ignore")
    pos = epochs_to_graphs(epochs)[0].pos
    # EGI's own equivalents of C3, O2 and Cz.
    assert (
        pos[[35, 82, 128]] - torch.tensor(channel_positions(["C3", "O2", "Cz"]))
    ).abs().max() < 0.3


def test_an_implants_contacts_keep_their_depth_and_are_not_taken_for_the_scalp():
    epochs = noise(["F1", "F2", "F3", "F4"], types="seeg")
    for depth, channel in enumerate(epochs.info["chs"]):
        channel["loc"][:3] = [0.07 - 0.0095 * depth, 0, 0.04]
    pos = epochs_to_graphs(epochs)[0].pos
    close(pos.diff(dim=0).norm(dim=1), torch.full((3,), 0.1))


def test_other_signals_are_left_out_and_a_channel_without_a_place_is_named():
    with pytest.warns(InputWarning) as said:
        graph = epochs_to_graphs(noise([*NAMES, "CB1", "VEOG", "ECG", "COUNTER"]))[0]
    assert graph.channels == [*NAMES, "CB1"]
    assert "VEOG, ECG, COUNTER" in str(said[0].message) and "CB1" in str(said[1].message)


@pytest.mark.parametrize("factor", [1e6, 1e3, 1e-6])
def test_epochs_in_another_unit_give_the_same_microvolts(epochs, factor):
    expected = epochs_to_graphs(epochs)[0].x
    epochs._data *= factor
    with pytest.warns(InputWarning, match="unit"):
        close(epochs_to_graphs(epochs)[0].x, expected)


def test_classes_follow_the_names_of_events_whatever_their_codes():
    epochs = noise(NAMES, 3, codes=[9, 2, 5], event_id={"a/left": 9, "b/left": 5, "right": 2})
    graphs = epochs_to_graphs(epochs, classes=["rest", "left", "right"])
    assert [(int(g.y), g.class_name) for g in graphs] == [(1, "left"), (2, "right"), (1, "left")]
    assert [int(graph.y) for graph in epochs_to_graphs(epochs, y=-1)] == [-1] * 3
    with pytest.raises(InputError, match="'right' fits 0"):
        epochs_to_graphs(epochs, classes=["left"])


@pytest.mark.parametrize("heading", ["subject", "Participant ID", "subj"])
def test_people_come_from_the_metadata_under_any_usual_heading(heading):
    epochs = noise(NAMES, metadata=pd.DataFrame({heading: [1, 1, 2, 2], "age": 30}))
    assert [graph.subject for graph in epochs_to_graphs(epochs)] == ["1", "1", "2", "2"]
    assert epochs_to_graphs(epochs, subject=7)[0].subject == "7"
    epochs.metadata = pd.DataFrame({heading: [1, None, 2, 2]})
    with pytest.raises(InputError, match="empty for some trials"):
        epochs_to_graphs(epochs)


def test_what_holds_no_usable_trials_is_refused_with_its_cause(epochs):
    with pytest.raises(InputError, match="not ndarray"):
        epochs_to_graphs(epochs.get_data())
    with pytest.raises(InputError, match="all were dropped, for blink"):
        epochs_to_graphs(epochs.copy().drop(range(120), "blink", verbose="error"))
    epochs._data[3, 2, 5] = np.nan
    with pytest.raises(InputError, match="C3 hold NaN"):
        epochs_to_graphs(epochs)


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
