"""Thinned, wide and transformed graphs in a run."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch
from torch_geometric.transforms import AddRandomWalkPE, Compose, NormalizeFeatures
from torch_geometric.utils import dropout_edge

from stgraph_kd import InputError, InputWarning, train
from stgraph_kd.data import NearestChannels, SleepLoader
from stgraph_kd.models import load_network
from stgraph_kd.nn import ChebConv
from stgraph_kd.staging import Stager
from tests.helpers.nights import write_features
from tests.helpers.training import QUICK, same_weights

WIDE = [f"{row}{place}" for row in ("F", "FC", "C", "CP", "P") for place in "z123456"]


def assert_export_repeats_the_test(run, data, results):
    staged = Stager(run).stage(data / f"{results['split']['test'][0]}.npz")
    tested = np.load(run / "predictions.npz")["probabilities"]
    np.testing.assert_allclose(staged.probabilities, tested, atol=1e-4)


def test_training_takes_pyg_batches_and_a_thinned_graph_takes_the_edge_list_layers(
    features, tmp_path, monkeypatch
):
    batches, convolutions = [], []
    load, convolve = SleepLoader.__iter__, ChebConv.forward
    monkeypatch.setattr(
        SleepLoader, "__iter__", lambda self: (batches.append(b) or b for b in load(self))
    )
    monkeypatch.setattr(ChebConv, "forward", lambda *a: convolutions.append(1) or convolve(*a))
    train(features, tmp_path / "complete", **QUICK)
    assert batches and all(isinstance(batch, Batch) for batch in batches) and not convolutions
    results = train(features, tmp_path / "thin", neighbours=2, **QUICK)
    assert convolutions and results["neighbours"] == {"student": 2, "teacher": 2}
    assert_export_repeats_the_test(tmp_path / "thin", features, results)
    with pytest.raises(InputError, match="graph was"):
        train(features, tmp_path / "thin", **QUICK)


def test_a_wide_montage_is_thinned_unless_asked_and_the_run_says_so(tmp_path, capfd):
    data = write_features(tmp_path / "data", 3, 40, WIDE)
    results = train(data, tmp_path / "run", **QUICK)
    assert "thinned: a channel is joined to at most 8" in capfd.readouterr().err
    assert ((np.load(tmp_path / "run/graphs.npz")["student"] > 0).sum(-1) == 8).all()
    assert_export_repeats_the_test(tmp_path / "run", data, results)
    assert not train(data, tmp_path / "all", neighbours=34, **QUICK)["neighbours"]


def test_a_thinned_student_streams_and_takes_other_montages(features, tmp_path):
    train(features, tmp_path / "run", neighbours=2, causal=True, channel_dropout=0.5, **QUICK)
    stager, x = Stager(tmp_path / "run"), np.load(features / "s0.npz")["features"]
    stream = stager.stream()
    whole = stager.probabilities(x)
    np.testing.assert_allclose([stream.push(epoch)[1] for epoch in x], whole, atol=1e-5)
    names = stager.card.channels
    np.testing.assert_allclose(stager.probabilities(x[:, ::-1], names[::-1]), whole, atol=1e-5)
    assert np.allclose(stager.probabilities(x[:, :2], ["Cz", "C3-M2"]).sum(1), 1)


def test_one_neighbour_leaves_the_spatial_term_nothing_to_compare(features, tmp_path):
    with pytest.warns(InputWarning, match="spatial term is dropped"):
        assert train(features, tmp_path / "run", neighbours=1, **QUICK)["knobs"]["beta"] == 0


def test_a_transforms_fixed_edges_stay_with_the_student(features, tmp_path):
    train(features, tmp_path / "flag", neighbours=2, **QUICK)
    results = train(features, tmp_path / "run", transform=NearestChannels(2), **QUICK)
    assert same_weights(tmp_path / "flag", tmp_path / "run")
    assert_export_repeats_the_test(tmp_path / "run", features, results)
    with pytest.raises(InputError, match=r"NearestChannels\(2\) cannot be imported"):
        train(None, tmp_path / "again", config=tmp_path / "run/config.toml")


def drop_edges(graph):
    graph.edge_index = dropout_edge(graph.edge_index, 0.3)[0]
    return graph


def add_noise(graph):
    graph.x = graph.x + torch.randn_like(graph.x)
    return graph


@pytest.mark.parametrize("transform", [drop_edges, add_noise])
@pytest.mark.slow
def test_a_random_transform_augments_training_only_and_the_config_repeats_it(
    features, tmp_path, transform
):
    train(features, tmp_path / "plain", **QUICK)
    results = train(features, tmp_path / "run", transform=transform, **QUICK)
    train(None, tmp_path / "again", config=tmp_path / "run/config.toml", report=False)
    assert not same_weights(tmp_path / "plain", tmp_path / "run")
    assert same_weights(tmp_path / "again", tmp_path / "run")
    assert load_network(tmp_path / "run/student.safetensors").spec.neighbours is None
    assert_export_repeats_the_test(tmp_path / "run", features, results)


def test_a_random_transforms_fixed_part_is_not_overlooked(features, tmp_path):
    thinned = train(
        features, tmp_path / "run", transform=Compose([NearestChannels(2), drop_edges]), **QUICK
    )
    assert thinned["neighbours"] == {"student": 2, "teacher": 2}
    with pytest.raises(InputError, match="fixed way"):
        train(features, tmp_path / "b", transform=Compose([add_noise, shift]))
    with pytest.raises(InputError, match="`teacher` was trained on"):
        train(features, tmp_path / "c", teacher=tmp_path / "run", transform=NearestChannels(1))


def shift(graph):
    graph.x = graph.x + 10
    return graph


def by_signal(graph):
    source, target = graph.edge_index
    graph.edge_index = graph.edge_index[:, graph.x[source, 0] >= graph.x[target, 0]]
    return graph


def across_epochs(graph):
    graph.edge_index = torch.cat([graph.edge_index, graph.temporal_edge_index], 1)
    return graph


@pytest.mark.parametrize(
    ("transform", "reason"),
    [
        (NormalizeFeatures(), "changes x in a fixed way"),
        (AddRandomWalkPE(2), "changes random_walk_pe"),
        (by_signal, "depend on the epoch"),
        (across_epochs, "within one epoch"),
        (lambda graph: None, "must return"),
    ],
)
def test_a_transform_that_staging_could_not_repeat_is_refused(
    features, tmp_path, transform, reason
):
    with pytest.raises(InputError, match=reason):
        train(features, tmp_path / "run", transform=transform)
    assert not (tmp_path / "run").exists()
