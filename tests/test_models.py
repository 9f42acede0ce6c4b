"""One contract for every model, with every method and with export."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pytest
import torch
from torch.distributions import Bernoulli, Normal, kl_divergence
from torch.nn import functional
from torch_geometric.data import Batch

from stgraph_kd.config import LossSettings, ModelSettings, TrainSettings
from stgraph_kd.data import NearestChannels, SleepGraph, to_dense
from stgraph_kd.data.builder import GraphBuilder
from stgraph_kd.data.graph import ChannelGraph
from stgraph_kd.data.windows import Window
from stgraph_kd.distill import METHODS
from stgraph_kd.experiment.jobs import Job
from stgraph_kd.experiment.networks import new_plan
from stgraph_kd.experiment.setup import set_up
from stgraph_kd.experiment.trainers import build_trainer
from stgraph_kd.exporting.model_card import make_card
from stgraph_kd.exporting.onnx_file import to_onnx
from stgraph_kd.losses import DIVERGENCES, spatial_loss, stage_loss, temporal_loss
from stgraph_kd.models import MODELS, load_network, save_network
from stgraph_kd.models.cnn import CnnEncoder, dropout
from stgraph_kd.staging import Stager
from stgraph_kd.training.hyperparameters import Hyperparameters
from stgraph_kd.training.prediction import predict
from stgraph_kd.training.teacher_cache import TRUNK, with_trunk
from tests.conftest import CHANNELS

close = torch.testing.assert_close
VARIANTS = [{"model": name} for name in MODELS] + [
    {"encoder": "cnn"},
    {"neighbours": 2},
    {"neighbours": 2, "model": "graphsleepnet"},
]
each_model = pytest.mark.parametrize(
    "variant", VARIANTS, ids=lambda v: "-".join(map(str, v.values()))
)


@cache
def experiment_of(cohort, **options):
    settings = TrainSettings(teacher_width=8, student_width=4, sequence=6, threads=1, **options)
    with set_up([cohort], cohort.parent / "unused", settings) as experiment:
        return experiment


def task_of(cohort, variant, method="mutual", **knobs):
    experiment = experiment_of(cohort, **variant)
    loss = LossSettings(method=method, paper=experiment.settings.paper)
    hyperparameters = Hyperparameters.from_settings(loss).replace(knobs)
    train = experiment.data.splits[0].train
    job = Job(name="job", train=train, validation=(), seed=0, hyperparameters=hyperparameters)
    return build_trainer(experiment, job).task


def terms_of(task, *windows):
    (batch,) = task.training.load([windows], np.random.default_rng(0))
    return task.terms(batch, 0.5)


def shortened(night):
    """A night of six epochs, all of which are usable."""
    present = np.ones_like(night.present[:6])
    return replace(night, stages=night.stages[10:16], present=present, kept=slice(10, 16))


def run(network, *windows):
    return network(network.builder.batch(windows))


def gradients(network):
    return torch.cat(
        [
            (torch.zeros_like(p) if p.grad is None else p.grad).flatten()
            for p in network.parameters()
        ]
    )


@each_model
@pytest.mark.parametrize("method", METHODS)
def test_every_term_teaches_the_student_and_only_a_learning_teacher_moves(cohort, variant, method):
    knobs = {"joint": 1.0, "beta": 1.0} if method == "mutual" else {}
    task = task_of(cohort, variant, method, **knobs)
    nights = task.training.labelled
    terms = terms_of(task, Window(nights[0], 10, 16), Window(nights[1], 60, 64))
    taught = [name for name in terms if not name.startswith("teacher_") and name != "penalty"]
    assert set(taught) == set(task.distiller.weights)
    for name in taught:
        found = torch.autograd.grad(
            terms[name], list(task.student.parameters()), retain_graph=True, allow_unused=True
        )
        assert terms[name] > 0 and sum(g.abs().sum() for g in found if g is not None) > 0, name
    sum(terms.values()).backward()
    assert gradients(task.student).isfinite().all()
    if task.teacher:
        assert gradients(task.teacher).any() == (method in ("mutual", "dml"))


@pytest.mark.parametrize("feedback", [1.0, 0.25, 0.0])
def test_one_backward_pass_gives_each_network_the_gradient_of_its_own_loss(cohort, feedback):
    task = task_of(cohort, {"paper": True}, feedback=feedback)
    window = Window.whole(shortened(task.training.labelled[0]))
    sum(terms_of(task, window).values()).backward()
    stages = torch.tensor(window.night.stages[None])
    for network, beta in ((task.student, 5), (task.teacher, 5 * feedback)):
        joint = gradients(network)
        network.zero_grad()
        with torch.set_grad_enabled(network is task.teacher):
            t = run(task.teacher, window)
        with torch.set_grad_enabled(network is task.student):
            s = run(task.student, window)
        own = stage_loss((s if network is task.student else t).logits, stages)
        spatial = spatial_loss(t.scores, s.scores, standardize=False)
        (own + beta * spatial + temporal_loss(t.epochs, s.epochs)).backward()
        close(joint, gradients(network), atol=1e-5, rtol=1e-4)


@each_model
@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_an_unscored_one_epoch_night_with_dead_channels_stays_finite(cohort, variant, divergence):
    task = task_of(cohort, variant, divergence=divergence, beta=1.0, gamma=1.0)
    night = task.training.labelled[0]
    night = replace(
        night, stages=np.full(len(night), -1), present=night.present & (np.arange(4) > 0)
    )
    task.student.train()
    sum(terms_of(task, Window(night, 0, 1)).values()).backward()
    assert gradients(task.student).isfinite().all() and gradients(task.teacher).isfinite().all()


@each_model
def test_padding_and_batch_mates_change_no_logit(cohort, variant):
    task = task_of(cohort, variant)
    short, long = Window(task.training.labelled[0], 5, 9), Window(task.training.labelled[1], 0, 15)
    together = run(task.student, short, long).logits
    close(together[:1, :4], run(task.student, short).logits, atol=1e-5, rtol=1e-4)


@each_model
def test_saved_and_exported_networks_stage_a_recording_as_torch_does(cohort, tmp_path, variant):
    task = task_of(cohort, variant)
    save_network(task.student, tmp_path / "weights")
    network, night = load_network(tmp_path / "weights"), task.training.labelled[0]
    card = make_card(network, {}, [night.channel_statistics], any_montage=False)
    (tmp_path / "model.onnx").write_bytes(content := to_onnx(network, card))
    onnx.checker.check_model(content)
    assert b".py" not in content and b"site-packages" not in content
    staged = Stager(tmp_path / "model.onnx").stage(night.source.recording)
    np.testing.assert_allclose(staged.probabilities, predict(task.student, night), atol=1e-4)


@pytest.mark.parametrize("model", ["graphsleepnet", "bstt", "tinysleepnet", "cnn-rnn"])
def test_training_gives_an_epoch_the_context_that_staging_gives_it(cohort, model):
    task = task_of(cohort, {"model": model, "paper": True})
    night = task.training.labelled[0]
    window = Window(night, 12, 18, task.training.context)
    trained_on = run(task.student, window).logits[0].softmax(-1)
    labelled = to_dense(task.student.builder.graph(window)).y[0] >= 0
    np.testing.assert_allclose(
        trained_on[labelled].detach(), predict(task.student, night)[12:18], atol=1e-5
    )


def test_context_epochs_count_in_no_term(cohort):
    task = task_of(cohort, {"model": "graphsleepnet", "paper": True})
    window = Window(task.training.labelled[0], 12, 18, 2)
    t, s = run(task.teacher, window), run(task.student, window)
    terms = terms_of(task, window)
    close(terms["temporal"], temporal_loss(t.epochs[:, 2:-2], s.epochs[:, 2:-2]))
    close(
        terms["spatial"], 5 * spatial_loss(t.scores[:, 2:-2], s.scores[:, 2:-2], standardize=False)
    )


def test_stgcn_ignores_channel_order_and_heeds_its_edges(cohort):
    task = task_of(cohort, {})
    network, x = task.student, torch.tensor(task.training.labelled[0].values("spectrogram")[:9])
    graph, order = SleepGraph.from_epochs(x, CHANNELS), [2, 0, 3, 1]
    shuffled = SleepGraph.from_epochs(x[:, order], [CHANNELS[i] for i in order])
    smaller = SleepGraph.from_epochs(x[:4, :2], ["Cz-M1", "E2-M1"])
    logits = network(Batch.from_data_list([graph, shuffled, smaller])).logits
    close(logits[0], logits[1], atol=1e-5, rtol=1e-4)
    close(logits[2, :4], network(smaller).logits[0], atol=1e-5, rtol=1e-4)
    assert (network(NearestChannels(1)(graph)).logits[0] - logits[0]).abs().max() > 1e-4


def test_a_thinned_stgcn_gives_one_result_on_edge_lists_and_on_dense_products(cohort):
    task = task_of(cohort, {"neighbours": 2})
    network = copy.deepcopy(task.student)
    x = torch.tensor(task.training.labelled[0].values("spectrogram")[:9])
    complete = SleepGraph.from_epochs(x, CHANNELS, present=torch.rand(9, 4) > 0.2)
    found = []
    for graph in (complete, NearestChannels(2)(complete)):
        network.zero_grad()
        output = network(graph)
        output.logits.square().sum().backward()
        found.append((output, gradients(network)))
    (dense, dense_gradients), (listed, listed_gradients) = found
    assert dense.scores.shape == (1, 9, 4, 4) and listed.scores.shape == (9 * 4 * 3,)
    close(listed.logits, dense.logits, atol=1e-5, rtol=1e-4)
    close(listed_gradients, dense_gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("model", ["stgcn", "graphsleepnet", "bstt"])
def test_a_thinned_teacher_scores_the_edges_of_a_student_with_fewer_channels(cohort, model):
    variant = {"model": model, "neighbours": 2, "student_channels": ("O1-M2", "F3-M2", "E1-M2")}
    task = task_of(cohort, variant | {"paper": True})
    window = Window.whole(shortened(task.training.labelled[0]))
    complete = GraphBuilder(task.teacher.spec.front, ChannelGraph(CHANNELS)).graph(window)
    own = [2, 0, 3]
    if model == "stgcn":  # It measures its edges among the student's channels alone.
        complete.present = complete.channel != 1
    theirs = task.teacher(complete).scores[..., own, :][..., own]
    expected = spatial_loss(theirs, run(task.student, window).scores, standardize=False)
    close(terms_of(task, window)["spatial"], 5 * expected)


def test_bstt_draws_its_graphs_in_training_only_and_its_prior_has_a_cost(cohort):
    task = task_of(cohort, {"model": "bstt"})
    block, x = task.student.spatial, torch.randn(3, 4, 4)
    edges, prior = block.infer(x), type(block.infer(x)).from_raw(block.prior)
    expected = kl_divergence(Bernoulli(edges.presence), Bernoulli(prior.presence))
    expected = expected + edges.presence * kl_divergence(
        Normal(edges.mean, edges.deviation), Normal(prior.mean, prior.deviation)
    )
    close(edges.divergence_from(prior), expected)
    assert not edges.sample().equal(edges.sample())
    window = Window(task.training.labelled[0], 0, 8)
    assert run(task.student, window).logits.equal(run(task.student, window).logits)


def test_the_fast_encoder_equals_the_papers_layers():
    encoder, x = CnnEncoder(5, paper=True).eval(), torch.randn(2, 3, 2, 3000)
    encoder.chunk = 5
    h = functional.conv1d(
        functional.pad(x.reshape(-1, 1, 3000), (12, 13)),
        encoder.first.weight[:, None],
        encoder.first.bias,
        25,
    )
    h = functional.max_pool1d(h.relu(), 8)
    for layer in encoder.convolutions:
        h = functional.conv1d(functional.pad(h, (3, 4)), layer.weight[:, :, 0], layer.bias).relu()
    close(
        encoder(x, torch.ones(2, 3, 2, dtype=torch.bool)),
        functional.max_pool1d(h, 4).mT.reshape(2, 3, 2, -1),
    )


def test_fast_dropout_is_a_fair_coin_for_each_value():
    torch.manual_seed(0)
    kept = dropout(torch.ones(20_001, 8), training=True)
    assert kept.unique().tolist() == [0, 2]
    close(kept.T.cov(), torch.eye(8), atol=0.03, rtol=0)


def test_the_cached_trunk_gives_the_teachers_logits_and_leaves_its_graph_trainable(cohort):
    task = task_of(cohort, {"model": "cnn-rnn"})
    teacher = task.teacher
    (night,) = with_trunk(teacher, task.training.labelled[:1])
    output = teacher(GraphBuilder(TRUNK, teacher.channel_graph).batch([Window(night, 3, 9)]))
    close(output.logits, run(teacher, Window(night, 3, 9)).logits)
    assert output.nodes.requires_grad


def test_the_papers_pairs_have_the_papers_sizes():
    six = ("F3", "C3", "O1", "F4", "C4", "O2")
    rnn, gcn = (
        [
            new_plan(role, ModelSettings(model=model), six, None).parameter_count
            for role in ("teacher", "student")
        ]
        for model in ("cnn-rnn", "graphsleepnet")
    )
    assert rnn == pytest.approx([2.89e6, 183e3], rel=0.01)
    assert 1 - gcn[1] / gcn[0] == pytest.approx(0.6, abs=0.03)


def test_an_amplifiers_offset_changes_no_logit_of_a_network_that_reads_signals(cohort):
    task = task_of(cohort, {"model": "cnn-rnn"})
    batch = to_dense(task.student.builder.graph(Window(task.training.labelled[0], 0, 6)))
    shifted = task.student(batch._replace(x=batch.x + 5000))
    close(shifted.nodes, task.student(batch).nodes, atol=1e-3, rtol=0)


def test_a_thinned_stgcn_uses_the_weights_that_it_is_given(cohort):
    task = task_of(cohort, {"neighbours": 2})
    x = torch.tensor(task.training.labelled[0].values("spectrogram")[:9])
    graph = NearestChannels(2)(SleepGraph.from_epochs(x, CHANNELS))
    first, second = (copy.deepcopy(task.student).eval() for _ in range(2))
    second.body.reset_parameters()
    expected = second(graph).logits
    close(torch.func.functional_call(first, second.state_dict(), (graph,)).logits, expected)
    first.load_state_dict(second.state_dict(), assign=True)
    close(first(graph).logits, expected)
