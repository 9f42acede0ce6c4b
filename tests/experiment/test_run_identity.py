import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from stgraph_kd import Adapter, InputError, study, train
from tests.helpers.nights import edit_night, write_features
from tests.helpers.training import ONE_PASS, QUICK


@pytest.mark.filterwarnings("ignore:The spatial term is dropped")
def test_two_lambdas_are_other_work(features, tmp_path):
    options = {"method": "scratch", **ONE_PASS}
    train(features, tmp_path / "run", transform=lambda graph: graph, **options)
    train(features, tmp_path / "run", transform=lambda graph: graph, **options)
    with pytest.raises(InputError, match="the transform's code"):
        train(features, tmp_path / "run", transform=lambda graph: graph.clone(), **options)


@pytest.mark.parametrize("changed", ["a", "b"])
def test_new_labels_are_noticed_where_a_subjects_nights_share_a_name(tmp_path, changed):
    for seed, name in enumerate("ab"):
        write_features(tmp_path / "data" / name, seed=seed)
    train(tmp_path / "data", tmp_path / "run", method="scratch", **QUICK)
    edit_night(tmp_path / f"data/{changed}/s1.npz", stages=lambda s: np.append("?", s[1:]))
    with pytest.raises(InputError, match=r"changed nights: s1\.npz"):
        train(tmp_path / "data", tmp_path / "run", method="scratch", **QUICK)


def test_other_work_in_the_folder_is_refused_by_name_and_left_alone(features, tmp_path):
    train(features, tmp_path / "run", method="scratch", **QUICK)
    before = {path: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()}
    with pytest.raises(InputError, match="seed was 0 and is now 3"):
        train(features, tmp_path / "run", method="scratch", seed=3, **QUICK)
    edit_night(features / "s2.npz", stages=lambda stages: stages[::-1])
    with pytest.raises(InputError, match=r"changed nights: s2\.npz"):
        train(features, tmp_path / "run", method="scratch", **QUICK)
    assert before == {
        path: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()
    }


def flat_model():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(20, 5))


@pytest.mark.filterwarnings("ignore:The spatial term is dropped")
@pytest.mark.slow
def test_a_study_is_not_extended_from_other_initial_weights(features, tmp_path):
    weights = tmp_path / "start.safetensors"
    options = {"passes": 1, "workers": 1, "refit": False, "report": False}
    options["student_adapter"] = Adapter(flat_model, weights=weights)
    save_file(flat_model().state_dict(), weights)
    for trials in (1, 2):
        assert len(study(features, tmp_path / "run", trials=trials, **options)["trials"]) == trials
    save_file(flat_model().state_dict(), weights)
    with pytest.raises(InputError, match="begun with other weights for the student"):
        study(features, tmp_path / "run", trials=3, **options)
