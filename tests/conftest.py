import os
from pathlib import Path

import numpy as np
import pytest

import stgraph_kd
from stgraph_kd.sleep import STAGES

# Two test processes share two cores.
os.environ["LOKY_MAX_CPU_COUNT"] = os.environ["OMP_NUM_THREADS"] = "1"

CHANNELS = ("F3-M2", "C3-M2", "O1-M2", "E1-M2")
SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["STGRAPH_KD_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("the real and awkward files in ../shared/data are absent")
    return SHARED / "data"


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """Six short simulated nights of four channels."""
    folder = tmp_path_factory.mktemp("data") / "lab"
    return stgraph_kd.simulate(folder, subjects=6, hours=1, channels=CHANNELS)


@pytest.fixture(scope="session")
def run(cohort, tmp_path_factory):
    """A finished study with a student that has learned."""
    out = tmp_path_factory.mktemp("runs") / "study"
    short = {"passes": 80, "trial_passes": 10, "student_passes": 80, "teachers": 1, "refit": False}
    stgraph_kd.study(cohort, out, trials=3, workers=1, teacher_width=24, **short)
    return out


@pytest.fixture(scope="session")
def strangers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "clinic"
    return stgraph_kd.simulate(folder, subjects=2, hours=1, channels=CHANNELS, sfreq=128, seed=1)


@pytest.fixture
def no_report(monkeypatch):
    """Drawing takes longer than these tests' training, and has tests of its own."""
    monkeypatch.setattr("stgraph_kd.report.page.write_report", lambda *_: None)
    logger = "stgraph_kd.training.tensorboard_logger.TensorBoardLogger"
    for drawing in ("log_pictures", "log_graphs"):
        monkeypatch.setattr(f"{logger}.{drawing}", lambda *_: None)


@pytest.fixture
def trainers(monkeypatch):
    """By job, the trainer and the weights that it began with."""
    from stgraph_kd.experiment.trainers import SleepTrainerFactory

    found, build = {}, SleepTrainerFactory.build_trainer

    def watched(trainers, job, teachers):
        trainer = build(trainers, job, teachers)
        start = {k: v.clone() for k, v in trainer.task.student.state_dict().items()}
        found[job.name] = trainer.task.training, start
        return trainer

    monkeypatch.setattr(SleepTrainerFactory, "build_trainer", watched)
    return found


def write_features(folder, subjects=6, epochs=100, channels=CHANNELS, seed=0, prefix="s"):
    """Feature nights in which one noisy feature stands for each stage."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(subjects):
        rng = np.random.default_rng([seed, number])
        stages = np.repeat(rng.permutation(epochs // 5) % 5, 5)
        features = 3 * np.eye(5)[stages][:, None] + rng.normal(size=(epochs, len(channels), 5))
        names = np.array(STAGES)[stages]
        np.savez(
            folder / f"{prefix}{number}.npz",
            features=features,
            channels=channels,
            stages=names,
            subject=f"{prefix}{number}",
        )
    return folder


def edit_night(path, **changes):
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {name: change(arrays[name]) for name, change in changes.items()})


@pytest.fixture
def features(tmp_path):
    return write_features(tmp_path / "features")
