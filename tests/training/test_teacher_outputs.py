from stgraph_kd import study
from stgraph_kd.training.teacher_outputs import TeacherOutputs
from tests.helpers.studies import QUICK_STUDY


def test_trials_share_a_frozen_teachers_outputs_and_learn_the_same(features, tmp_path, monkeypatch):
    options = QUICK_STUDY | {"trials": 4, "workers": 1}
    shared = study(features, tmp_path / "shared", **options)["trials"]
    monkeypatch.setattr(TeacherOutputs, "get", lambda _, seed, compute: compute())
    assert study(features, tmp_path / "each its own", **options)["trials"] == shared
