"""One contract for every model, with every method and with export."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch_geometric.data import Batch

from stgraph_kd.config import Settings, TrainSettings
from stgraph_kd.data import NearestChannels, SleepGraph
from stgraph_kd.data.batches import Window
from stgraph_kd.losses import DIVERGENCES, spatial_loss, stage_loss, temporal_loss
from stgraph_kd.models import MODELS, load_network, save_network
from stgraph_kd.models.cnn import CnnEncoder, halve
from stgraph_kd.staging import Stager
from stgraph_kd.training.methods import METHODS, active_terms, default_knobs
from stgraph_kd.training.prediction import predict
from stgraph_kd.training.teacher_cache import with_trunk
from stgraph_kd.workflows.design import new_design
from stgraph_kd.workflows.experiment import set_up
from stgraph_kd.workflows.jobs import Job, Workshop
from stgraph_kd.workflows.onnx_export import describe, to_onnx
from tests.conftest import CHANNELS

close = torch.testing.assert_close
VARIANTS = [(name, None) for name in MODELS] + [("stgcn", "cnn")]
each_model = pytest.mark.parametrize(("model", "encoder"), VARIANTS)


@cache
def experiment_of(cohort, model, encoder, paper=False):
    settings = TrainSettings(
        model=model, encoder=encoder, teacher_width=8, student_width=4, sequence=6, paper=paper
    )
    return set_up("train", [cohort], cohort.parent / "unused", settings)


def lesson_of(cohort, model, encoder=None, method="mutual", paper=False, **knobs):
    experiment = experiment_of(cohort, model, encoder, paper)
    knobs = default_knobs(Settings(method=method, paper=paper)) | knobs
    job = Job("job", experiment.splits[0].train, (), 0, method=method, knobs=knobs)
    return Workshop(experiment).lesson(job, rehearsal=True)[0]


def gradients(network):
    return torch.cat(
        [
            (torch.zeros_like(p) if p.grad is None else p.grad).flatten()
            for p in network.parameters()
        ]
    )


@each_model
@pytest.mark.parametrize("method", METHODS)
def test_every_term_teaches_the_student_and_only_a_learning_teacher_moves(
    cohort, model, encoder, method
):
    lesson = lesson_of(
        cohort,
        model,
        encoder,
        method,
        **({"joint": 1.0, "beta": 1.0, "gamma": 1.0} if method == "mutual" else {}),
    )
    windows = [Window(lesson.labelled[0], 10, 16), Window(lesson.labelled[1], 60, 64)]
    terms = lesson.terms(windows, 0.5)
    taught = [name for name in terms if not name.startswith("teacher_") and name != "penalty"]
    assert len(taught) == 1 + len(active_terms(lesson.knobs))
    for name in taught:
        found = torch.autograd.grad(
            terms[name], list(lesson.student.parameters()), retain_graph=True, allow_unused=True
        )
        assert terms[name] > 0 and sum(g.abs().sum() for g in found if g is not None) > 0, name
    lesson.total(terms).backward()
    assert gradients(lesson.student).isfinite().all()
    if lesson.teacher:
        assert gradients(lesson.teacher).any() == (method in ("mutual", "dml"))


@pytest.mark.parametrize("feedback", [1.0, 0.25, 0.0])
def test_one_backward_pass_gives_each_network_the_gradient_of_its_own_loss(cohort, feedback):
    lesson = lesson_of(cohort, "stgcn", paper=True, feedback=feedback)
    windows = [Window(lesson.labelled[0], 10, 16)]
    lesson.total(lesson.terms(windows, 0.5)).backward()
    batch = lesson.student.view.gather(windows)
    for network, beta in ((lesson.student, 5), (lesson.teacher, 5 * feedback)):
        joint = gradients(network)
        network.zero_grad()
        with torch.set_grad_enabled(network is lesson.teacher):
            t = lesson.teacher(batch)
        with torch.set_grad_enabled(network is lesson.student):
            s = lesson.student(batch)
        own = stage_loss((s if network is lesson.student else t).logits, batch.y)
        (
            own
            + beta * spatial_loss(t.scores, s.scores, standardize=False)
            + temporal_loss(t.epochs, s.epochs)
        ).backward()
        close(joint, gradients(network), atol=1e-5, rtol=1e-4)


@each_model
@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_an_unscored_one_epoch_night_with_dead_channels_stays_finite(
    cohort, model, encoder, divergence
):
    lesson = lesson_of(cohort, model, encoder, divergence=divergence, beta=1.0, gamma=1.0)
    night = lesson.labelled[0]
    night = replace(
        night, stages=np.full(len(night), -1), present=night.present & (np.arange(4) > 0)
    )
    lesson.student.train()
    lesson.total(lesson.terms([Window(night, 0, 1)], 0.5)).backward()
    assert gradients(lesson.student).isfinite().all() and gradients(lesson.teacher).isfinite().all()


@each_model
def test_padding_and_batch_mates_change_no_logit(cohort, model, encoder):
    lesson = lesson_of(cohort, model, encoder)
    network, short = lesson.student, Window(lesson.labelled[0], 5, 9)
    together = network(network.view.gather([short, Window(lesson.labelled[1], 0, 15)])).logits
    close(together[:1, :4], network(network.view.gather([short])).logits, atol=1e-5, rtol=1e-4)


@each_model
def test_saved_and_exported_networks_stage_a_recording_as_torch_does(
    cohort, tmp_path, model, encoder
):
    lesson = lesson_of(cohort, model, encoder)
    save_network(lesson.student, tmp_path / "weights")
    network, night = load_network(tmp_path / "weights"), lesson.labelled[0]
    card = describe(
        network, {}, dict(zip(CHANNELS, night.amplitudes, strict=True)), any_montage=False
    )
    (tmp_path / "model.onnx").write_bytes(content := to_onnx(network, card))
    assert b".py" not in content and b"site-packages" not in content
    staged = Stager(tmp_path / "model.onnx").stage(night.source.recording)
    np.testing.assert_allclose(staged.probabilities, predict(lesson.student, night), atol=1e-4)


def test_stgcn_ignores_channel_order_and_heeds_its_edges(cohort):
    lesson = lesson_of(cohort, "stgcn")
    network, x = lesson.student, torch.tensor(lesson.labelled[0].values("spectrogram")[:9])
    graph, order = SleepGraph.from_epochs(x, CHANNELS), [2, 0, 3, 1]
    shuffled = SleepGraph.from_epochs(x[:, order], [CHANNELS[i] for i in order])
    smaller = SleepGraph.from_epochs(x[:4, :2], ["Cz-M1", "E2-M1"])
    logits = network(Batch.from_data_list([graph, shuffled, smaller])).logits
    close(logits[0], logits[1], atol=1e-5, rtol=1e-4)
    close(logits[2, :4], network(smaller).logits[0], atol=1e-5, rtol=1e-4)
    assert (network(NearestChannels(1)(graph)).logits[0] - logits[0]).abs().max() > 1e-4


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
    kept = halve(torch.ones(20_001, 8), training=True)
    assert kept.unique().tolist() == [0, 2]
    close(kept.T.cov(), torch.eye(8), atol=0.03, rtol=0)


def test_the_cached_trunk_gives_the_teachers_logits_and_leaves_its_graph_trainable(cohort):
    lesson = lesson_of(cohort, "cnn-rnn")
    teacher = lesson.teacher
    view, (night,) = with_trunk(teacher, lesson.labelled[:1])
    batch = view.gather([Window(night, 3, 9)])
    close(teacher(batch).logits, teacher(teacher.view.gather([Window(night, 3, 9)])).logits)
    assert teacher(batch).edge_scores(batch.mask).requires_grad


def test_the_papers_pairs_have_the_papers_sizes():
    six = ("F3", "C3", "O1", "F4", "C4", "O2")
    rnn, gcn = (
        [
            new_design(role, Settings(model=model), six, None).parameters
            for role in ("teacher", "student")
        ]
        for model in ("cnn-rnn", "graphsleepnet")
    )
    assert rnn == pytest.approx([2.89e6, 183e3], rel=0.01)
    assert 1 - gcn[1] / gcn[0] == pytest.approx(0.6, abs=0.03)
