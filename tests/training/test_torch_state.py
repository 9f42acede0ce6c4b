"""A call takes nothing from its caller's process, and leaves that as it was."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import nn

from stgraph_kd import export, stage, train
from stgraph_kd.data import SleepDataset, to_dense
from stgraph_kd.models import load_network
from stgraph_kd.models.catalogue import MODELS
from stgraph_kd.training.torch_state import training_state
from tests.helpers.paths import TESTS
from tests.helpers.training import QUICK, same_weights

AS_A_CALLER = """
import logging, sys
logging.getLogger("stgraph_kd").setLevel(logging.WARNING)
import ctypes, matplotlib, optuna, torch

def forbidden(*_, **__):
    raise AssertionError("not the library's to call")

torch.cuda.device_count = lambda: 1
torch.cuda.get_rng_state = torch.cuda.manual_seed_all = forbidden
find = ctypes.CDLL.__getattr__
ctypes.CDLL.__getattr__ = lambda dll, name: forbidden if name == "mallopt" else find(dll, name)
torch.set_num_threads(3)

def state():
    backend = matplotlib.get_backend(auto_select=False)
    generator = torch.get_rng_state().tolist()
    return backend, optuna.logging.get_verbosity(), torch.get_num_threads(), generator

before = state()
import stgraph_kd
stgraph_kd.study(*sys.argv[1:], trials=1, passes=1, workers=1, device="cpu")
assert state() == before, state()[:3]
"""
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")
ON_GPU = {"passes": 2, "teacher_width": 16, "student_width": 8, "device": "cuda", "report": False}


@pytest.mark.slow
def test_a_study_leaves_no_trace_and_heeds_an_earlier_log_level(features, tmp_path):
    command = [sys.executable, "-c", AS_A_CALLER, features, tmp_path / "run"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert all(line.startswith("warning: The student") for line in ended.stderr.splitlines())


@contextmanager
def float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, float64])
@pytest.mark.slow
def test_the_callers_mode_changes_no_weight(features, tmp_path, mode):
    train(features, tmp_path / "plain", **QUICK)
    with mode():
        train(features, tmp_path / "run", **QUICK)
    assert same_weights(tmp_path / "plain", tmp_path / "run")


def test_two_trainings_in_threads_give_what_each_gives_alone(features, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: train(features, tmp_path / name, **QUICK), "ab"))
    train(features, tmp_path / "alone", **QUICK)
    assert same_weights(tmp_path / "a", tmp_path / "alone")
    assert same_weights(tmp_path / "b", tmp_path / "alone")


def test_a_layer_in_mixed_precision_sees_its_updates():
    layer, x = torch.nn.Linear(2, 1, bias=False), torch.ones(1, 2)
    with training_state(torch.device("cpu")):
        for weight in (1, 2):
            torch.nn.init.constant_(layer.weight, weight)
            with torch.autocast("cpu"):
                assert layer(x).item() == 2 * weight


def test_exports_take_nothing_from_the_callers_torch(strangers, tmp_path):
    stored = TESTS / "format_1_models/stgcn-causal"
    plain, _ = export(stored, tmp_path / "plain.onnx", int8=True)
    generator = torch.get_rng_state()
    with float64():
        other, _ = export(stored, tmp_path / "other.onnx", int8=True)
        stage(stored, strangers, tmp_path / "staged", teacher=True)
    assert other.read_bytes() == plain.read_bytes() and torch.get_rng_state().equal(generator)


@needs_gpu
@pytest.mark.parametrize(
    "options",
    [*({"model": name} for name in MODELS), {"causal": True}, {"neighbours": 2}],
    ids=str,
)
def test_one_seed_gives_one_result_and_the_answers_of_a_cpu(cohort, tmp_path, options):
    for name in ("first", "second"):
        train(cohort, tmp_path / name, **ON_GPU, **options)
    assert same_weights(tmp_path / "first", tmp_path / "second")

    student = load_network(tmp_path / "first" / "student.safetensors")
    batch = to_dense(SleepDataset(cohort, preprocessing=student.spec.front)[0])
    gpu = torch.device("cuda")
    with training_state(gpu), torch.no_grad():
        on_cpu = student(batch).logits
        on_gpu = student.to(gpu)(batch.to(gpu)).logits
    np.testing.assert_allclose(on_gpu.cpu(), on_cpu, atol=1e-3)


@needs_gpu
def test_a_model_on_the_gpu_can_be_the_teacher_and_stays_there(features, tmp_path):
    teacher = nn.Sequential(nn.Flatten(), nn.LazyLinear(5)).cuda()
    teacher(torch.zeros(1, 4, 5, device="cuda"))
    results = train(features, tmp_path / "run", teacher_adapter=teacher, passes=40, report=False)
    assert results["teacher"]["accuracy"] > 0.5
    assert all(parameter.is_cuda for parameter in teacher.parameters())


@needs_gpu
def test_the_callers_precision_is_accepted_and_handed_back(features, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn.conv, "fp32_precision", "tf32")
    monkeypatch.setattr(torch.backends.cudnn.rnn, "fp32_precision", "ieee")
    train(features, tmp_path / "run", **ON_GPU)
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"
    assert not torch.are_deterministic_algorithms_enabled()
