import optuna
import pytest

import stgraph_kd
from stgraph_kd import InputError, report, study
from stgraph_kd.distill import suggest
from stgraph_kd.models import load_network
from tests.helpers.nights import write_features
from tests.helpers.studies import MUTUAL_SPACE, QUICK_STUDY, load_study


def test_suggest_searches_the_ranges_of_a_study():
    own, ours = (optuna.create_study().ask() for _ in range(2))
    suggest(own)
    MUTUAL_SPACE.suggest(ours, {})
    assert own.distributions.items() < ours.distributions.items()


def test_planned_trials_stay_in_the_users_ranges_and_a_pruner_stops_the_drawn(features, tmp_path):
    space = {"beta": [0.1, 0.5], "divergence": ["tv", "mmd"], "temperature": [2, 4]}
    pruner = optuna.pruners.ThresholdPruner(upper=0.0)
    trials = study(features, tmp_path / "run", trials=4, pruner=pruner, space=space, **QUICK_STUDY)
    for trial in trials["trials"]:
        knobs = trial["knobs"]
        assert 0.1 <= knobs["beta"] <= 0.5 and knobs["divergence"] != "kl"
        assert knobs["temperature"] >= 2
    assert [trial["state"] for trial in trials["trials"]] == ["complete"] * 2 + ["pruned"] * 2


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
        study(features, tmp_path / "run", **QUICK_STUDY | options)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_search_of_widths_has_a_front_whose_students_export(tmp_path):
    data = write_features(tmp_path / "data")
    run = tmp_path / "run"
    options = {"student_width": None, "passes": 8, "student_passes": 8, "max_parameters": 3000}
    results = study(data, run, trials=8, space={"student_width": [2, 64]}, **QUICK_STUDY | options)
    sizes = [row["parameters"] for row in results["front"]]
    assert len(sizes) > 1 and sizes == sorted(sizes)
    assert max(trial["parameters"] for trial in results["trials"]) <= 3000
    assert {row["trial"] for row in results["front"]} == {
        t.number for t in load_study(run).best_trials
    }
    assert "front" in report.figures(run)

    smallest = results["front"][0]
    model, _ = stgraph_kd.export(run, tmp_path / "small.onnx", trial=smallest["trial"])
    scores = stgraph_kd.evaluate(model, data, tmp_path / "scores", report=False)["student"]
    assert (scores["parameters"], scores["macro_f1"]) == (sizes[0], smallest["macro_f1"])
    assert load_network(run / "student.safetensors").spec.width == results["knobs"]["student_width"]
    with pytest.raises(InputError, match="Trial 99 is not on a front"):
        stgraph_kd.export(run, tmp_path / "other.onnx", trial=99)


@pytest.mark.parametrize(("space", "is_searched"), [({}, False), ({"rate": [0.5, 2]}, True)])
def test_short_trials_search_the_learning_rate_only_if_asked(
    features, tmp_path, space, is_searched
):
    options = QUICK_STUDY | {"trials": 1, "passes": 2, "trial_passes": 1, "space": space}
    assert ("rate" in study(features, tmp_path / "run", **options)["searched"]) == is_searched
