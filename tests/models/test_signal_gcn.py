import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.data import Batch
from torch_geometric.explain import Explainer, GNNExplainer

from stgraph_kd import InputError
from stgraph_kd.data import CorruptChannels, PickChannels, epochs_to_graphs
from stgraph_kd.distill import channel_weights
from stgraph_kd.models import SignalGCN, TensorInput
from tests.helpers.epochs import NAMES, as_epochs
from tests.helpers.graph_models import accuracy, fit, trial_graphs

close = torch.testing.assert_close


def coupled_trials(lags, trial_graphs=400):
    """Each channel has alpha of one power and a wandering phase. C4's lags C3's by the class's lag,
    or is unrelated to it where that is None."""
    rng = np.random.default_rng(0)
    y = np.arange(trial_graphs) % 2
    phases = rng.uniform(0, 2 * np.pi, (trial_graphs, 6, 1)) + rng.normal(
        0, 0.1, (trial_graphs, 6, 200)
    ).cumsum(-1)
    for label, lag in enumerate(lags):
        if lag is not None:
            phases[y == label, 3] = phases[y == label, 2] + lag
    alpha = np.sin(2 * np.pi * 10 * np.arange(200) / 100 + phases)
    volts = 1e-5 * (alpha + rng.normal(0, 0.5, alpha.shape))
    return epochs_to_graphs(as_epochs(volts, NAMES), y, features="signals", neighbours=3)


@pytest.mark.parametrize(
    ("lags", "least"),
    [((0, np.pi), 0.97), ((np.pi / 2, -np.pi / 2), 0.97), ((np.pi / 2, None), 0.8)],
)
def test_classes_that_differ_only_in_phase_coupling_are_told_apart(lags, least):
    graphs = coupled_trials(lags)
    power = torch.stack([graph.x.var(1) for graph in graphs])
    close(power[::2].mean(0), power[1::2].mean(0), rtol=0.03, atol=0)
    assert accuracy(fit(SignalGCN(2, 100, 8), graphs[:300], 15), graphs[300:]) > least


def test_a_spoilt_channel_is_ignored_and_the_graph_shows_it():
    graphs = coupled_trials((0, np.pi))
    model = fit(SignalGCN(2, 100, 8), graphs[:300], 10, CorruptChannels())
    spoilt = torch.tensor([0, 1, 4, 5]).repeat(25)
    for graph, channel in zip(graphs[300:], spoilt, strict=True):
        graph.x[channel] += 40 * torch.randn(200).cumsum(0)
    batch = Batch.from_data_list(graphs[300:])
    weights = channel_weights(model(batch), edge_index=batch.edge_index, batch=batch.batch)
    assert accuracy(model, graphs[300:]) > 0.95
    assert roc_auc_score((torch.arange(6) != spoilt[:, None]).flatten(), weights.flatten()) > 0.95


def test_a_trials_logits_depend_on_no_order_unit_offset_or_batch_mate():
    model, graphs = fit(SignalGCN(2, 100), trial_graphs(), 2), trial_graphs()
    expected = model(graphs[0]).logits
    shuffled = graphs[0].subgraph(torch.tensor([3, 0, 5, 1, 2, 4]))
    in_volts = graphs[0].clone().update({"x": 1e-6 * (graphs[0].x + 500 * torch.randn(6, 1))})
    others = [PickChannels(NAMES[:count])(graphs[1]) for count in (1, 4)]
    dead = graphs[1].clone().update({"x": torch.zeros(6, 200)})
    logits = model(Batch.from_data_list([*others, dead, graphs[0], in_volts])).logits
    assert logits.isfinite().all()
    close(logits[3:], expected.expand(2, -1), atol=1e-3, rtol=1e-3)
    close(model(shuffled).logits, expected, atol=1e-3, rtol=1e-3)


def test_no_weight_depends_on_the_rate_and_the_sizes_are_the_documented_ones():
    SignalGCN(2, 500).load_state_dict(SignalGCN(2, 80).state_dict())
    for width in (12, 6):
        size = sum(each.numel() for each in SignalGCN(2, 80, width).parameters())
        assert f"{size:,}" in SignalGCN.__doc__


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"sfreq": 250.0}, "sampled at 250 Hz"),
        ({"pos": torch.zeros(6, 3)}, "positions"),
        ({"x": torch.ones(6, 9)}, 'features="signals"'),
        ({"x": torch.ones(6, 30)}, "trials of 71 samples"),
    ],
)
def test_graphs_that_signal_gcn_cannot_read_are_refused(change, reason):
    with pytest.raises(InputError, match=reason):
        SignalGCN(2, 100)(trial_graphs()[0].update(change))


def test_gnn_explainer_masks_signal_gcns_edges():
    model, graph = TensorInput(fit(SignalGCN(2, 100), trial_graphs(), 2)), trial_graphs()[0]
    config = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(3), "model", config, "object", "object")
    explanation = explainer(graph.x, graph.edge_index, pos=graph.pos)
    assert explanation.edge_mask.std() > 0 and explanation.node_mask.isfinite().all()
    kept = explainer.get_masked_prediction(
        graph.x, graph.edge_index, edge_mask=torch.ones(graph.num_edges), pos=graph.pos
    )
    close(kept, model(graph.x, graph.edge_index, pos=graph.pos), atol=1e-4, rtol=1e-4)
