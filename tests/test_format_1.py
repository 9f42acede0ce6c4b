"""A released run folder keeps opening. It is from simulated nights, without its report and logs."""

import shutil
from pathlib import Path

import numpy as np
import optuna
import pytest
import torch

import stgraph_kd
from stgraph_kd.models import load_network
from stgraph_kd.report import figures
from stgraph_kd.staging import Stager
from stgraph_kd.workflows.onnx_export import Deployed

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "stored"))


def test_its_weights_still_compute_what_its_export_does(stored, tmp_path):
    stgraph_kd.export(stored, tmp_path / "again.onnx")
    signals = Stager(stored).card.reference_input(30)
    with torch.no_grad():
        (now,) = Deployed(load_network(stored / "student.safetensors"))(torch.from_numpy(signals))
    for model in (stored / "student.onnx", tmp_path / "again.onnx"):
        np.testing.assert_allclose(Stager(model).probabilities(signals), now, atol=1e-3)


def test_its_figures_and_trials_open(stored):
    assert {"confusion", "heads", "movement", "sensitivity"} <= figures(stored).keys()
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{stored}/study.db")
    assert study.best_trial.number == 1


def test_it_remembers_whom_it_has_seen(stored, cohort):
    assert len(stgraph_kd.evaluate(stored, cohort)["left_out"]) == 3


@pytest.mark.parametrize("option", ["teacher", "init"])
def test_a_new_run_starts_from_it(stored, cohort, tmp_path, option):
    results = stgraph_kd.train(cohort, tmp_path / "new", passes=1, **{option: stored})
    assert results["teacher"]["parameters"] == 1175


def test_its_settings_still_mean_the_same_work(stored, cohort):
    with pytest.raises(stgraph_kd.InputError, match="holds other work: the data has new nights"):
        stgraph_kd.study(cohort, stored, config=stored / "config.toml", trials=3)
