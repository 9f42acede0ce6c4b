"""The search, what it ends with, and Optuna's own ways to steer it."""

import json
from collections import Counter

import numpy as np
import optuna
import pytest
import torch
from optuna.trial import TrialState, create_trial

import stgraph_kd
from stgraph_kd import InputError, InputWarning, report, study, train
from stgraph_kd.distill import suggest
from stgraph_kd.metrics.calibration import log_losses
from stgraph_kd.models import load_network
from stgraph_kd.models.recurrent import BidirectionalLSTM
from stgraph_kd.nn import DenseAdaptiveAdjacency
from stgraph_kd.report.summary import summary
from stgraph_kd.training.checkpoint import Checkpoint
from stgraph_kd.training.hyperparameters import Hyperparameters
from stgraph_kd.training.muon import BatchedMuon
from stgraph_kd.training.sleep_task import SleepTask
from stgraph_kd.tuning.analysis import importances, term_effects
from stgraph_kd.tuning.pruner import CautiousMedianPruner
from stgraph_kd.tuning.sampler import RANDOM_STARTUP_TRIALS, StatelessTPESampler
from stgraph_kd.tuning.space import Space
from tests.conftest import write_features
from tests.test_training import same_weights

pytestmark = pytest.mark.usefixtures("no_report")
TINY = {"passes": 2, "teacher_width": 8, "workers": 1}
QUICK = TINY | {"student_width": 4, "teachers": 1, "student_passes": 2, "refit": False}
MUTUAL = Space.from_start(Hyperparameters.from_params("mutual"), (), {})


def stored(run):
    return optuna.load_study(study_name=None, storage=f"sqlite:///{run}/study.db")


def simulate(loss, trials=20, seed=0, subjects=8, luck=0.005):
    """A study whose trials train nothing: `loss` gives their mean, and each subject has luck."""
    rng = np.random.default_rng(seed)
    people = rng.normal(0.5, 0.1, subjects)
    plans = MUTUAL.planned_trials(with_baseline=True)
    found = optuna.create_study(
        sampler=StatelessTPESampler(seed, len(plans) + RANDOM_STARTUP_TRIALS)
    )
    for plan in plans:
        found.enqueue_trial(plan)

    def objective(trial):
        knobs = MUTUAL.suggest(trial, dict(enumerate(plans)).get(trial.number, {})).params
        losses = people + loss(knobs) + rng.normal(0, luck, subjects)
        trial.set_user_attr("knobs", knobs)
        trial.set_user_attr("log_losses", losses.tolist())
        return losses.mean()

    found.optimize(objective, trials)
    return found


def test_the_planned_trials_come_first_and_the_database_holds_what_was_trained(features, tmp_path):
    results = study(features, tmp_path / "run", trials=8, **QUICK)
    knobs = [trial["knobs"] for trial in results["trials"]]
    weights = [(each["beta"], each["gamma"], each["logit"]) for each in knobs]
    assert weights[:4] == [(5, 1, 4), (0, 0, 4), (0, 0, 0), (0.1, 1, 4)]
    assert [trial["origin"] for trial in results["trials"]] == ["planned"] * 4 + ["drawn"] * 4
    trials = stored(tmp_path / "run").trials
    assert trials[1].params == {"use_beta": False, "use_gamma": False, "logit": 4, "rate": 1}
    for trial, row in zip(trials[3:], results["trials"][3:], strict=True):
        assert trial.params == {name: row["knobs"][name] for name in results["searched"]}
        assert trial.value == row["log_loss"]
    # With these passes, the trial without any weight is the student alone over again.
    assert same_weights(*[tmp_path / "run/work"] * 2, "trial-02.safetensors", "scratch.safetensors")
    assert {effect["term"] for effect in results["effects"]} == {"logit"}
    assert "were not tested. That needs 5 validation subjects" in summary(results)


def test_suggest_searches_the_ranges_of_a_study():
    own, ours = (optuna.create_study().ask() for _ in range(2))
    suggest(own)
    MUTUAL.suggest(ours, {})
    assert own.distributions.items() < ours.distributions.items()


@pytest.mark.slow
def test_more_trials_go_on_and_a_given_weight_stays(features, tmp_path):
    first = study(features, tmp_path / "run", trials=2, beta=0.5, **QUICK)["trials"]
    more = study(features, tmp_path / "run", trials=7, beta=0.5, **QUICK)["trials"]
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
    monkeypatch.setattr("stgraph_kd.workflows.tune._estimate_study_seconds", lambda *_: 0)
    space = {"student_width": [4, 30]}
    study(features, tmp_path / "run", trials=8, space=space, **QUICK | {"student_width": None})
    students = [sums[:4] for (_, width, _), sums in seen.items() if width != 8]
    assert len(students) >= 8 and all(sums == students[0] for sums in students)


