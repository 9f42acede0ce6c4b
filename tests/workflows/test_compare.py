import numpy as np
import optuna
import pytest

import stgraph_kd
from stgraph_kd import InputWarning, compare, simulate
from stgraph_kd.config.parsing import RECIPES
from stgraph_kd.distill import METHODS
from stgraph_kd.experiment.job_store import JobStore
from stgraph_kd.report.summary import summary
from stgraph_kd.runs import open_run
from tests.helpers.nights import edit_night, write_features
from tests.helpers.training import QUICK

TWO_FOLDS = {"teacher_width": 8, "student_width": 4, "workers": 1, "folds": 2, "report": False}


def test_every_subject_is_tested_once_and_every_method_is_tuned_in_each_fold(features, tmp_path):
    results = compare(
        features, tmp_path / "run", methods=["kd"], seeds=2, trials=2, passes=2, **TWO_FOLDS
    )
    assert list(results["methods"]) == ["teacher", "scratch", "kd"]
    assert sorted(s for fold in results["folds"] for s in fold["test"]) == [
        f"s{n}" for n in range(6)
    ]
    assert all(
        not set(fold["test"]) & {*fold["train"], *fold["validation"]} for fold in results["folds"]
    )
    assert np.load(tmp_path / "run/predictions.npz")["predicted"].shape == (3, 2, 600)
    assert len(list((tmp_path / "run/work").rglob("scratch-trial-*.safetensors"))) == 4
    for method in ("scratch", "kd"):
        for fold, knobs in enumerate(results["knobs"][method]):
            study = optuna.load_study(
                study_name=f"fold-{fold}/{method}", storage=f"sqlite:///{tmp_path}/run/study.db"
            )
            assert knobs == min(study.trials, key=lambda trial: trial.value).user_attrs["knobs"]


def test_an_interrupted_comparison_repeats_no_training(features, tmp_path, monkeypatch):
    finished, save = [], JobStore.save

    def stumble(store, job, result):
        save(store, job, result)
        finished.append(job.name)
        if len(finished) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(JobStore, "save", stumble)
    options = {"methods": ["mutual"], "seeds": 1, "passes": 1, **TWO_FOLDS}
    with pytest.raises(KeyboardInterrupt):
        compare(features, tmp_path / "run", **options)
    compare(features, tmp_path / "run", **options)
    assert len(finished) == len(set(finished)) == 6


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(labels are trusted|more doubts)")
def test_with_shuffled_labels_every_method_scores_at_chance(tmp_path):
    data, options = (
        write_features(tmp_path / "data", subjects=10, epochs=300),
        {"seeds": 1, "passes": 12, **TWO_FOLDS},
    )
    assert (
        compare(data, tmp_path / "true", methods=["scratch"], **options)["student"]["kappa"] > 0.5
    )
    rng = np.random.default_rng(0)
    for path in data.iterdir():
        edit_night(path, stages=rng.permutation)
    results = compare(data, tmp_path / "run", trust_labels=True, **options)
    assert "The student of the row mutual is no better" in results["failures"][0]
    kappas = {name: row["kappa"] for name, row in results["methods"].items()}
    print(kappas)
    assert set(kappas) == {"teacher", *METHODS}
    assert max(map(abs, kappas.values())) < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("recipe", sorted(path.stem for path in RECIPES.glob("*.toml")))
def test_each_recipe_runs_to_its_end_without_our_changes(recipe, tmp_path):
    data = simulate(
        tmp_path / "data", subjects=4, hours=0.5, layout="mass" if "mass" in recipe else "isruc"
    )
    results = compare(
        data, tmp_path / "run", config=recipe, folds=2, seeds=1, passes=1, workers=1, report=False
    )
    assert len(results["methods"]) in (6, 10) and not results["cached_teacher_encoder"]
    mutual = [folds[0] for folds in results["knobs"].values() if "feedback" in folds[0]]
    assert mutual and all((k["logit"], k["joint"], k["feedback"]) == (0, 0, 1) for k in mutual)


def test_a_studys_config_is_compared_without_what_its_subjects_chose(run, tmp_path):
    short = {"passes": 1, "student_passes": 1, "folds": 1, "seeds": 1, "workers": 1}
    results = stgraph_kd.compare(
        None,
        tmp_path / "new",
        config=run / "config.toml",
        methods=["mutual"],
        report=False,
        **short,
    )
    assert results["trials_per_fold"] == 0 and results["knobs"]["mutual"][0]["beta"] == 0.1
    assert results["teacher"]["parameters"] == open_run(run).results["teacher"]["parameters"]


@pytest.mark.parametrize("option", ["teacher", "init"])
def test_a_run_that_built_on_another_is_not_sent_to_compare(features, tmp_path, option):
    short = {"passes": 1, "teacher_width": 8, "student_width": 4}
    stgraph_kd.train(features, tmp_path / "first", report=False, **short)
    results = stgraph_kd.train(
        features, tmp_path / "run", report=False, **short, **{option: tmp_path / "first"}
    )
    assert "cannot start from an earlier run" in summary(results)
    assert "--config" not in summary(results)
    with pytest.raises(stgraph_kd.InputError, match=f"was given `{option}`"):
        compare(None, tmp_path / "new", config=tmp_path / "run/config.toml")


def test_any_row_can_be_the_baseline_without_training_again(features, tmp_path, trainers):
    options = {"methods": ["kd"], "folds": 2, "seeds": 2, "workers": 1, **QUICK}
    usual = compare(features, tmp_path / "run", **options)["methods"]
    trainers.clear()
    results = compare(features, tmp_path / "run", baseline="kd", **options)
    gap = results["methods"]["scratch"]["difference"]
    assert (
        not trainers
        and "difference" not in results["methods"]["kd"]
        and "vs kd" in summary(results)
    )
    assert gap["macro_f1"] == -usual["kd"]["difference"]["macro_f1"] and gap["interval"]


@pytest.mark.slow
def test_skip_bad_tests_a_night_whose_signal_says_little_and_learns_from_none(tmp_path):
    data = write_features(tmp_path / "data", epochs=400)
    for name in ("s0", "s1"):
        edit_night(data / f"{name}.npz", features=np.random.default_rng(0).permutation)
    options = {"methods": ["scratch"], "folds": 2, "seeds": 1, "passes": 1, "workers": 1}
    with pytest.warns(InputWarning, match="Nothing learns from it"):
        results = compare(data, tmp_path / "run", skip_bad=True, **options)
    assert np.sum(results["student"]["confusion"]) == 6 * 400
    assert not {"s0", "s1"} & {s for f in results["folds"] for s in f["train"] + f["validation"]}
