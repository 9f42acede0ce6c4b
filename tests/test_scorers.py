"""Nights that several people have scored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, recall_score

from stgraph_kd import InputError, evaluate, train
from stgraph_kd.config import ReadingSettings
from stgraph_kd.io import find_nights
from stgraph_kd.io.cohorts.opening import open_cohort
from stgraph_kd.metrics.scorers import compare_with_scorers
from stgraph_kd.report.summary import summary
from stgraph_kd.sleep import STAGES
from stgraph_kd.training.targets import _night_targets
from tests.conftest import write_features
from tests.io.files import write_edf

TINY = {"passes": 2, "method": "scratch", "student_width": 4}


def with_three_scorers(folder, **options):
    """The second takes N1 for wake, and the third has the first hour only, with N1 as N2."""
    rows = ["recording,Hypnogram 1,hypnogram2,hypnogram3"]
    for path in sorted(write_features(folder, **options).iterdir()):
        stages = np.load(path)["stages"]
        third = np.where(np.arange(100) < 60, np.where(stages == "N1", "N2", stages), "?")
        for number, own in enumerate([stages, np.where(stages == "N1", "W", stages), third], 1):
            (folder / f"{path.stem}-{number}.txt").write_text("\n".join(own))
        rows.append(",".join([path.name, *(f"{path.stem}-{n}.txt" for n in (1, 2, 3))]))
    (folder / "manifest.csv").write_text("\n".join(rows))
    return folder


def test_the_figures_are_scikit_learns():
    rng = np.random.default_rng(0)
    first = rng.integers(5, size=600)
    student, second = np.where(rng.random((2, 600)) < 0.3, rng.integers(5, size=(2, 600)), first)
    rows = compare_with_scorers(student, {"a": first, "b": second}, np.arange(600) // 100, STAGES)
    pairs = [(row["who"], row["against"]) for row in rows]
    assert pairs == [("student", "a"), ("student", "b"), ("student", "consensus"), ("a", "b")]
    row = rows[0]
    assert row["kappa"] == pytest.approx(cohen_kappa_score(first, student))
    assert row["kappa_interval"][0] < row["kappa"] < row["kappa_interval"][1]
    assert row["sensitivity"]["N2"] == pytest.approx(recall_score(first == 2, student == 2))
    assert row["specificity"]["N2"] == pytest.approx(recall_score(first != 2, student != 2))
    assert rows[2]["agreement"] == pytest.approx((row["agreement"] + rows[1]["agreement"]) / 2)


@pytest.mark.slow
def test_training_takes_the_shares_of_the_votes_and_evaluate_shows_every_pair(tmp_path, trainers):
    data = with_three_scorers(tmp_path / "lab")
    train(data, tmp_path / "run", consensus=True, **TINY)
    night = trainers["student"][0].labelled[0]
    targets = _night_targets(night)[night.stages == 1]
    assert {tuple(row) for row in targets.astype(float).round(2)} == {
        (0.33, 0.33, 0.33, 0, 0),
        (0.5, 0.5, 0, 0, 0),
    }
    results = evaluate(tmp_path / "run", with_three_scorers(tmp_path / "new", prefix="t", seed=1))
    rows = {(row["who"], row["against"]): row for row in results["scorers"]}
    assert len(rows) == 10
    assert rows["scorer 1", "scorer 2"]["agreement"] == pytest.approx(0.8)
    assert rows["student", "scorer 3"]["epochs"] == 360
    assert rows["student", "scorer 1"]["kappa"] == pytest.approx(results["student"]["kappa"])
    assert "the others' consensus" in summary(results)
    assert "specificity" in Path(results["folder"], "report.html").read_text()
    with pytest.raises(InputError, match="consensus=True needs several scorers"):
        train(write_features(tmp_path / "one"), tmp_path / "other", consensus=True, **TINY)


def test_isruc_and_dreem_bring_their_scorers(tmp_path):
    shutil.move(write_edf(tmp_path / "isruc/1/1.edf"), tmp_path / "isruc/1/1.rec")
    for scorer, codes in enumerate(["012352", "002352"], 1):
        (tmp_path / f"isruc/1/1_{scorer}.txt").write_text("\n".join(codes))
    (night,) = open_cohort(tmp_path / "isruc", ReadingSettings()).nights
    assert {name: stages[1] for name, stages in night.scorings.items()} == {
        "scorer 1": 1,
        "scorer 2": 0,
    }
    for scorer in (1, 2):
        (folder := tmp_path / f"dod/scorers/scorer_{scorer}").mkdir(parents=True)
        (folder / "0a-1b.json").write_text(json.dumps([0, 1]))
    (tmp_path / "dod/0a-1b.h5").touch()
    (source,) = find_nights(tmp_path / "dod")
    assert [name for name, _ in source.scorers] == ["scorer 1", "scorer 2"]
