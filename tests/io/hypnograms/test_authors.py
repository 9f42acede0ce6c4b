import pytest

import stgraph_kd
from stgraph_kd import InputError, evaluate, inspect, train
from stgraph_kd.sleep import STAGES
from tests.helpers.edf import write_edf
from tests.helpers.nights import write_manifest

pytestmark = pytest.mark.filterwarnings("ignore:.*stands for one person")


@pytest.mark.parametrize(
    "head",
    ["Stage,Confidence", "stage,p_W,p_N1,p_N2,p_N3,p_REM", "stage,WAKE,N1,N2,N3,REM", "predicted"],
)
def test_a_models_stages_are_never_tested_against(tmp_path, head):
    write_edf(tmp_path / "a.edf")
    rows = [stage + ",0.2" * head.count(",") for stage in (*STAGES, "N2")]
    (tmp_path / "a.csv").write_text("\n".join([head, *rows]))
    assert "only a model's stages" in str(inspect(tmp_path))
    with pytest.raises(InputError, match="a model's stages"):
        train(tmp_path, tmp_path / "run")
    listed = write_manifest(
        tmp_path / "m.csv", ["file", "labels", "split"], ["a.edf", "a.csv", "train"]
    )
    assert inspect(listed).nights[0]["hypnogram"] == "a.csv"


@pytest.mark.parametrize("ending", [".csv", ".predicted.edf"])
def test_our_own_stages_are_no_labels_even_renamed_in_a_manifest(run, strangers, tmp_path, ending):
    stgraph_kd.stage(run, night := strangers / "sim1-001.edf", tmp_path, edf=True)
    labels = (tmp_path / f"sim1-001{ending}").rename(tmp_path / f"scored{ending[-4:]}")
    with pytest.raises(InputError, match="a model's stages"):
        evaluate(run, write_manifest(tmp_path / "m.csv", ["file", "labels"], [night, labels]))
