import pytest

from stgraph_kd import study
from tests.helpers.training import QUICK


@pytest.mark.slow
def test_extending_a_study_keeps_what_the_user_changed_and_copies_nothing_else(features, tmp_path):
    run = tmp_path / "run"
    study(features, run, trials=1, workers=1, **QUICK)
    study(features, run, trials=2, workers=1, **QUICK)
    assert not list(run.glob("kept-*"))
    (run / "config.toml").write_text(edited := (run / "config.toml").read_text() + "# mine\n")
    study(features, run, trials=3, workers=1, **QUICK)
    assert [path.read_text() for path in run.glob("kept-*/*")] == [edited]
