import numpy as np
import pytest

import stgraph_kd
from stgraph_kd import train
from stgraph_kd.cli import main
from stgraph_kd.runs import Run
from tests.helpers.nights import edit_night, write_features


@pytest.mark.slow
def test_a_student_that_learned_nothing_says_so_first_everywhere(features, tmp_path, capfd):
    rng = np.random.default_rng(0)
    for path in features.iterdir():
        edit_night(path, features=lambda x: rng.normal(size=x.shape))
        edit_night(path, stages=lambda s: np.where(rng.random(100) < 0.8, "N2", rng.permutation(s)))
    main(["train", str(features), "--out", str(tmp_path / "run"), "--passes", "3"])
    printed = capfd.readouterr()
    (failure,) = Run(tmp_path / "run").results["failures"]
    assert "no better than always naming one stage" in failure
    assert printed.out.strip().startswith(failure) and failure not in printed.err
    page = (tmp_path / "run/report.html").read_text()
    assert page.index("no better than") < page.index("How good is")


def test_a_stage_that_training_lacked_is_named_in_evaluations_too(features, tmp_path, capfd):
    for path in features.iterdir():
        edit_night(path, stages=lambda s: np.where(s == "REM", "?", s))
    results = train(features, tmp_path / "run", method="scratch", passes=40, report=False)
    (failure,) = results["failures"]
    assert "never saw REM" in failure and failure in capfd.readouterr().err
    others = write_features(tmp_path / "others", 2, seed=1, prefix="t")
    assert stgraph_kd.evaluate(tmp_path / "run", others, report=False)["failures"] == [failure]


def test_a_student_that_learned_has_no_failure(run):
    assert not any(
        "no better" in each or "never saw" in each for each in Run(run).results["failures"]
    )
