"""`SignalGCN` and `STGCN`, built, trained, saved and exported with plain torch."""

import numpy as np
import onnxruntime
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.func import functional_call
from torch_geometric.data import Batch
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.loader import DataLoader

from stgraph_kd import InputError, export_model
from stgraph_kd.data import (
    CorruptChannels,
    NearestChannels,
    PickChannels,
    SleepGraph,
    epochs_to_graphs,
)
from stgraph_kd.distill import Distiller, channel_weights
from stgraph_kd.models import STGCN, SignalGCN, TensorInput
from tests.trials import NAMES, as_epochs, noise

close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def fit(model, graphs, passes, transform=lambda batch: batch, batch_size=32):
    optimiser = torch.optim.AdamW(model.parameters(), 0.02)
    for _ in range(passes):
        for batch in map(transform, DataLoader(graphs, batch_size, shuffle=True)):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(batch).logits, batch.y).backward()
            optimiser.step()
    return model.eval()


def accuracy(model, graphs):
    batch = Batch.from_data_list(graphs)
    return (model(batch).logits.argmax(1) == batch.y).float().mean()


def coupled_trials(lags, trials=400):
    """Each channel has alpha of one power and a wandering phase. C4's lags C3's by the class's lag,
    or is unrelated to it where that is None."""
    rng = np.random.default_rng(0)
    y = np.arange(trials) % 2
    phases = rng.uniform(0, 2 * np.pi, (trials, 6, 1)) + rng.normal(
        0, 0.1, (trials, 6, 200)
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


def trials():
    return epochs_to_graphs(noise(NAMES), features="signals", neighbours=3)


def test_a_trials_logits_depend_on_no_order_unit_offset_or_batch_mate():
    model, graphs = fit(SignalGCN(2, 100), trials(), 2), trials()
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
        SignalGCN(2, 100)(trials()[0].update(change))


def test_gnn_explainer_masks_signal_gcns_edges():
    model, graph = TensorInput(fit(SignalGCN(2, 100), trials(), 2)), trials()[0]
    config = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(3), "model", config, "object", "object")
    explanation = explainer(graph.x, graph.edge_index, pos=graph.pos)
    assert explanation.edge_mask.std() > 0 and explanation.node_mask.isfinite().all()
    kept = explainer.get_masked_prediction(
        graph.x, graph.edge_index, edge_mask=torch.ones(graph.num_edges), pos=graph.pos
    )
    close(kept, model(graph.x, graph.edge_index, pos=graph.pos), atol=1e-4, rtol=1e-4)


def sequence(epochs, channels=NAMES):
    """The stage shows at the back of the head, and the front says something else."""
    y = torch.randint(3, (epochs,))
    x = torch.randn(epochs, len(channels), 3)
    for node, name in enumerate(channels):
        x[:, node] += 3 * torch.eye(3)[y if name[0] == "O" else torch.randint(3, (epochs,))]
    return SleepGraph.from_epochs(x, channels, y)


def test_stgcn_learns_from_sequences_of_any_montage_and_length():
    montages = NAMES, ["O2", "F3"], ["F4", "C3", "O1"]
    graphs = [sequence(10 + number % 7, montages[number % 3]) for number in range(90)]
    model = fit(STGCN(-1, 16, 3), graphs[:72], 15, batch_size=8)
    assert accuracy(model, graphs[72:]) > 0.85
    batch = Batch.from_data_list(graphs[:3])
    alone = torch.cat([model(graph).logits for graph in graphs[:3]])
    close(model(batch).logits, alone, atol=1e-4, rtol=1e-4)
    terms = Distiller()(model(batch), STGCN(3, 4, 3)(batch), batch.y, edge_index=batch.edge_index)
    assert terms["spatial"] > 0


def test_a_causal_stgcn_sees_no_later_epoch_and_no_dead_channel():
    model, graph = STGCN(3, 8, 3, causal=True).eval(), sequence(12)
    graph.present[::6] = False
    expected = model(graph).logits
    graph.x[::6] = torch.nan
    graph.x[6 * 8 :] += 1
    close(model(graph).logits[:8], expected[:8])
    assert not model(graph).logits[8].allclose(expected[8])


def with_edge_values(graph):
    return graph.update({"edge_attr": torch.rand(graph.num_edges, 2)})


MODELS = {
    "SignalGCN": (lambda: SignalGCN(2, 100), lambda: trials()[0]),
    "STGCN": (lambda: STGCN(3, 8, 3), lambda: NearestChannels(2)(sequence(9))),
    "causal": (lambda: STGCN(3, 8, 3, causal=True), lambda: sequence(9)),
    "blocks": (
        lambda: STGCN(-1, 8, 3, edge_dim=-1, num_blocks=2),
        lambda: with_edge_values(sequence(9)),
    ),
}
each_model = pytest.mark.parametrize(("build", "make_graph"), MODELS.values(), ids=MODELS)


@each_model
def test_weights_are_saved_swapped_and_drawn_anew(build, make_graph, tmp_path):
    graph, first, second = make_graph(), build().eval(), build().eval()
    expected = first(graph).logits
    second(graph)
    torch.save(first.state_dict(), tmp_path / "weights.pt")
    weights = torch.load(tmp_path / "weights.pt")
    close(functional_call(second, weights, (graph,)).logits, expected)
    second.load_state_dict(weights, assign=True)
    close(second(graph).logits, expected)
    first.reset_parameters()
    matrices = {name: each for name, each in first.named_parameters() if each.dim() == 2}
    assert not any(each.equal(weights[name]) for name, each in matrices.items())


@each_model
def test_the_onnx_file_gives_the_models_logits(build, make_graph, tmp_path):
    graph, model = make_graph(), build().eval()
    model(graph)
    session = onnxruntime.InferenceSession(export_model(model, graph, tmp_path / "model.onnx"))
    graph.x = graph.x + torch.randn_like(graph.x)
    inputs = {"x": graph.x.view(-1, 6, graph.x.size(1)).numpy()}
    if "edge_attr" in graph:
        inputs["edge_attr"] = graph.edge_attr.view(-1, 6, 6, 2).numpy()
    close(torch.from_numpy(session.run(None, inputs)[0]), model(graph).logits, atol=1e-3, rtol=1e-3)
