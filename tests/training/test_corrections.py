"""The loop in which a scorer corrects a model's tables."""

import shutil

import numpy as np
import pytest

import stgraph_kd
from stgraph_kd import InputError, evaluate, train
from stgraph_kd.runs import Predictions, load_history, open_run
from stgraph_kd.sleep import one_hot
from stgraph_kd.training.corrections import (
    LabelledNight,
    correct_probabilities,
    with_implied_checks,
)
from tests.helpers.hypnograms import edit_table
from tests.helpers.nights import edit_night, write_features
from tests.helpers.training import BASELINE_ONLY


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    """Scored nights, the same without labels, a refitted run, and its tables."""
    root = tmp_path_factory.mktemp("loop")
    scored = write_features(root / "scored")
    unscored = shutil.copytree(scored, root / "unscored")
    for path in unscored.iterdir():
        edit_night(path, stages=lambda stages: np.full_like(stages, "?"))
    train(scored, root / "run", refit=True, **BASELINE_ONLY | {"passes": 30})
    stgraph_kd.stage(root / "run", unscored, root / "staged")
    return root


def test_training_takes_the_scorers_word_and_calls_nothing_accuracy(loop, tmp_path, trainers):
    data = shutil.copytree(loop / "unscored", tmp_path / "data")
    for table in (loop / "staged").glob("s?.csv"):
        edit_table(shutil.copy(table, data / table.name), change_two)
    results = train(data, tmp_path / "again", **BASELINE_ONLY)
    assert results["reference"] == "the staged tables (as corrected)"
    assert "accuracy" not in results["student"]
    assert results["data"]["training_labels"] == {"scorer": 8, "model": 392}
    for night in trainers["student"][0].labelled:
        np.testing.assert_allclose(night.pseudo_labels[[7, 50]], one_hot(night.stages[[7, 50]]))
        assert night.by_scorer.sum() == 2
    run = open_run(tmp_path / "again")
    assert np.flatnonzero(Predictions.load(run).by_scorer).tolist() == [7, 50]
    # The tables' run has seen everybody, and passes that on.
    assert len(load_history(run).seen) == 6
    with pytest.raises(InputError, match="chosen for review are no test set"):
        evaluate(loop / "run", data)


def change_two(rows):
    for row in (rows[7], rows[50]):
        row["stage"] = "W" if row["stage"] != "W" else "N2"


def test_people_whom_the_tables_run_has_seen_are_not_tested(loop, tmp_path, monkeypatch):
    data = shutil.copytree(loop / "unscored", tmp_path / "data")
    for name in ("s0.npz", "s1.npz", "s2.npz"):
        shutil.copy(loop / "scored" / name, data)
    monkeypatch.setenv("STGRAPH_KD_CACHE", str(tmp_path / "another cache"))
    with pytest.raises(InputError, match="has seen every one of these subjects"):
        train(data, tmp_path / "a", teacher_outputs=[loop / "staged"], **BASELINE_ONLY)
    moved = shutil.copytree(
        loop / "staged", tmp_path / "moved", ignore=shutil.ignore_patterns(".*")
    )
    with pytest.warns(stgraph_kd.InputWarning, match="The run that wrote .* is not found"):
        train(data, tmp_path / "b", teacher_outputs=[moved], **BASELINE_ONLY)


def test_no_split_and_no_later_command_makes_a_stagers_file_a_scorers(loop, tmp_path):
    rows = [f"{loop}/unscored/s{n}.npz,{loop}/staged/s{n}.csv,train" for n in range(6)]
    (tmp_path / "m.csv").write_text("\n".join(["recording,hypnogram,split", *rows]))
    with pytest.raises(InputError, match="a model's stages"):
        evaluate(loop / "run", tmp_path / "m.csv")
    (tmp_path / "lists").mkdir()
    for path in (loop / "scored").iterdir():
        (tmp_path / f"lists/{path.stem}.txt").write_text("\n".join(np.load(path)["stages"]))
    train(
        loop / "unscored", tmp_path / "run", teacher_outputs=[tmp_path / "lists"], **BASELINE_ONLY
    )
    rows = [f"{loop}/unscored/s{n}.npz,lists/s{n}.txt" for n in range(6)]
    (tmp_path / "m.csv").write_text("\n".join(["recording,hypnogram", *rows]))
    with pytest.raises(InputError, match="a model's stages"):
        evaluate(tmp_path / "run", tmp_path / "m.csv")


def test_a_hypnogram_of_scattered_epochs_is_no_test_set(loop, tmp_path):
    data = shutil.copytree(loop / "scored", tmp_path / "data")
    for path in data.iterdir():
        edit_night(path, stages=lambda stages: np.where(np.arange(100) % 7, "?", stages))
    with pytest.raises(InputError, match="only scattered epochs are scored"):
        train(data, tmp_path / "run", **BASELINE_ONLY)
    assert (
        "accuracy" in train(data, tmp_path / "run", trust_labels=True, **BASELINE_ONLY)["student"]
    )


def test_a_stager_teaches_the_part_of_a_night_that_is_not_scored(loop, tmp_path):
    data = shutil.copytree(loop / "scored", tmp_path / "data")
    (tmp_path / "lists").mkdir()
    for path in data.iterdir():
        (tmp_path / f"lists/{path.stem}.txt").write_text("\n".join(np.load(path)["stages"]))
        edit_night(path, stages=lambda stages: np.where(np.arange(100) < 60, stages, "?"))
    results = train(data, tmp_path / "run", teacher_outputs=[tmp_path / "lists"], **BASELINE_ONLY)
    assert results["data"]["training_labels"] == {"scorer": 240, "model": 160}
    assert np.sum(results["student"]["confusion"]) == 60


def test_a_few_labels_mend_the_same_error_in_other_nights():
    rng = np.random.default_rng(0)
    truth = np.repeat(rng.integers(5, size=200), 3)
    features = 2 * one_hot(truth) + rng.normal(0, 0.5, (600, 5))
    takes_n1_for_n2 = 0.1 + 0.5 * one_hot(np.where(truth == 1, 2, truth))
    checked = one_hot(truth) * (rng.random((600, 1)) < 0.3)
    nights = [LabelledNight(takes_n1_for_n2, rows, features) for rows in (checked, 0 * checked)]
    assert np.mean(correct_probabilities(nights)[1].argmax(1) == truth) > 0.95


def test_changes_alone_do_not_teach_that_the_model_is_always_wrong():
    rng = np.random.default_rng(0)
    model = rng.integers(5, size=1000)
    truth = np.where(rng.random(1000) < 0.4, (model + 1) % 5, model)
    changes = one_hot(np.where(truth == model, -1, truth))
    night = LabelledNight(0.1 + 0.5 * one_hot(model), changes, np.zeros((1000, 0)))
    (rows,) = correct_probabilities([with_implied_checks(night)])
    assert np.mean(rows.argmax(1)[truth == model] == truth[truth == model]) > 0.7
    assert np.mean(correct_probabilities([night])[0].argmax(1) == model) < 0.2
