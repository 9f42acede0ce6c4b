import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn import GCN, GraphSAGE

from stgraph_kd import Adapter, InputError, InputWarning, train
from stgraph_kd.distill import GraphClassifier, Output
from stgraph_kd.nn import ChannelPooling, SpatioTemporalBlock
from stgraph_kd.staging import Stager
from tests.helpers.training import ONE_PASS


class ByEpoch(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.filters = nn.Conv2d(1, width, (1, 50), (1, 50))
        self.head = nn.Linear(width, 5)

    def forward(self, x):
        return self.head(self.filters(x.unsqueeze(1)).abs().mean((2, 3)))


def continuous():
    return nn.Sequential(
        nn.Conv1d(4, 6, 50, 50), nn.ReLU(), nn.AvgPool1d(60), nn.Conv1d(6, 5, 3, padding=1)
    )


@pytest.mark.slow
def test_a_module_teaches_its_channel_graph_and_is_left_unchanged(cohort, tmp_path):
    module = ByEpoch()
    before = module.head.weight.clone()
    adapter = Adapter(module, channel_layers=("filters",), channel_axis=2)
    results = train(
        cohort, tmp_path / "run", teacher_adapter=adapter, passes=1, beta=1, report=False
    )
    assert (
        results["teacher"]["parameters"] == 229
        and results["teacher"]["graph"]
        and not results["dropped_terms"]
    )
    assert torch.equal(module.head.weight, before)


@pytest.mark.slow
def test_a_config_file_names_a_student_that_mixes_its_channels(cohort, tmp_path):
    (tmp_path / "own.toml").write_text(
        'beta = 1\n[student_adapter]\nmodel = "tests.models.test_adapter:continuous"\n'
        'takes = "continuous"\n'
        'stage_axis = 1\nepoch_layer = "2"\nfeature_axis = 1\n'
    )
    with pytest.warns(InputWarning, match="student has no features for each channel"):
        results = train(
            cohort,
            tmp_path / "run",
            config=tmp_path / "own.toml",
            passes=1,
            teacher_width=4,
            report=False,
        )
    assert "spatial" in results["dropped_terms"]
    assert len(Stager(tmp_path / "run").stage(cohort / "sim0-001.edf").stages) == 120


@pytest.mark.parametrize(
    ("adapter", "reason"),
    [
        (Adapter(ByEpoch, epoch_layer="nothing"), "no layer nothing. It has filters, head"),
        (Adapter(ByEpoch, channel_layers=("filters",), channel_axis=3), "without 4 channels"),
        (Adapter(continuous, takes="continuous"), "without 5 stages"),
        ({"model": "no.such:model"}, "cannot be built"),
        ({"modle": "x"}, "malformed"),
    ],
)
def test_a_wrong_adapter_is_refused_before_training(cohort, tmp_path, adapter, reason):
    with pytest.raises(InputError, match=reason):
        train(cohort, tmp_path / "run", teacher_adapter=adapter)
    assert not (tmp_path / "run").exists()


class GraphStager(nn.Module):
    """It takes the whole batch, and has a graph of its own."""

    def __init__(self, features=9, width=6):
        super().__init__()
        self.block = SpatioTemporalBlock(features, width)
        self.pooling = ChannelPooling(width)
        self.head = nn.Linear(width, 5)

    def forward(self, batch):
        nodes = self.block(batch.x, batch.edge_index, batch.temporal_edge_index, batch.present)
        epochs = self.pooling(nodes, batch.epoch_index, batch.y.size(0))
        scores = self.block.adjacency.scores(batch.x, batch.edge_index)
        return Output(self.head(epochs), epochs, nodes, scores)


@pytest.mark.parametrize("role", ["teacher", "student"])
@pytest.mark.parametrize("neighbours", [None, 2])
@pytest.mark.parametrize(
    "model",
    [GraphStager(), GraphSAGE(-1, 8, 2, 5), GraphClassifier(GCN(9, 8, 2), 5)],
    ids=["own", "stock", "classifier"],
)
@pytest.mark.slow
def test_a_pyg_model_is_a_teacher_or_an_exported_student(cohort, tmp_path, role, neighbours, model):
    adapter = Adapter(model, takes="graphs", preprocessing="entropy")
    options = {f"{role}_adapter": adapter, "neighbours": neighbours, "teacher_width": 4}
    if role == "teacher":
        del options["teacher_width"]
    results = train(cohort, tmp_path, passes=2, beta=1, report=False, **options)
    assert not results["dropped_terms"] and results[role]["graph"]
    night = cohort / f"{results['split']['test'][0]}.edf"
    np.testing.assert_allclose(
        Stager(tmp_path).stage(night).probabilities,
        np.load(tmp_path / "predictions.npz")["probabilities"],
        atol=1e-3,
    )


def test_a_bare_pyg_model_is_known_by_its_layers_and_learns(features, tmp_path):
    model = GraphSAGE(-1, 16, 2, 5)
    results = train(
        features,
        tmp_path / "run",
        teacher_adapter=model,
        passes=30,
        learning_rate=0.02,
        report=False,
    )
    assert results["teacher"]["accuracy"] > 0.9


class Linear(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(5, 5)

    def forward(self, x):
        return self.layer(x.mean(1))


def knowing(sign):
    model = Linear()
    model.layer.load_state_dict({"weight": sign * torch.eye(5), "bias": torch.zeros(5)})
    return Adapter(model, pretrained=True, scale=1)


@pytest.mark.filterwarnings("ignore:The spatial term is dropped")
def test_a_pretrained_modules_config_repeats_it_and_other_weights_are_other_work(
    features, tmp_path
):
    first = train(features, tmp_path / "run", teacher_adapter=knowing(1), **ONE_PASS)
    again = train(None, tmp_path / "again", config=tmp_path / "run/config.toml", report=False)
    assert again["teacher"]["macro_f1"] == first["teacher"]["macro_f1"] > 0.95
    with pytest.raises(InputError, match="holds other work: the pretrained teacher"):
        train(features, tmp_path / "run", teacher_adapter=knowing(-1), **ONE_PASS)


@pytest.mark.filterwarnings("ignore:The spatial term is dropped")
def test_a_pretrained_model_with_random_weights_is_refused(features, tmp_path):
    with pytest.raises(InputError, match="built with random weights"):
        train(features, tmp_path / "run", teacher_adapter=Adapter(Linear, pretrained=True))
