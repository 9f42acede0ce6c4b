import mne
import numpy as np
import pytest

import stgraph_kd
from stgraph_kd import InputWarning
from stgraph_kd.io import read_night
from stgraph_kd.runs import open_run
from stgraph_kd.staging import Stager
from tests.helpers.signals import NOT_EEG, agreement, as_raw


@pytest.mark.parametrize("fault", ["white noise", "spikes", "saturation", "tone"])
def test_epochs_that_are_not_eeg_are_unscored_and_counted(stager, night_epochs, fault):
    night_epochs[50:60] = NOT_EEG[fault]
    with pytest.warns(InputWarning, match="is not EEG in 1"):
        staged = stager.stage(as_raw(night_epochs))
    assert np.flatnonzero(staged.stages < 0).tolist() == list(range(50, 60))
    assert staged.quality.shape == (120, 4) and (staged.quality[50:60] < 0.5).all()
    assert np.median(staged.quality) > 0.9


def test_a_bad_channel_is_left_out_as_a_flat_one_is(stager, night_epochs):
    night_epochs[50:60, 1] = 0
    without = stager.run(night_epochs)
    night_epochs[50:60, 1:2] = NOT_EEG["spikes"]
    spoilt = stager.run(night_epochs)
    assert not without.quality[50:60, 1].any() and (spoilt.quality[50:60, 1] > 0).all()
    assert np.abs(spoilt.probabilities - without.probabilities)[50:60].mean() < 0.02
    assert agreement(spoilt.probabilities, without.probabilities) > 0.98
    assert without.probabilities[50:60].sum() == pytest.approx(10)


def test_the_other_channels_outvote_one_that_is_spoilt_all_night(stager, night_epochs):
    night_epochs[:, 0] += 5 * np.resize(NOT_EEG["steady noise"], (120, 3000))
    is_used = stager.run(night_epochs).quality >= 0.5
    assert is_used[:, 0].mean() < 0.1 and is_used[:, 1:].mean() > 0.95


def test_the_graph_shows_whom_it_trusts(run):
    of_edges, with_detector = open_run(run).read_arrays("graphs.npz")["student_spoilt"]
    assert with_detector[40:80].mean() < 0.1 < 0.7 < with_detector[:40].mean()
    assert of_edges[40:80].mean() > with_detector[40:80].mean()
    assert {"quality", "outvoting"} <= {path.stem for path in (run / "figures").iterdir()}


def test_a_model_of_one_montage_gives_no_stage_without_a_channel(cohort, night_epochs, tmp_path):
    stgraph_kd.train(
        cohort, tmp_path, model="graphsleepnet", method="scratch", passes=1, report=False
    )
    night_epochs[10:20, 0] = 0
    night_epochs[50:60, 2:3] = NOT_EEG["saturation"]
    has_stage = Stager(tmp_path).probabilities(night_epochs).any(1)
    assert not has_stage[np.r_[10:20, 50:60]].any() and has_stage.sum() > 90


@pytest.mark.slow
def test_a_chin_is_not_taken_for_noise_and_cannot_stage_alone(tmp_path):
    data = stgraph_kd.simulate(tmp_path / "data", subjects=4, hours=1, channels=["C3-M2", "Chin"])
    stgraph_kd.train(data, tmp_path / "run", method="scratch", passes=1, report=False)
    stager = Stager(tmp_path / "run")
    night = read_night(data / "sim0-001.edf", channels=stager.card.channels).signals
    assert (stager.run(night).quality >= 0.5).mean() > 0.95
    night[50:60, :1] = NOT_EEG["saturation"]
    assert not stager.probabilities(night)[50:60].any()


@pytest.mark.slow
def test_real_artefacts_get_no_stage_and_a_real_headbands_good_channels_do(shared, tmp_path):
    """The detector is that of a student of four real people, who is tested on a fifth."""
    (tmp_path / "data").mkdir()
    excerpts = sorted((shared / "sleep-edf-excerpts").glob("SC4??1.npz"))[1:6]
    for path in excerpts:
        night = np.load(path)
        seconds = night["signals"] * night["scale_uv"]
        signals = np.concatenate([seconds, seconds[..., ::-1]] * 3, -1)
        if path != excerpts[-1]:
            info = mne.create_info(["Fpz-Cz"], 100, "eeg")
            raw = mne.io.RawArray(1e-6 * signals.reshape(1, -1), info, verbose="error")
            raw.export(tmp_path / f"data/{path.stem}E0.edf", verbose="error")
            (tmp_path / f"data/{path.stem}E0.txt").write_text("\n".join(night["stages"]))
    stgraph_kd.train(tmp_path / "data", tmp_path / "run", method="scratch", passes=1, report=False)
    stager = Stager(tmp_path / "run")

    people = [np.load(path) for path in sorted((shared / "lode").glob("*.npz"))]
    clips = np.concatenate([each["signals"] * each["scale_uv"] for each in people])
    is_bad = np.concatenate([each["bad"] for each in people])
    artefacts = clips[is_bad][::4][:60].reshape(240, 1, 3000)
    signals[300:540] += artefacts - artefacts.mean(-1, keepdims=True)
    has_stage = stager.probabilities(signals).any(1)
    assert has_stage[300:540].mean() < 0.15
    assert np.delete(has_stage, range(300, 540)).mean() > 0.97
    good = [stager.probabilities(clip.reshape(4, 1, 3000)).any(1) for clip in clips[~is_bad][::5]]
    assert np.mean(good) > 0.96