@pytest.mark.slow
def test_several_frozen_teachers_take_turns_and_the_config_trains_the_winner_again(
    features, tmp_path, monkeypatch
):
    turns, teach = Counter(), SleepTask._teacher_output

    def watched(task, teacher, batch):
        if task.further_teachers:
            turns[[task.teacher, *task.further_teachers].index(teacher)] += 1
        return teach(task, teacher, batch)

    monkeypatch.setattr(SleepTask, "_teacher_output", watched)
    run = tmp_path / "run"
    results = study(features, run, trials=2, student_width=4, teachers=4, student_passes=8, **TINY)
    assert results["passes"] == {"trial": 2, "student": 8} and results["teachers"] == 4
    assert len(turns) == 4 and len(results["refit"]["subjects"]) == 6
    rows = results["methods"]
    assert rows["all teachers"]["parameters"] == 4 * rows["teacher"]["parameters"]
    assert not same_weights(run, run, "teacher.safetensors", "teacher-2.safetensors")
    assert not same_weights(run, run / "before_refit")

    again = train(None, tmp_path / "again", config=run / "config.toml")
    assert again["knobs"] == results["knobs"] and same_weights(run, tmp_path / "again")
    assert study(None, run, config=run / "config.toml", workers=1) == results
    taught = study(
        features, tmp_path / "next", teacher=run, teachers=4, trials=1, passes=1, workers=1
    )
    assert taught["methods"]["all teachers"]["confusion"] == rows["all teachers"]["confusion"]


@pytest.mark.slow
def test_where_the_teacher_misleads_the_student_alone_is_exported(features, tmp_path, monkeypatch):
    teach = SleepTask._teacher_output

    def misleading(task, teacher, batch):
        output = teach(task, teacher, batch)
        return output and output._replace(logits=output.logits.roll(1, -1))

    monkeypatch.setattr(SleepTask, "_teacher_output", misleading)
    run = tmp_path / "run"
    results = study(features, run, trials=2, **QUICK | {"passes": 15, "student_passes": 15})
    rows = results["methods"]
    assert results["method"] == "scratch" and "The baseline won" in summary(results)
    assert (
        results["student"]["macro_f1"] == rows["scratch"]["macro_f1"] > rows["mutual"]["macro_f1"]
    )
    train(None, tmp_path / "again", config=run / "config.toml")
    assert same_weights(run, tmp_path / "again")


def test_enqueued_trials_are_trained_and_a_wrong_one_breaks_nothing(features, tmp_path):
    run = tmp_path / "run"
    study(features, run, trials=2, **QUICK)
    for params in ({"beta": 50.0, "gamma": 0, "divergence": "mmd"}, {"bta": 1}, {"beta": -1}):
        stored(run).enqueue_trial(params)
    with pytest.warns(InputWarning, match="enqueued trial [34] cannot be trained"):
        results = study(features, run, trials=2, **QUICK)
    assert [trial["state"] for trial in results["trials"][2:]] == ["complete", "fail", "fail"]
    trained = results["trials"][2]["knobs"]
    assert (trained["beta"], trained["gamma"], trained["divergence"]) == (50, 0, "mmd")
    assert stored(run).trials[2].params["beta"] == 50 and summary(results)
    assert study(features, run, trials=6, **QUICK)["trials"][5]["origin"] == "planned"


def test_the_teacher_is_frozen_in_trials_and_learns_on_in_the_final_training(features, tmp_path):
    run = tmp_path / "run"
    results = study(features, run, trials=1, student_width=4, refit=False, **TINY)
    assert results["teachers"] == 1
    states = [Checkpoint.load(run / f"work/{n}trial-00.safetensors").states for n in ("", "final-")]
    assert ["teacher" in each for each in states] == [False, True]


def test_planned_trials_stay_in_the_users_ranges_and_a_pruner_stops_the_drawn(features, tmp_path):
    space = {"beta": [0.1, 0.5], "divergence": ["tv", "mmd"], "temperature": [2, 4]}
    pruner = optuna.pruners.ThresholdPruner(upper=0.0)
    trials = study(features, tmp_path / "run", trials=4, pruner=pruner, space=space, **QUICK)
    for trial in trials["trials"]:
        knobs = trial["knobs"]
        assert 0.1 <= knobs["beta"] <= 0.5 and knobs["divergence"] != "kl"
        assert knobs["temperature"] >= 2
    assert [trial["state"] for trial in trials["trials"]] == ["complete"] * 2 + ["pruned"] * 2


