"""The study of a user's own PyG models."""

import optuna
import pytest
import torch
from sklearn.metrics import f1_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GraphSAGE, Sequential, global_mean_pool

from stgraph_kd import InputError, InputWarning, tune_models
from stgraph_kd.data import CorruptChannels, epochs_to_graphs
from stgraph_kd.distill import METHODS, Distiller, GraphClassifier, Output, run_model
from stgraph_kd.experiment.job_store import JobStore
from stgraph_kd.models import SignalGCN
from stgraph_kd.training.tensorboard_logger import TensorBoardLogger
from tests.helpers.epochs import eyes_closed_or_open
from tests.helpers.graph_models import with_fields


@pytest.fixture
def graphs():
    return epochs_to_graphs(eyes_closed_or_open(), neighbours=3)


@pytest.fixture
def no_pictures(monkeypatch):
    """Skip TensorBoard's pictures, which take longer than training. `tune_models` always draws."""
    for drawing in ("log_pictures", "log_graphs"):
        monkeypatch.setattr(TensorBoardLogger, drawing, lambda *_: None)


def models():
    torch.manual_seed(0)
    return [GraphClassifier(GraphSAGE(-1, width, 2), 2) for width in (16, 8)]


@pytest.mark.slow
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


@pytest.mark.usefixtures("no_pictures")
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
    with pytest.raises(InputError, match="already holds notes"):
        tune_models(*models(), graphs[:80], graphs[80:], tmp_path)
    for number, graph in enumerate(graphs):
        graph.subject = f"s{number // 30}"
    with pytest.raises(InputError, match="s2 are in train and in validation"):
        tune_models(*models(), graphs[:80], graphs[80:], tmp_path / "run")


def tune_briefly(folder, train, validation, pair=None, **options):
    options = {"trials": 1, "passes": 1} | options
    return tune_models(*(pair or models()), train, validation, folder / "study", **options)


@pytest.mark.slow
def test_a_teacher_of_all_channels_teaches_three_on_graphs_without_labels(tmp_path):
    epochs = eyes_closed_or_open(300)
    graphs = epochs_to_graphs(epochs, features="signals", neighbours=3)
    # The only labels are the teacher's to give, on a rule that it is known to have learned.
    torch.manual_seed(0)
    options = {"transform": CorruptChannels(), "passes": 8, "trials": 1}
    pair = SignalGCN(2, 100, 6), SignalGCN(2, 100, 4)
    teacher = tune_briefly(tmp_path / "a", graphs[:200], graphs[200:], pair, **options).teacher
    for graph in graphs[2:200]:
        graph.y = None
    channels = ["o1", "F3", "C3"]
    tuned = tune_briefly(
        tmp_path,
        graphs[:200],
        graphs[200:],
        (teacher, pair[1]),
        student_channels=channels,
        pretrained=True,
        **options,
    )
    own = epochs_to_graphs(epochs.pick(["O1", "F3", "C3"]), features="signals", neighbours=3)
    batch = Batch.from_data_list(own[200:])
    score = f1_score(batch.y, tuned.student(batch).logits.argmax(1), average="macro")
    assert score == pytest.approx(tuned.scores["student"])
    assert score > 0.9 > tuned.scores["alone"]
    tags = EventAccumulator(str(tmp_path / "study/tensorboard/final-trial-00")).Reload().Tags()
    assert "channel weights" in tags["images"]


