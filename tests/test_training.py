"""Runs as users make them."""

import json
import shutil

import numpy as np
import optuna
import pytest
from safetensors.numpy import load_file

import stgraph_kd
from stgraph_kd import InputError, InputWarning, TrainingError, study, train
from stgraph_kd.metrics import confusion_matrix, macro_f1
from stgraph_kd.runs import Run
from stgraph_kd.staging import Stager
from stgraph_kd.training.tensorboard_logger import TensorBoardLogger
from tests.conftest import CHANNELS, edit_night, write_features

pytestmark = pytest.mark.usefixtures("no_report")
QUICK = {"passes": 3, "teacher_width": 8, "student_width": 4}


def same_weights(first, second, name="student.safetensors", other_name=None):
    ours, theirs = load_file(first / name), load_file(second / (other_name or name))
    return all(np.array_equal(ours[key], theirs[key]) for key in ours)


def seen(run):
    return {night["subject"] for night in json.loads((run / "seen.json").read_text())["nights"]}


def test_a_study_learns_and_leaves_a_whole_run(run):
    results = Run(run).results
    split = results["split"]
    assert sorted(split["train"] + split["validation"] + split["test"]) == [
        f"sim0-00{n}" for n in range(1, 7)
    ]
    assert seen(run) == {*split["train"], *split["validation"]}
    assert results["student"]["accuracy"] > 0.65 and results["student"]["parameters"] <= 5000
    assert (run / "student.onnx").stat().st_size < 150_000
    predictions, graphs = np.load(run / "predictions.npz"), np.load(run / "graphs.npz")
    recomputed = macro_f1(
        confusion_matrix(predictions["stages"], predictions["probabilities"].argmax(1))
    )
    assert recomputed == pytest.approx(results["student"]["macro_f1"])
    assert graphs["teacher"].shape == graphs["student"].shape == (120, 4, 4)
    assert np.allclose(graphs["teacher"].sum(-1), 1)
    first = results["trials"][0]["knobs"]
    assert (first["beta"], first["gamma"], first["divergence"]) == (5, 1, "kl")
    stored = optuna.load_study(study_name=None, storage=f"sqlite:///{run}/study.db").trials
    assert min(stored, key=lambda trial: trial.value).number == results["winner"]


def test_one_seed_gives_one_result_and_the_config_repeats_it(features, tmp_path):
    train(features, tmp_path / "a", **QUICK)
    train(None, tmp_path / "b", config=tmp_path / "a/config.toml")
    train(features, tmp_path / "c", seed=1, **QUICK)
    assert same_weights(tmp_path / "a", tmp_path / "b") and not same_weights(
        tmp_path / "a", tmp_path / "c"
    )


@pytest.mark.filterwarnings("ignore:.*labels are trusted")
def test_test_subjects_choose_nothing(features, tmp_path):
    (tested,) = study(features, tmp_path / "a", trials=2, workers=1, **QUICK)["split"]["test"]
    edit_night(features / f"{tested}.npz", features=lambda x: 9 - x, stages=lambda s: s[::-1])
    study(features, tmp_path / "b", trials=2, workers=1, trust_labels=True, **QUICK)
    assert same_weights(tmp_path / "a/before_refit", tmp_path / "b/before_refit")


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_study_resumes_to_the_same_result(features, tmp_path, monkeypatch, error):
    options = {"trials": 3, "workers": 1, "teachers": 2, "student_passes": 4, **QUICK}
    whole = study(features, tmp_path / "whole", **options)
    monkeypatch.setattr("stgraph_kd.training.trainer._SECONDS_BETWEEN_CHECKPOINTS", 0)
    passes, on_pass = [], TensorBoardLogger.on_pass

    def stumble(board, trainer, done):
        passes.append(len(done.history))
        if len(passes) in (2, 18, 27):
            raise error
        on_pass(board, trainer, done)

    monkeypatch.setattr(TensorBoardLogger, "on_pass", stumble)
    for _ in range(3):
        with pytest.raises(type(error)):
            study(features, tmp_path / "broken", **options)
    assert study(features, tmp_path / "broken", **options)["trials"] == whole["trials"]
    # Four teachers, three trials and four last students, and each broken pass again.
    assert len(passes) == 4 * 3 + 3 * 3 + 4 * 4 + 3
    assert same_weights(tmp_path / "whole", tmp_path / "broken")


def test_a_study_whose_trials_all_fail_gives_the_cause(features, tmp_path, monkeypatch):
    monkeypatch.setattr("stgraph_kd.losses.logit_loss", lambda _, z, *__: z.sum() * np.nan)
    with pytest.raises(TrainingError, match=r"All 2 trials failed.*not finite"):
        study(features, tmp_path / "run", trials=2, workers=1, **QUICK)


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


@pytest.mark.parametrize("option", ["teacher", "init"])
def test_inherited_weights_keep_their_subjects_out_of_the_test_even_renamed(
    features, tmp_path, option
):
    earlier = train(features, tmp_path / "a", **QUICK)["split"]
    for path in list(features.iterdir()):
        edit_night(path.rename(path.with_name(f"x{path.name}")), subject=lambda name: f"x{name}")
    later = train(
        features, tmp_path / "b", seed=5, test_share=0.5, passes=1, **{option: tmp_path / "a"}
    )
    assert later["split"] == {part: [f"x{name}" for name in earlier[part]] for part in earlier}
    assert later["teacher"]["parameters"] == Run(tmp_path / "a").results["teacher"]["parameters"]
    assert not (tmp_path / "b/tensorboard/teacher").exists() or option == "init"
    assert seen(tmp_path / "b") == {f"x{name}" for name in seen(tmp_path / "a")}