def test_a_users_grid_is_searched_to_its_end_and_no_further(features, tmp_path):
    sampler = optuna.samplers.GridSampler({"beta": [0.2, 0.4], "divergence": ["tv"]}, seed=0)
    fixed = {"gamma": 1, "weights": {"logit": 4, "rate": 1}, **QUICK}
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
    options = QUICK | {"sampler": sampler, "callbacks": callbacks, "workers": None}
    results = study(features, tmp_path / "run", **options)
    assert seen == [(sampler, number, TrialState.COMPLETE) for number in range(3)]
    assert results["winner"] == stored(tmp_path / "run").best_trial.number == 1


def test_a_seeded_sampler_repeats_no_trial_when_the_study_resumes(features, tmp_path):
    for trials in (2, 4):
        sampler = optuna.samplers.RandomSampler(seed=0)
        results = study(features, tmp_path / "run", trials=trials, sampler=sampler, **QUICK)
    assert len({trial["knobs"]["rate"] for trial in results["trials"]}) == 4


def test_a_timeout_leaves_the_candidates_and_the_study_can_go_on(features, tmp_path):
    assert len(study(features, tmp_path / "run", timeout=0, **QUICK)["trials"]) == 3
    assert len(study(features, tmp_path / "run", trials=4, **QUICK)["trials"]) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": {"bta": [1, 2]}}, "has bta, and mutual has"),
        ({"space": {"beta": [2, 1]}}, r"as \[lowest, highest\]"),
        ({"space": {"beta": [-1, 1]}}, "zero or more"),
        ({"space": {"beta": [1, 2]}, "beta": 1}, "which an option fixes"),
        ({"space": {"divergence": ["js"]}}, "must be one of"),
        ({"space": {"student_width": [4, 8]}}, "comes from an option"),
        ({"sampler": "tpe"}, "one of optuna.samplers"),
        ({"teachers": 2, "feedback": 1}, "Several teachers stay frozen"),
        ({"teachers": 2, "method": "dml"}, "no use for several teachers"),
    ],
)
def test_a_search_that_cannot_be_is_refused_before_anything_is_written(
    features, tmp_path, options, message
):
    with pytest.raises(InputError, match=message):
        study(features, tmp_path / "run", **QUICK | options)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_search_of_widths_has_a_front_whose_students_export(tmp_path):
    data = write_features(tmp_path / "data")
    run = tmp_path / "run"
    options = {"student_width": None, "passes": 8, "student_passes": 8, "max_parameters": 3000}
    results = study(data, run, trials=8, space={"student_width": [2, 64]}, **QUICK | options)
    sizes = [row["parameters"] for row in results["front"]]
    assert len(sizes) > 1 and sizes == sorted(sizes)
    assert max(trial["parameters"] for trial in results["trials"]) <= 3000
    assert {row["trial"] for row in results["front"]} == {t.number for t in stored(run).best_trials}
    assert "front" in report.figures(run)

    smallest = results["front"][0]
    model, _ = stgraph_kd.export(run, tmp_path / "small.onnx", trial=smallest["trial"])
    scores = stgraph_kd.evaluate(model, data, tmp_path / "scores")["student"]
    assert (scores["parameters"], scores["macro_f1"]) == (sizes[0], smallest["macro_f1"])
    assert load_network(run / "student.safetensors").spec.width == results["knobs"]["student_width"]
    with pytest.raises(InputError, match="Trial 99 is not on a front"):
        stgraph_kd.export(run, tmp_path / "other.onnx", trial=99)


def test_the_sampler_closes_in_on_a_planted_weight_and_names_it():
    def loss(knobs):
        return 0.02 * min(np.log((knobs["beta"] + 1e-3) / 1.5) ** 2, 9)

    for seed in range(3):
        found = simulate(loss, trials=30, seed=seed)
        assert 0.75 < found.best_params["beta"] < 3
        late = [trial.params["beta"] for trial in found.trials[20:]]
        assert np.median(np.abs(np.log(np.array(late) / 1.5))) < 1
        matter = importances(found.trials, MUTUAL)
        assert matter["established"] and next(iter(matter["shares"])) == "beta"


