from collections import Counter
from dataclasses import replace

import pytest

from stgraph_kd import study, train
from stgraph_kd.distill import Distiller
from stgraph_kd.models import Network
from stgraph_kd.report.summary import summary
from stgraph_kd.training.checkpoint import Checkpoint
from stgraph_kd.training.sleep_task import SleepTask
from tests.helpers.nights import write_features
from tests.helpers.studies import QUICK_STUDY, SHORT_STUDY
from tests.helpers.training import same_weights


@pytest.mark.slow
def test_several_frozen_teachers_take_turns_and_the_config_trains_the_winner_again(
    features, tmp_path, monkeypatch
):
    turns, teachers = Counter(), []
    terms, teach = SleepTask.terms, Network.forward_as_teacher

    def note_teachers(task, batch, progress):
        teachers[:] = [task.teacher, *task.further_teachers]
        return terms(task, batch, progress)

    def count_turn(teacher, *arguments):
        if len(teachers) > 1 and teacher in teachers:
            turns[teachers.index(teacher)] += 1
        return teach(teacher, *arguments)

    monkeypatch.setattr(SleepTask, "terms", note_teachers)
    monkeypatch.setattr(Network, "forward_as_teacher", count_turn)
    run = tmp_path / "run"
    results = study(
        features, run, trials=2, student_width=4, teachers=4, student_passes=8, **SHORT_STUDY
    )
    assert results["passes"] == {"trial": 2, "student": 8} and results["teachers"] == 4
    assert len(turns) == 4 and len(results["refit"]["subjects"]) == 6
    rows = results["methods"]
    assert rows["all teachers"]["parameters"] == 4 * rows["teacher"]["parameters"]
    assert not same_weights(run, run, "teacher.safetensors", "teacher-2.safetensors")
    assert not same_weights(run, run / "before_refit")

    again = train(None, tmp_path / "again", config=run / "config.toml", report=False)
    assert again["knobs"] == results["knobs"] and same_weights(run, tmp_path / "again")
    assert study(None, run, config=run / "config.toml", workers=1, report=False) == results
    taught = study(
        features,
        tmp_path / "next",
        teacher=run,
        teachers=4,
        trials=1,
        passes=1,
        workers=1,
        report=False,
    )
    assert taught["methods"]["all teachers"]["confusion"] == rows["all teachers"]["confusion"]


@pytest.mark.slow
def test_where_the_teacher_misleads_the_student_alone_is_exported(features, tmp_path, monkeypatch):
    distil = Distiller.forward

    def misled(distiller, teacher, *arguments, **options):
        if teacher is not None:
            teacher = teacher._replace(logits=teacher.logits.roll(1, -1))
        return distil(distiller, teacher, *arguments, **options)

    monkeypatch.setattr(Distiller, "forward", misled)
    run = tmp_path / "run"
    results = study(features, run, trials=2, **QUICK_STUDY | {"passes": 15, "student_passes": 15})
    rows = results["methods"]
    assert results["method"] == "scratch" and "The baseline won" in summary(results)
    assert (
        results["student"]["macro_f1"] == rows["scratch"]["macro_f1"] > rows["mutual"]["macro_f1"]
    )
    train(None, tmp_path / "again", config=run / "config.toml", report=False)
    assert same_weights(run, tmp_path / "again")


def test_one_teacher_is_frozen_in_trials_and_learns_on_in_the_final_training(features, tmp_path):
    run = tmp_path / "run"
    results = study(features, run, trials=1, **QUICK_STUDY)
    assert results["teachers"] == 1
    states = [Checkpoint.load(run / f"work/{n}trial-00.safetensors").states for n in ("", "final-")]
    assert ["teacher" in each for each in states] == [False, True]


@pytest.mark.slow
def test_by_default_two_teachers_share_the_passes_and_the_student_sees_twice_as_much(
    tmp_path, trainers
):
    data = write_features(tmp_path / "data", subjects=6, epochs=2400)
    small = {"teacher_width": 8, "student_width": 4, "refit": False, "report": False}
    train(data, tmp_path / "plain", **small)
    usual = trainers["student"][0].schedule
    run = tmp_path / "run"
    study(data, run, trials=1, workers=1, **small)
    schedules = {name: batches.schedule for name, (batches, _) in trainers.items()}
    assert schedules["teacher"] == schedules["teacher-2"] == replace(usual, passes=20)
    final = schedules["final-trial-00"]
    assert final == schedules["scratch"] and final.passes == 2 * usual.passes
    assert final.steps * final.passes == pytest.approx(usual.steps * usual.passes, rel=0.1)

    train(None, tmp_path / "again", config=run / "config.toml", report=False)
    assert same_weights(run, tmp_path / "again")
