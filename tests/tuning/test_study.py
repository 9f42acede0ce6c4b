"""The search, and Optuna's own ways to steer it."""

import json

import optuna
import pytest
import torch
from optuna.trial import TrialState

from stgraph_kd import InputWarning, study
from stgraph_kd.report.summary import summary
from stgraph_kd.training.sleep_task import SleepTask
from stgraph_kd.tuning.trial_records import PruningCallback
from tests.helpers.studies import QUICK_STUDY, load_study
from tests.helpers.training import QUICK, same_weights


def test_the_planned_trials_come_first_and_the_database_holds_what_was_trained(features, tmp_path):
    results = study(features, tmp_path / "run", trials=8, **QUICK_STUDY)
    knobs = [trial["knobs"] for trial in results["trials"]]
    weights = [(each["beta"], each["gamma"], each["logit"]) for each in knobs]
    assert weights[:4] == [(5, 1, 4), (0, 0, 4), (0, 0, 0), (0.1, 1, 4)]
    assert [trial["origin"] for trial in results["trials"]] == ["planned"] * 4 + ["drawn"] * 4
    trials = load_study(tmp_path / "run").trials
    assert trials[1].params == {"use_beta": False, "use_gamma": False, "logit": 4, "rate": 1}
    for trial, row in zip(trials[3:], results["trials"][3:], strict=True):
        assert trial.params == {name: row["knobs"][name] for name in results["searched"]}
        assert trial.value == row["log_loss"]
    # With these passes, the trial without any weight is the student alone over again.
    assert same_weights(*[tmp_path / "run/work"] * 2, "trial-02.safetensors", "scratch.safetensors")
    assert {effect["term"] for effect in results["effects"]} == {"logit"}
    assert "were not tested. That needs 5 validation subjects" in summary(results)


@pytest.mark.slow
def test_more_trials_go_on_and_a_given_weight_stays(features, tmp_path):
    first = study(features, tmp_path / "run", trials=2, beta=0.5, **QUICK_STUDY)["trials"]
    more = study(features, tmp_path / "run", trials=7, beta=0.5, **QUICK_STUDY)["trials"]
    assert more[:2] == first
    assert len({json.dumps(trial["knobs"]) for trial in more}) == 7
    assert {trial["knobs"]["beta"] for trial in more} == {0.5}


@pytest.mark.slow
def test_trials_get_the_same_batches_whatever_their_networks_draw(features, tmp_path, monkeypatch):
    seen, terms = {}, SleepTask.terms

    def watched(task, batch, progress):
        key = task.distiller.method, task.student.spec.width, task.teacher is None
        seen.setdefault(key, []).append((batch.student.x * batch.student.mask[..., None]).sum())
        return terms(task, batch, progress)

    monkeypatch.setattr(SleepTask, "terms", watched)
    # The estimate of time would take a few steps with other batches.
    monkeypatch.setattr("stgraph_kd.workflows.tune.estimate_seconds", lambda *_: 0)
    space = {"student_width": [4, 30]}
    study(
        features, tmp_path / "run", trials=8, space=space, **QUICK_STUDY | {"student_width": None}
    )
    students = [sums[:4] for (_, width, _), sums in seen.items() if width != 8]
    assert len(students) >= 8 and all(sums == students[0] for sums in students)


def test_enqueued_trials_are_trained_and_a_wrong_one_breaks_nothing(features, tmp_path):
    run = tmp_path / "run"
    study(features, run, trials=2, **QUICK_STUDY)
    for params in ({"beta": 50.0, "gamma": 0, "divergence": "mmd"}, {"bta": 1}, {"beta": -1}):
        load_study(run).enqueue_trial(params)
    with pytest.warns(InputWarning, match="enqueued trial [34] cannot be trained"):
        results = study(features, run, trials=2, **QUICK_STUDY)
    assert [trial["state"] for trial in results["trials"][2:]] == ["complete", "fail", "fail"]
    trained = results["trials"][2]["knobs"]
    assert (trained["beta"], trained["gamma"], trained["divergence"]) == (50, 0, "mmd")
    assert load_study(run).trials[2].params["beta"] == 50 and summary(results)
    assert study(features, run, trials=6, **QUICK_STUDY)["trials"][5]["origin"] == "planned"


def test_a_users_grid_is_searched_to_its_end_and_no_further(features, tmp_path):
    sampler = optuna.samplers.GridSampler({"beta": [0.2, 0.4], "divergence": ["tv"]}, seed=0)
    fixed = {"gamma": 1, "weights": {"logit": 4, "rate": 1}, **QUICK_STUDY}
    trials = study(features, tmp_path / "run", trials=7, sampler=sampler, **fixed)["trials"]
    assert sorted(trial["knobs"]["beta"] for trial in trials) == [0.2, 0.4]


@pytest.mark.filterwarnings("ignore")
def test_constraints_choose_the_winner_and_a_callback_sees_its_sampler_and_stops(
    features, tmp_path
):
    sampler = optuna.samplers.TPESampler(seed=0, constraints_func=lambda t: [abs(t.number - 1)])
    seen = []

    def watch(found, trial):
        seen.append((found.sampler, trial.number, trial.state))

    callbacks = [watch, optuna.study.MaxTrialsCallback(3)]
    options = QUICK_STUDY | {"sampler": sampler, "callbacks": callbacks, "workers": None}
    results = study(features, tmp_path / "run", **options)
    assert seen == [(sampler, number, TrialState.COMPLETE) for number in range(3)]
    assert results["winner"] == load_study(tmp_path / "run").best_trial.number == 1


def test_a_seeded_sampler_repeats_no_trial_when_the_study_resumes(features, tmp_path):
    for trials in (2, 4):
        sampler = optuna.samplers.RandomSampler(seed=0)
        results = study(features, tmp_path / "run", trials=trials, sampler=sampler, **QUICK_STUDY)
    assert len({trial["knobs"]["rate"] for trial in results["trials"]}) == 4


def test_a_timeout_leaves_the_candidates_and_the_study_can_go_on(features, tmp_path):
    assert len(study(features, tmp_path / "run", timeout=0, **QUICK_STUDY)["trials"]) == 3
    assert len(study(features, tmp_path / "run", trials=4, **QUICK_STUDY)["trials"]) == 4


def test_a_trial_that_finds_the_gpu_full_is_trained_when_the_study_resumes(
    features, tmp_path, monkeypatch
):
    def runs_out_of_memory(*_):
        raise torch.OutOfMemoryError

    options = {"trials": 1, "workers": 1, "refit": False, **QUICK}
    with monkeypatch.context() as patch:
        patch.setattr(PruningCallback, "on_pass", runs_out_of_memory)
        with pytest.raises(torch.OutOfMemoryError):
            study(features, tmp_path / "run", **options)
    (trial,) = study(features, tmp_path / "run", **options)["trials"]
    assert trial["state"] == "complete"


@pytest.mark.slow
def test_an_emptied_database_leaves_no_weights_of_its_winner(features, tmp_path, trainers):
    options = {"trials": 1, "workers": 1, "teachers": 1, **QUICK}
    study(features, tmp_path / "run", **options)
    for name in ("study.db", "results.json"):
        (tmp_path / "run" / name).unlink()
    trainers.clear()
    study(features, tmp_path / "run", **options)
    assert set(trainers) == {"trial-00", "final-trial-00", "refit-final-trial-00"}