def test_effects_are_found_where_they_are_planted_and_seldom_elsewhere():
    found = simulate(lambda knobs: -0.03 * bool(knobs["gamma"]), trials=6)
    (effect,) = (each for each in term_effects(found.trials, MUTUAL) if each["term"] == "temporal")
    assert effect["established"] and effect["interval"][0] < -0.03 < effect["interval"][1]
    of_nothing = [simulate(lambda _: 0, trials=6, seed=seed).trials for seed in range(60)]
    claims = [any(each["established"] for each in term_effects(t, MUTUAL)) for t in of_nothing]
    assert np.mean(claims) <= 0.1


def test_a_trial_is_pruned_only_at_a_step_that_has_foretold_the_end():
    rng = np.random.default_rng(0)
    earlier = [
        create_trial(value=end, intermediate_values={2: end, 6: rng.random(), 7: end + 0.1})
        for end in np.linspace(0.4, 0.6, 10)
    ]

    def is_pruned(loss, step, others):
        found = optuna.create_study(pruner=CautiousMedianPruner())
        found.add_trials(others)
        (trial := found.ask()).report(loss, step)
        return trial.should_prune()

    assert is_pruned(0.65, 7, earlier) and not is_pruned(0.55, 7, earlier)
    assert not is_pruned(9, 6, earlier) and not is_pruned(9, 7, earlier[:7])
    assert not is_pruned(9, 7, [create_trial(state=TrialState.FAIL)] * 10)
    # Early on, not even where the others' ranks have held.
    assert not is_pruned(9, 2, earlier)


def test_the_objective_is_sklearns_log_loss_and_ignores_overconfidence():
    from sklearn.metrics import log_loss

    rng = np.random.default_rng(0)
    true = rng.dirichlet([0.5] * 5, 20_000)
    labels = (true.cumsum(1) < rng.random((len(true), 1))).sum(1)
    subjects = np.arange(len(true)) % 2
    too_sure = true**2 / (true**2).sum(1, keepdims=True)
    expected = [log_loss(labels[subjects == each], true[subjects == each]) for each in (0, 1)]
    assert log_losses(too_sure, labels, subjects) == pytest.approx(expected, abs=2e-3)


def test_the_quick_forms_of_a_step_compute_what_the_plain_ones_do(monkeypatch):
    torch.manual_seed(0)
    x = torch.randn(3, 9, 6)
    lstm = BidirectionalLSTM(6, 4)
    joined = lstm(x, torch.tensor([9, 5, 1]))
    monkeypatch.setattr("stgraph_kd.models.recurrent._WIDEST_JOINED", 0)
    apart = lstm(x, torch.tensor([9, 5, 1]))
    torch.testing.assert_close(joined, apart)
    gradients = [torch.autograd.grad(y.square().sum(), lstm.parameters()) for y in (joined, apart)]
    torch.testing.assert_close(*gradients)

    layer = DenseAdaptiveAdjacency(6)
    for nodes in range(1, 9):
        differences = (x[:, :nodes, None] - x[:, None, :nodes]).abs()
        torch.testing.assert_close(layer.scores(x[:, :nodes]), differences @ layer.weight / 6**0.5)

    pairs = [[torch.zeros(shape, requires_grad=True) for _ in "ab"] for shape in ((9, 4), (3, 12))]
    optimisers = [
        kind([pair[side] for pair in pairs], lr=0.1, adjust_lr_fn="match_rms_adamw")
        for side, kind in enumerate((BatchedMuon, torch.optim.Muon))
    ]
    for _ in range(3):
        for ours, torchs in pairs:
            ours.grad = torch.randn_like(ours)
            torchs.grad = ours.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for ours, torchs in pairs:  # Torch's iterations are in bfloat16.
        assert (ours - torchs).norm() < 0.05 * torchs.norm()


def test_trials_share_a_frozen_teachers_outputs_and_learn_the_same(features, tmp_path, monkeypatch):
    options = QUICK | {"trials": 4, "workers": 1}
    shared = study(features, tmp_path / "shared", **options)["trials"]
    monkeypatch.setattr("stgraph_kd.training.teacher_outputs._MOST_BYTES", 0)
    assert study(features, tmp_path / "each its own", **options)["trials"] == shared


@pytest.mark.parametrize(("space", "is_searched"), [({}, False), ({"rate": [0.5, 2]}, True)])
def test_short_trials_search_the_learning_rate_only_if_asked(
    features, tmp_path, space, is_searched
):
    options = QUICK | {"trials": 1, "passes": 2, "trial_passes": 1, "space": space}
    assert ("rate" in study(features, tmp_path / "run", **options)["searched"]) == is_searched
