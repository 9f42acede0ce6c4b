import mne
import numpy as np
import pandas as pd
import pytest
import torch

from stgraph_kd import InputError, InputWarning
from stgraph_kd.data import epochs_to_graphs
from stgraph_kd.io import channel_positions
from tests.helpers.epochs import NAMES, SCALP, noise

close = torch.testing.assert_close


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
    raw[0, 250] = 1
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
    epochs.apply_function(lambda x: factor * x, picks="all")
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
    epochs.get_data(copy=False)[3, 2, 5] = np.nan
    with pytest.raises(InputError, match="C3 hold NaN"):
        epochs_to_graphs(epochs)
