from dataclasses import replace

import numpy as np
import pytest
import torch

from stgraph_kd import Adapter, study
from stgraph_kd.config import TrainSettings, TuneSettings
from stgraph_kd.experiment.setup import set_up
from stgraph_kd.experiment.sleep_jobs import single_student_job
from stgraph_kd.experiment.trainers import SleepTrainerFactory, build_trainer
from stgraph_kd.runs import Run
from tests.helpers.nights import write_features


def test_small_networks_get_one_thread_and_large_ones_the_cores(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 6)
    for model, threads in (("stgcn", 1), ("cnn-rnn", 6)):
        with set_up([cohort], tmp_path, TrainSettings(model=model)) as experiment:
            assert SleepTrainerFactory(experiment).threads == torch.get_num_threads() == threads


@pytest.mark.parametrize(("refit", "threads"), [(False, 6), (True, 3)])
def test_a_large_teacher_gets_the_cores_of_waiting_workers(
    cohort, tmp_path, monkeypatch, refit, threads
):
    monkeypatch.setattr("loky.cpu_count", lambda: 6)
    settings = TuneSettings(model="cnn-rnn", workers=3, refit=refit)
    with set_up([cohort], tmp_path, settings) as experiment:
        factory = SleepTrainerFactory(experiment)
        job = single_student_job(experiment, "student")
        assert (factory.threads_for(job.teachers[0]), factory.threads_for(job)) == (threads, 2)


def flat_teacher():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(20, 5))


@pytest.mark.filterwarnings("ignore:The spatial term is dropped")
@pytest.mark.parametrize("case", ["plain", "few labels", "adapter"])
@pytest.mark.slow
def test_the_student_alone_gets_all_that_the_taught_one_gets(features, tmp_path, trainers, case):
    options = {
        "plain": {},
        "few labels": {
            "unlabelled": write_features(tmp_path / "more", 40, 600, seed=1, prefix="u")
        },
        "adapter": {"teacher_adapter": Adapter(flat_teacher)},
    }[case]
    study(
        features,
        tmp_path / "run",
        trials=2,
        passes=1,
        workers=1,
        student_width=4,
        refit=False,
        report=False,
        **options,
    )
    alone, start = trainers["scratch"]
    assert alone.schedule.sequence >= 64 and alone.student.augmentation
    assert (Run(tmp_path / "run").results["passes"]["student"]) == alone.schedule.passes
    x = next(alone.one_pass(np.random.default_rng(0))).student.x

    def augmented(augmentation):
        torch.manual_seed(0)
        return augmentation(x.clone())

    for name in ("trial-00", "trial-01"):
        taught, taught_start = trainers[name]
        augmentation = (taught.teacher if taught.shares_input else taught.student).augmentation
        assert replace(taught.schedule, passes=alone.schedule.passes) == alone.schedule
        torch.testing.assert_close(taught_start, start, atol=0, rtol=0)
        assert augmented(augmentation).equal(augmented(alone.student.augmentation))


def test_a_teacher_of_more_channels_changes_neither_the_students_mask_nor_its_artefacts(
    cohort, tmp_path
):
    settings = TrainSettings(student_channels=["C3-M2"], teacher_width=8, student_width=4)
    with set_up([cohort], tmp_path, settings) as experiment:
        job = single_student_job(experiment, "student")
        teacher = build_trainer(experiment, job.teachers[0]).task.student
        teacher.without_artefacts = lambda night: replace(night, present=night.present & False)
        taught = build_trainer(experiment, job, [teacher]).task.training
        alone = build_trainer(experiment, job.without_teacher("scratch")).task.training
    for taught_night, alone_night in zip(taught.labelled, alone.labelled, strict=True):
        is_students = np.equal(taught_night.channels, "C3-M2")
        assert (taught_night.present == alone_night.present & is_students).all()

    # Offsets are the same for all frames of an epoch, and artefacts are not.
    x = next(taught.one_pass(np.random.default_rng(0))).teacher.x
    for _ in range(30):
        assert (taught.teacher.augmentation(x) - x).std(-2).max() < 1e-3
