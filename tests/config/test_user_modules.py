import shutil
import sys

import pytest

from stgraph_kd import InputError, compare, study, train
from tests.helpers.paths import EXAMPLES
from tests.helpers.training import ONE_PASS

pytestmark = pytest.mark.filterwarnings("ignore:The spatial term is dropped")


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_a_method_widths_and_models_stand_in_one_table(features, tmp_path):
    config = EXAMPLES / "own_method.toml"
    results = compare(
        features, tmp_path / "run", config=config, folds=1, seeds=1, workers=1, **ONE_PASS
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
    options = {"trials": 2, "workers": 1, "refit": False, **ONE_PASS}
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
