import os

import mne
import numpy as np
import pytest

import stgraph_kd
from stgraph_kd.io import read_night
from stgraph_kd.staging import Stager
from tests.helpers.devices import causal_run
from tests.helpers.nights import CHANNELS, write_features
from tests.helpers.paths import SHARED

# Two test processes share two cores.
os.environ["LOKY_MAX_CPU_COUNT"] = os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["STGRAPH_KD_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seed_torch():
    """Make a test's random tensors independent of the tests that ran before it."""
    import torch  # It must be imported after the number of threads is set.

    torch.manual_seed(0)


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


@pytest.fixture
def features(tmp_path):
    return write_features(tmp_path / "features")


@pytest.fixture
def night(strangers):
    """The path of a recording that `run` has not seen."""
    return strangers / "sim1-001.edf"


@pytest.fixture
def raw(night):
    return mne.io.read_raw_edf(night, preload=True, verbose="error")


@pytest.fixture(scope="session")
def stager(run):
    return Stager(run, threads=1)


@pytest.fixture
def night_epochs(strangers):
    """[epoch, channel, sample] of one night."""
    return read_night(strangers / "sim1-001.edf", channels=CHANNELS).signals


@pytest.fixture
def night_samples(strangers):
    """[channel, sample] of one night."""
    night = read_night(strangers / "sim1-001.edf", channels=CHANNELS)
    return night.signals.swapaxes(0, 1).reshape(len(CHANNELS), -1).astype(float)


@pytest.fixture(scope="session")
def causal(cohort, run, tmp_path_factory):
    """A run with a causal student of two channels."""
    return causal_run(cohort, run, tmp_path_factory.mktemp("causal") / "run", CHANNELS[:2])


@pytest.fixture
def device_samples(strangers):
    """[channel, sample] at 100 Hz, with an offset, a lost electrode and a stretch of noise."""
    night = read_night(strangers / "sim1-001.edf", channels=CHANNELS[:2]).signals
    night[30:40, 0] = 0
    night[60:63] = np.random.default_rng(0).normal(0, 20, (3, 2, 3000))
    return night.swapaxes(0, 1).reshape(2, -1) + 300
