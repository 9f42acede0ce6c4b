"""A user's own method, models and transforms: found, compared, and known again by a run."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from stgraph_kd import Adapter, InputError, compare, study, train
from tests.conftest import write_features

EXAMPLES = Path(__file__).parents[1] / "examples"
QUICK = {"passes": 1, "report": False}
pytestmark = pytest.mark.filterwarnings("ignore:The spatial term is dropped")


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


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


def test_a_method_widths_and_models_stand_in_one_table(features, tmp_path):
    config = EXAMPLES / "own_method.toml"
    results = compare(
        features, tmp_path / "run", config=config, folds=1, seeds=1, workers=1, **QUICK
    )
    sizes = {name: row["parameters"] for name, row in results["methods"].items()}
    assert sizes["own_method:Similarity"] == sizes["mutual"] == sizes["scratch"]
    assert sizes["half as wide"] == sizes["half as wide, alone"] < sizes["mutual"]
    assert sizes["GraphSleepNet"] not in (sizes["mutual"], sizes["half as wide"])
    assert results["knobs"]["own_method:Similarity"] == [{"stage": 1, "similarity": 100, "rate": 1}]
    # A narrower student shares the teacher, and another model has its own.
    assert len(list((tmp_path / "run/work").rglob("*teacher.safetensors"))) == 2


def test_a_method_in_the_current_folder_is_tuned_and_its_config_finds_it_again(
    features, tmp_path, monkeypatch
):
    shutil.copy(EXAMPLES / "own_method.py", tmp_path / "beside_us.py")
    monkeypatch.chdir(tmp_path)
    options = {"trials": 2, "workers": 1, "refit": False, **QUICK}
    results = study(features, "run", method="beside_us:Similarity", **options)
    assert "Similarity" in results["methods"] and results["searched"] == ["similarity", "rate"]
    monkeypatch.chdir(features)
    sys.path.remove(str(tmp_path))
    del sys.modules["beside_us"]
    assert study(None, tmp_path / "run", config=tmp_path / "run/config.toml") == results


@pytest.mark.parametrize(
    ("method", "message"), [("nowhere:Mine", "cannot be imported"), ("torch:Tensor", "no subclass")]
)
def test_a_wrong_method_is_named(features, tmp_path, method, message):
    with pytest.raises(InputError, match=message):
        train(features, tmp_path / "run", method=method)


def test_a_pretrained_modules_config_repeats_it_and_other_weights_are_other_work(
    features, tmp_path
):
    first = train(features, tmp_path / "run", teacher_adapter=knowing(1), **QUICK)
    again = train(None, tmp_path / "again", config=tmp_path / "run/config.toml", report=False)
    assert again["teacher"]["macro_f1"] == first["teacher"]["macro_f1"] > 0.95
    with pytest.raises(InputError, match="holds other work: the pretrained teacher"):
        train(features, tmp_path / "run", teacher_adapter=knowing(-1), **QUICK)


def test_a_pretrained_model_with_random_weights_is_refused(features, tmp_path):
    with pytest.raises(InputError, match="built with random weights"):
        train(features, tmp_path / "run", teacher_adapter=Adapter(Linear, pretrained=True))


def test_two_lambdas_are_other_work(features, tmp_path):
    options = {"method": "scratch", **QUICK}
    train(features, tmp_path / "run", transform=lambda graph: graph, **options)
    train(features, tmp_path / "run", transform=lambda graph: graph, **options)
    with pytest.raises(InputError, match="the transform's code"):
        train(features, tmp_path / "run", transform=lambda graph: graph.clone(), **options)


def test_after_a_refit_nobody_validates_whom_the_weights_were_trained_on(features, tmp_path):
    options = {"method": "scratch", **QUICK}
    first = train(features, tmp_path / "run", refit=True, **options)["split"]
    write_features(features, subjects=1, seed=1, prefix="new")
    second = train(features, tmp_path / "next", init=tmp_path / "run", **options)["split"]
    assert second["validation"] == first["validation"]
