"""A call takes nothing from its caller's process, and leaves that as it was."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from stgraph_kd import export, stage, train
from stgraph_kd.config import TrainSettings, TuneSettings
from stgraph_kd.experiment.setup import set_up
from stgraph_kd.experiment.trainers import SleepTrainerFactory
from stgraph_kd.experiment.workers import worker_pool
from stgraph_kd.training.torch_state import training_state
from tests.test_training import QUICK, same_weights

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


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, float64])
@pytest.mark.slow
def test_the_callers_mode_changes_no_weight(features, tmp_path, mode):
    train(features, tmp_path / "plain", **QUICK)
    with mode():
        train(features, tmp_path / "run", **QUICK)
    assert same_weights(tmp_path / "plain", tmp_path / "run")


@pytest.mark.usefixtures("no_report")
def test_two_trainings_in_threads_give_what_each_gives_alone(features, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: train(features, tmp_path / name, **QUICK), "ab"))
    train(features, tmp_path / "alone", **QUICK)
    assert same_weights(tmp_path / "a", tmp_path / "alone")
    assert same_weights(tmp_path / "b", tmp_path / "alone")


def test_small_networks_get_one_thread_and_large_ones_the_cores(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 6)
    for model, threads in (("stgcn", 1), ("cnn-rnn", 6)):
        with set_up([cohort], tmp_path, TrainSettings(model=model)) as experiment:
            assert SleepTrainerFactory(experiment).threads == torch.get_num_threads() == threads


@pytest.mark.slow
def test_a_workers_error_is_told(features, tmp_path, monkeypatch):
    told = []
    monkeypatch.setattr("stgraph_kd.progress.log.warning", told.append)

    def fail(worker):
        raise MemoryError("no room")

    with (
        set_up([features], tmp_path / "run", TuneSettings(workers=2)) as experiment,
        worker_pool(SleepTrainerFactory(experiment), fail),
    ):
        deadline = time.monotonic() + 120
        while not told and time.monotonic() < deadline:
            time.sleep(0.1)
    assert "MemoryError: no room" in told[0]


def test_a_layer_in_mixed_precision_sees_its_updates():
    layer, x = torch.nn.Linear(2, 1, bias=False), torch.ones(1, 2)
    with training_state(torch.device("cpu")):
        for weight in (1, 2):
            torch.nn.init.constant_(layer.weight, weight)
            with torch.autocast("cpu"):
                assert layer(x).item() == 2 * weight


def test_exports_take_nothing_from_the_callers_torch(strangers, tmp_path):
    stored = Path(__file__).with_name("format_1_models") / "stgcn-causal"
    plain, _ = export(stored, tmp_path / "plain.onnx", int8=True)
    generator = torch.get_rng_state()
    with float64():
        other, _ = export(stored, tmp_path / "other.onnx", int8=True)
        stage(stored, strangers, tmp_path / "staged", teacher=True)
    assert other.read_bytes() == plain.read_bytes() and torch.get_rng_state().equal(generator)