class DenseScores(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.channels = channels
        self.head = nn.Linear(9 * channels, 2)

    def forward(self, data):
        nodes = data.x.view(-1, self.channels, 9)
        return Output(self.head(nodes.flatten(1)), nodes.mean(1), nodes, nodes @ nodes.mT)


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("kind", ["dense", "nodes"])
def test_a_teachers_graph_is_compared_on_the_students_channels(graphs, tmp_path, kind):
    """Both score an edge from its two nodes alone, so on the same channels they agree."""
    pair = DenseScores(6), DenseScores(3)
    if kind == "nodes":
        pair = [GraphClassifier(Sequential("x, edge_index", [(nn.Identity(), "x -> x")]), 2)] * 2
    options = {"student_channels": ["O2", "F3", "C4"], "pretrained": True, "batch_size": 80}
    tune_briefly(tmp_path, graphs[:80], graphs[80:], pair, **options)
    events = EventAccumulator(str(tmp_path / "study/tensorboard/trial-00")).Reload()
    assert events.Scalars("3. loss/spatial")[0].value < (1e-6 if kind == "dense" else 0.3)


@pytest.mark.usefixtures("no_pictures")
def test_a_transform_gets_single_graphs_of_its_own_and_only_in_training(graphs, tmp_path):
    seen = []

    def doubled(graph):
        seen.append(graph.num_nodes)
        graph.x *= 2
        return graph

    before = graphs[0].x.clone()
    tune_briefly(tmp_path, graphs[:33], graphs[80:], transform=doubled, device=torch.device("cpu"))
    # Three trainings, and before them one graph and one batch are tried.
    assert seen == [6] * (4 * 33 + 1) and graphs[0].x.equal(before)


@pytest.mark.parametrize(
    ("validation", "options", "reason"),
    [
        (
            lambda g: with_fields(g, x=torch.full((6, 9), torch.nan)),
            {},
            r"validation\[0\].x is not fin",
        ),
        (lambda g: with_fields(g, y=torch.tensor([2])), {}, "from 0"),
        (lambda g: with_fields(g, y=torch.tensor([0.5])), {}, "whole number"),
        (lambda g: with_fields(g, y=torch.tensor([0]), class_name="closed"), {}, "which event"),
        (lambda g: with_fields(g, subject="P-01"), {}, "p1 are in train and in validation"),
        (lambda g: [(graph, 0) for graph in g], {}, "is a tuple"),
        (list, {"student_channels": ["C3", "Cz"]}, "lacks Cz"),
        (list, {"transform": lambda g: g.update({"edge_attr": g.x[g.edge_index[0]]})}, "first"),
    ],
)
def test_a_mistake_is_named_before_any_training(graphs, tmp_path, validation, options, reason):
    with pytest.raises(InputError, match=reason):
        tune_briefly(
            tmp_path, with_fields(graphs[:80], subject="p1"), validation(graphs[80:]), **options
        )
    assert not list(tmp_path.rglob("events.*"))


@pytest.mark.usefixtures("no_pictures")
def test_a_call_that_failed_can_be_repeated_in_its_folder_and_a_finished_one_extended(
    graphs, tmp_path
):
    calls = iter(range(100))

    def fails_late(graph):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return graph

    with pytest.raises(KeyboardInterrupt):
        tune_briefly(tmp_path, graphs[:32], graphs[80:], transform=fails_late)
    assert len(tune_briefly(tmp_path, graphs[:32], graphs[80:]).study.trials) == 1
    assert len(tune_briefly(tmp_path, graphs[:32], graphs[80:], trials=2).study.trials) == 2
    with pytest.raises(InputError, match="holds other work: the graphs"):
        tune_briefly(tmp_path, graphs[1:33], graphs[80:])


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_an_interrupted_call_resumes_to_the_result_of_an_unbroken_one(
    graphs, tmp_path, monkeypatch, workers
):
    sets = graphs[:32], graphs[80:]
    unbroken = tune_briefly(tmp_path / "a", *sets, trials=6)
    saved, save = [], JobStore.save

    def stumble(store, job, result):
        save(store, job, result)
        saved.append(job.name)
        if len(saved) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(JobStore, "save", stumble)
    with pytest.raises(KeyboardInterrupt):
        tune_briefly(tmp_path / "b", *sets, trials=6)
    monkeypatch.setattr(JobStore, "save", lambda *a: saved.append(a[1].name) or save(*a))
    resumed = tune_briefly(tmp_path / "b", *sets, trials=6, workers=workers)
    assert len(saved) == len(set(saved))
    assert [t.value for t in resumed.study.trials] == [t.value for t in unbroken.study.trials]
    assert resumed.student.head.weight.equal(unbroken.student.head.weight)


@pytest.mark.usefixtures("no_pictures")
def test_logits_that_differ_as_on_another_device_resume_and_others_do_not(graphs, tmp_path):
    def tune_with_logits_times(factor):
        teacher, student = models()
        student.head.register_forward_hook(lambda module, inputs, logits: factor * logits)
        return tune_models(teacher, student, graphs[:32], graphs[80:], tmp_path, trials=1, passes=1)

    first = tune_with_logits_times(1)
    assert tune_with_logits_times(1 + 1e-5).scores == first.scores
    with pytest.raises(InputError, match="the student's logits"):
        tune_with_logits_times(2)


@pytest.mark.usefixtures("no_pictures")
def test_a_fixed_rate_is_the_baselines_too(graphs, tmp_path):
    sets = graphs[:32], graphs[80:]
    by_factor = tune_briefly(tmp_path / "a", *sets, learning_rate=0.01, rate=0.5)
    by_rate = tune_briefly(tmp_path / "b", *sets, learning_rate=0.005, rate=1.0)
    assert by_factor.alone.head.weight.equal(by_rate.alone.head.weight)
