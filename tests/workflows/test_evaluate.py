import shutil

import numpy as np
import pytest

import stgraph_kd
from stgraph_kd import train
from stgraph_kd.report.summary import summary
from stgraph_kd.runs import Run
from stgraph_kd.sleep import STAGES
from tests.helpers.nights import write_features
from tests.helpers.training import QUICK, seen_subjects


@pytest.mark.slow
def test_evaluate_scores_the_teacher_and_the_student_alone_too(run, strangers, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    # On simulated nights either student may win the study, and one that won alone is kept once.
    if not (run / "scratch.safetensors").exists():
        shutil.copy(run / "student.safetensors", run / "scratch.safetensors")
    results = stgraph_kd.evaluate(run, strangers, tmp_path / "scores", report=False)
    assert list(results["methods"]) == ["teacher", "scratch", "student"]
    assert "the same student trained without a teacher" in summary(results)
    staged = stgraph_kd.stage(run, strangers, tmp_path / "staged", teacher=True)
    names = [
        row.split(",")[2]
        for path in staged.written.values()
        for row in path.read_text().splitlines()[1:]
    ]
    assert [names.count(stage) for stage in STAGES] == np.sum(
        results["methods"]["teacher"]["confusion"], 0
    ).tolist()


def test_an_evaluation_of_other_nights_at_the_same_path_replaces_no_earlier_one(features, tmp_path):
    train(features, tmp_path / "run", method="scratch", **QUICK)
    folders = []
    for seed in (1, 2, 1):
        card = write_features(tmp_path / "card", 2, seed=seed, prefix="t")
        folders.append(stgraph_kd.evaluate(tmp_path / "run", card, report=False)["folder"])
    assert folders[0] == folders[2] != folders[1]


def test_evaluate_leaves_out_whom_the_run_has_seen_and_repeats_its_test_score(
    run, cohort, strangers, tmp_path
):
    results, earlier = (
        stgraph_kd.evaluate(run, [cohort, strangers], tmp_path / "out", report=False),
        Run(run).results,
    )
    assert set(results["left_out"]) == seen_subjects(run)
    assert results["student"]["cohorts"]["lab"]["confusion"] == earlier["student"]["confusion"]
    assert results["student"]["cohorts"]["clinic"]["accuracy"] > 0.6
