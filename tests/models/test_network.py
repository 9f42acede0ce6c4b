"""One contract for every model, with every method and with export."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from stgraph_kd.config import ModelSettings
from stgraph_kd.data import to_dense
from stgraph_kd.data.windows import Window
from stgraph_kd.distill import METHODS
from stgraph_kd.experiment.network_plans import new_plan
from stgraph_kd.exporting.model_card import make_card
from stgraph_kd.exporting.onnx_file import to_onnx
from stgraph_kd.losses import DIVERGENCES, spatial_loss, stage_loss, temporal_loss
from stgraph_kd.models import MODELS, load_network, save_network
from stgraph_kd.staging import Stager
from stgraph_kd.training.prediction import predict
from tests.helpers.networks import gradients, run_network, shortened, task_of, terms_of

close = torch.testing.assert_close
VARIANTS = [{"model": name} for name in MODELS] + [
    {"encoder": "cnn"},
    {"neighbours": 2},
    {"neighbours": 2, "model": "graphsleepnet"},
]
each_model = pytest.mark.parametrize(
    "variant", VARIANTS, ids=lambda v: "-".join(map(str, v.values()))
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
            t = run_network(task.teacher, window)
        with torch.set_grad_enabled(network is task.student):
            s = run_network(task.student, window)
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
    together = run_network(task.student, short, long).logits
    close(together[:1, :4], run_network(task.student, short).logits, atol=1e-5, rtol=1e-4)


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
    trained_on = run_network(task.student, window).logits[0].softmax(-1)
    labelled = to_dense(task.student.builder.graph(window)).y[0] >= 0
    np.testing.assert_allclose(
        trained_on[labelled].detach(), predict(task.student, night)[12:18], atol=1e-5
    )


def test_context_epochs_count_in_no_term(cohort):
    task = task_of(cohort, {"model": "graphsleepnet", "paper": True})
    window = Window(task.training.labelled[0], 12, 18, 2)
    t, s = run_network(task.teacher, window), run_network(task.student, window)
    terms = terms_of(task, window)
    close(terms["temporal"], temporal_loss(t.epochs[:, 2:-2], s.epochs[:, 2:-2]))
    close(
        terms["spatial"], 5 * spatial_loss(t.scores[:, 2:-2], s.scores[:, 2:-2], standardize=False)
    )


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