@pytest.mark.slow
def test_refit_keeps_the_earlier_scores_apart(features, tmp_path):
    plain, refitted = (
        train(features, tmp_path / str(refit), refit=refit, **QUICK) for refit in (False, True)
    )
    assert refitted["student"] == plain["student"] and "earlier model" in refitted["refit"]["note"]
    assert same_weights(tmp_path / "False", tmp_path / "True/before_refit")
    assert not same_weights(tmp_path / "False", tmp_path / "True")
    with pytest.raises(InputError, match="has seen all"):
        stgraph_kd.evaluate(tmp_path / "True", features)
    for name in ("False", "True"):
        taught = train(features, tmp_path / f"from-{name}", teacher=tmp_path / name, passes=1)
        assert taught["split"] == plain["split"]
    assert same_weights(tmp_path / "from-False", tmp_path / "from-True")


def test_a_one_channel_student_learns_from_unlabelled_nights_of_nobody_held_out(features, tmp_path):
    more = write_features(tmp_path / "more", subjects=8, seed=1)
    for number in range(6):
        edit_night(
            shutil.copy(features / f"s{number}.npz", more / f"c{number}.npz"),
            subject=lambda s: f"copy of {s}",
        )
    results = train(
        features, tmp_path / "run", unlabelled=more, student_channels=["c3-a2"], beta=1, **QUICK
    )
    assert results["data"]["unlabelled_nights"] == 4 + 2
    assert seen(tmp_path / "run") == {f"s{n}" for n in range(8)} - set(results["split"]["test"])
    alone = write_features(tmp_path / "headband", 1, channels=["C3-M2"])
    assert Stager(tmp_path / "run").stage(alone / "s0.npz").channels == ("C3-M2",)


def test_a_teacher_that_scores_unlabelled_nights_stays_as_it_was(features, tmp_path):
    train(features, tmp_path / "first", **QUICK)
    more = write_features(tmp_path / "more", seed=1, prefix="u")
    for name, options in (("scoring", {"unlabelled": more}), ("mutual", {})):
        train(features, tmp_path / name, teacher=tmp_path / "first", **options, **QUICK)
    first, scoring, mutual = (
        load_file(tmp_path / name / "teacher.safetensors")["body.head.weight"]
        for name in ("first", "scoring", "mutual")
    )
    assert (first == scoring).all() and (first != mutual).any()


@pytest.mark.slow
def test_two_montages_train_a_student_that_stages_a_third_in_any_order(cohort, tmp_path):
    other = stgraph_kd.simulate(
        tmp_path / "other",
        subjects=4,
        hours=1,
        channels=["F4-M1", "C4-M1", "Chin"],
        sfreq=200,
        seed=2,
    )
    results = train([cohort, other], tmp_path / "run", passes=20, teacher_width=16, test_share=0.2)
    assert set(results["student"]["cohorts"]) == {"lab", "other"}
    third = stgraph_kd.simulate(
        tmp_path / "third",
        subjects=2,
        hours=1,
        channels=["Cz-M1", "O2-M1", "E2-M1"],
        sfreq=125,
        seed=3,
    )
    with pytest.warns(InputWarning, match="staged from Cz-M1"):
        assert stgraph_kd.evaluate(tmp_path / "run", third)["student"]["accuracy"] > 0.6
    first, second = (
        Stager(tmp_path / "run", channels=order).stage(third / "sim3-001.edf").probabilities
        for order in (["Cz-M1", "O2-M1", "E2-M1"], ["E2-M1", "Cz-M1", "O2-M1"])
    )
    np.testing.assert_allclose(first, second, atol=1e-5)


@pytest.mark.slow
def test_init_fine_tunes_on_another_montage(run, tmp_path):
    other = stgraph_kd.simulate(
        tmp_path / "other",
        subjects=3,
        hours=1,
        channels=["F4-M1", "C4-M1", "O2-M1", "E2-M1"],
        seed=2,
    )
    tuned, new = (
        train(other, tmp_path / name, method="scratch", passes=1, init=init)
        for name, init in (("a", run), ("b", None))
    )
    assert tuned["student"]["macro_f1"] > new["student"]["macro_f1"] + 0.15


@pytest.mark.parametrize("budget", [500, 2000])
def test_the_student_fills_its_budget(features, tmp_path, budget):
    results = train(features, tmp_path / "run", method="scratch", passes=1, max_parameters=budget)
    assert 0.7 * budget < results["student"]["parameters"] <= budget


@pytest.mark.slow
def test_a_cnn_rnn_study_caches_its_teacher_unless_it_follows_the_paper(cohort, tmp_path):
    options = {**QUICK, "model": "cnn-rnn", "passes": 1, "channels": CHANNELS[:3]}
    assert train(cohort, tmp_path / "ours", **options)["cached_teacher_encoder"]
    assert not train(cohort, tmp_path / "paper", paper=True, **options)["cached_teacher_encoder"]


def test_evaluate_leaves_out_whom_the_run_has_seen_and_repeats_its_test_score(
    run, cohort, strangers, tmp_path
):
    results, earlier = (
        stgraph_kd.evaluate(run, [cohort, strangers], tmp_path / "out"),
        Run(run).results,
    )
    assert set(results["left_out"]) == seen(run)
    assert results["student"]["cohorts"]["lab"]["confusion"] == earlier["student"]["confusion"]
    assert results["student"]["cohorts"]["clinic"]["accuracy"] > 0.6
