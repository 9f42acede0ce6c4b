"""A user's own trials and PyG models."""

import mne
import numpy as np
import optuna
import pytest
import torch
from sklearn.metrics import f1_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GraphSAGE, global_mean_pool

from stgraph_kd import InputError, InputWarning, tune_models
from stgraph_kd.data import epochs_to_graphs
from stgraph_kd.distill import METHODS, Distiller, GraphClassifier, run_model

NAMES = ["F3", "F4", "C3", "C4", "O1", "O2"]


@pytest.fixture
def epochs():
    """Closing the eyes, code 7, brings alpha to the back of the head."""
    rng = np.random.default_rng(0)
    codes = rng.choice([3, 7], 120)
    volts = rng.normal(0, 1e-5, (120, 8, 200))
    volts[codes == 7, 4:6] += 2e-5 * np.sin(2 * np.pi * 10 * np.arange(200) / 100)
    info = mne.create_info([*NAMES, "Pz", "STI"], 100, ["eeg"] * 7 + ["stim"])
    info["bads"] = ["Pz"]
    events = np.column_stack([200 * np.arange(120), np.zeros(120, int), codes])
    return mne.EpochsArray(volts, info, events, event_id={"closed": 7, "open": 3}, verbose="error")


@pytest.fixture
def graphs(epochs):
    return epochs_to_graphs(epochs, neighbours=3)


def models():
    torch.manual_seed(0)
    return [GraphClassifier(GraphSAGE(-1, width, 2), 2) for width in (16, 4)]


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


def test_a_study_returns_the_student_that_it_scored_and_shows_its_graphs(graphs, tmp_path):
    teacher, student = models()
    tuned = tune_models(teacher, student, graphs[:80], graphs[80:], tmp_path, trials=4, passes=25)
    batch = Batch.from_data_list(graphs[80:])
    predicted = run_model(tuned.student, batch).logits.argmax(1)
    assert f1_score(batch.y, predicted, average="macro") == pytest.approx(tuned.scores["student"])
    assert tuned.scores["student"] > 0.9 and set(tuned.scores) == {"teacher", "alone", "student"}
    assert Distiller(**tuned.weights).method.beta == tuned.weights["beta"]
    assert isinstance(next(student.parameters()), nn.UninitializedParameter)
    stored = optuna.load_study(study_name="tune", storage=f"sqlite:///{tmp_path}/study.db")
    assert stored.trials[0].params["beta"] == 5 and len(stored.trials) == 4
    tags = EventAccumulator(str(tmp_path / "tensorboard/trial-00")).Reload().Tags()
    assert "channel graph" in tags["images"] and "3. loss/spatial" in tags["scalars"]


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("method", METHODS)
def test_every_method_runs_on_graphs_of_different_sizes_and_one_seed_repeats(tmp_path, method):
    def graph(nodes):
        edges = torch.ones(nodes, nodes).nonzero().T
        return Data(torch.randn(nodes, 3) + nodes % 3, edges, y=torch.tensor([nodes % 3]))

    graphs = [graph(3 + number % 4) for number in range(41)]
    pair = GraphSAGE(3, 8, 2, 3, dropout=0.2), GraphSAGE(3, 4, 2, 3)
    options = {"method": method, "trials": 2, "passes": 2, "batch_size": 8}
    first, second = (
        tune_models(*pair, graphs[:33], graphs[33:], tmp_path / name, **options) for name in "ab"
    )
    assert {trial.state.name for trial in first.study.trials} == {"COMPLETE"}
    torch.testing.assert_close(first.student.state_dict(), second.student.state_dict())


class OnlyLogits(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(9, 2)

    def forward(self, data):
        return self.head(global_mean_pool(data.x, data.batch))


def test_a_model_without_nodes_loses_the_spatial_term_and_a_trained_teacher_is_kept(
    graphs, tmp_path
):
    teacher = OnlyLogits()
    with pytest.warns(InputWarning, match="spatial term is dropped"):
        tuned = tune_models(
            teacher,
            OnlyLogits(),
            graphs[:80],
            graphs[80:],
            tmp_path,
            trials=1,
            passes=1,
            pretrained=True,
        )
    assert tuned.weights["beta"] == 0 and tuned.teacher.head.weight.equal(teacher.head.weight)


def test_a_person_on_both_sides_and_a_used_folder_are_refused(graphs, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        tune_models(*models(), graphs[:80], graphs[80:], tmp_path)
    for number, graph in enumerate(graphs):
        graph.subject = f"s{number // 30}"
    with pytest.raises(InputError, match="s2 are in train and in validation"):
        tune_models(*models(), graphs[:80], graphs[80:], tmp_path / "run")
