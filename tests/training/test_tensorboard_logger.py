import numpy as np
import optuna
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import api_pb2, metadata

import stgraph_kd
from stgraph_kd.runs import open_run


def logs_of(run):
    return {
        folder.name: EventAccumulator(str(folder), {"images": 0}).Reload()
        for folder in (run / "tensorboard").iterdir()
    }


def test_the_first_chart_holds_the_teacher_the_student_and_the_student_alone(run):
    logs = logs_of(run)
    first = min(tag for log in logs.values() for tag in log.Tags()["scalars"])
    assert first == "1. validation/log loss"
    winner = f"final-trial-{open_run(run).results['winner']:02d}"
    having = {name for name, log in logs.items() if first in log.Tags()["scalars"]}
    assert having == {"teacher", "scratch", winner}
    assert {"3. loss/spatial", "2. trials/macro-F1"} <= set(logs["trial-00"].Tags()["scalars"])
    assert len(logs[winner].Tags()["images"]) == 5


def test_hyperparameters_are_declared_as_numbers_and_score_as_in_the_study(run):
    log = logs_of(run)["trial-00"]
    declared = log.PluginTagToContent("hparams")[metadata.EXPERIMENT_TAG]
    columns = metadata.parse_experiment_plugin_data(declared).hparam_infos
    numeric = {each.name for each in columns if each.type == api_pb2.DATA_TYPE_FLOAT64}
    assert numeric == {"beta", "gamma", "logit"}
    (score,) = log.Scalars("5. outcome of a trial/log loss")
    assert score.value == np.float32(open_run(run).results["trials"][0]["log_loss"])


@pytest.mark.slow
def test_short_and_pruned_trials_show_their_graphs_forming(features, tmp_path):
    pruner = optuna.pruners.ThresholdPruner(upper=0.0, n_warmup_steps=2)
    short = {"passes": 3, "student_passes": 3, "teachers": 1, "refit": False, "workers": 1}
    short["freeze_teacher"] = True
    results = stgraph_kd.study(features, tmp_path / "run", trials=10, pruner=pruner, **short)
    assert results["trials"][9]["state"] == "pruned"
    logs = logs_of(tmp_path / "run")
    assert [each.step for each in logs["trial-00"].Images("channel graph")] == [1, 2, 3]
    assert [each.step for each in logs["trial-09"].Images("channel graph")] == [1, 2]
    # The winner had no longer training, and still stands beside the teacher.
    assert len(logs[f"final-trial-{results['winner']:02d}"].Scalars("1. validation/macro-F1")) == 3
