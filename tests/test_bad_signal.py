"""Artefacts, changes of gain, damaged samples, and saying so where a student is used."""

import csv
import shutil
from pathlib import Path

import mne
import numpy as np
import onnxruntime
import pytest
import torch

import stgraph_kd
from stgraph_kd import InputWarning
from stgraph_kd.data.background import gain_changes
from stgraph_kd.data.quality import SIGNAL_TESTS, SignalQuality
from stgraph_kd.data.running_means import RunningState, exponential_mean, moving_mean
from stgraph_kd.io import read_night
from stgraph_kd.runs import open_run
from stgraph_kd.sleep import most_likely, one_hot
from stgraph_kd.staging import Stager, Staging
from tests.conftest import CHANNELS

RNG = np.random.default_rng(0)
SECONDS = np.arange(30_000) / 100
BEATS = np.exp(-((((SECONDS + 0.4) % 0.93 - 0.4) / 0.015) ** 2))
#: Ten epochs of each.
NOT_EEG = {
    name: samples.reshape(10, 1, 3000)
    for name, samples in {
        "white noise": RNG.normal(0, 20, 30_000),
        "steady noise": RNG.normal(0, 5, 30_000).cumsum() + RNG.normal(0, 10, 30_000),
        "spikes": 500 * BEATS + RNG.normal(0, 3, 30_000),
        "saturation": 500 * np.sign(np.sin(2 * np.pi * 0.7 * SECONDS)),
        "tone": 100 * np.sin(2 * np.pi * 40 * SECONDS) + RNG.normal(0, 2, 30_000),
    }.items()
}


@pytest.fixture(scope="module")
def stager(run):
    return Stager(run, threads=1)


@pytest.fixture
def epochs(strangers):
    return read_night(strangers / "sim1-001.edf", channels=CHANNELS).signals


def as_raw(epochs, rate=100):
    samples = 1e-6 * epochs.swapaxes(0, 1).reshape(len(CHANNELS), -1).astype(float)
    return mne.io.RawArray(samples, mne.create_info(CHANNELS, rate, "eeg"), verbose="error")


def agreement(first, second):
    return np.mean(most_likely(first) == most_likely(second))


@pytest.mark.parametrize("fault", ["white noise", "spikes", "saturation", "tone"])
def test_epochs_that_are_not_eeg_are_unscored_and_counted(stager, epochs, fault):
    epochs[50:60] = NOT_EEG[fault]
    with pytest.warns(InputWarning, match="is not EEG in 1"):
        staged = stager.stage(as_raw(epochs))
    assert np.flatnonzero(staged.stages < 0).tolist() == list(range(50, 60))
    assert staged.quality.shape == (120, 4) and (staged.quality[50:60] < 0.5).all()
    assert np.median(staged.quality) > 0.9


def test_a_bad_channel_is_left_out_as_a_flat_one_is(stager, epochs):
    epochs[50:60, 1] = 0
    without = stager.run(epochs)
    epochs[50:60, 1:2] = NOT_EEG["spikes"]
    spoilt = stager.run(epochs)
    assert not without.quality[50:60, 1].any() and (spoilt.quality[50:60, 1] > 0).all()
    assert np.abs(spoilt.probabilities - without.probabilities)[50:60].mean() < 0.02
    assert agreement(spoilt.probabilities, without.probabilities) > 0.98
    assert without.probabilities[50:60].sum() == pytest.approx(10)


def test_the_other_channels_outvote_one_that_is_spoilt_all_night(stager, epochs):
    epochs[:, 0] += 5 * np.resize(NOT_EEG["steady noise"], (120, 3000))
    is_used = stager.run(epochs).quality >= 0.5
    assert is_used[:, 0].mean() < 0.1 and is_used[:, 1:].mean() > 0.95


def test_the_graph_shows_whom_it_trusts(run):
    of_edges, with_detector = open_run(run).read_arrays("graphs.npz")["student_spoilt"]
    assert with_detector[40:80].mean() < 0.1 < 0.7 < with_detector[:40].mean()
    assert of_edges[40:80].mean() > with_detector[40:80].mean()
    assert {"quality", "outvoting"} <= {path.stem for path in (run / "figures").iterdir()}


@pytest.mark.parametrize("gain", [0.25, 0.5, 2, 4])
def test_a_step_in_gain_changes_few_stages(stager, epochs, gain):
    night = np.concatenate([epochs] * 8)
    usual = stager.probabilities(night)
    night[480:] *= gain
    changed = stager.probabilities(night)
    has_stage = changed.any(1)
    assert has_stage.mean() > 0.93 and agreement(changed[has_stage], usual[has_stage]) > 0.97


def test_a_quiet_start_does_not_become_the_background(stager, epochs):
    quiet = np.concatenate([epochs[:60] / 10, epochs])
    assert agreement(stager.probabilities(quiet)[60:], stager.probabilities(epochs)) > 0.88


def test_a_night_of_one_gain_is_left_alone_and_steps_are_measured():
    spectra = torch.randn(1, 900, 1, 24) + 0.4 * torch.randn(1, 900, 1, 1)
    weights = torch.ones(1, 900, 1, 1)
    assert gain_changes(spectra, weights).abs().max() < 0.01
    steps = torch.zeros(1, 900, 1, 1)
    steps[:, 200:260] = -4.6
    steps[:, 500:] = 2.8
    errors = gain_changes(spectra + steps, weights) - steps
    assert (errors - errors.median()).abs().quantile(0.95) < 0.25


def test_running_means_go_on_from_call_to_call_and_stay_finite_for_a_week():
    values = torch.randn(1, 20_160, 2, 3)
    weights = (torch.rand(1, 20_160, 2, 1) < 0.9).float()

    def means(epochs, running_state):
        given = values[:, epochs], weights[:, epochs]
        fading = exponential_mean(*given, given[1] / 40, True, running_state)
        return torch.cat([fading, moving_mean(*given, 8, True, running_state)], -1)

    running_state = RunningState(torch.zeros(2, 32))
    parts = []
    for epochs in (slice(0, 1), slice(1, 20_000), slice(20_000, 20_001), slice(20_001, None)):
        parts.append(means(epochs, running_state))
        running_state = RunningState(running_state.next_values())
    whole = means(slice(None), None)
    torch.testing.assert_close(torch.cat(parts, 1), whole, atol=1e-3, rtol=0)
    live = values[0, -8:, 0][weights[0, -8:, 0, 0] > 0]
    torch.testing.assert_close(whole[0, -1, 0, 3:], live.mean(0), atol=1e-3, rtol=0)


@pytest.mark.parametrize("model", ["new", "format_3"])
def test_one_absurd_sample_costs_one_epoch_of_one_channel(run, epochs, model):
    stager = Stager(run if model == "new" else Path(__file__).with_name(model))
    usual = stager.probabilities(epochs)
    epochs[30, 0, 5] = 1e20
    assert agreement(stager.probabilities(epochs), usual) > 0.97
    assert agreement(stager.stage(as_raw(epochs)).probabilities, usual) > 0.97


def test_the_file_itself_makes_no_stage_of_an_absurd_sample_or_nan(run, epochs):
    session = onnxruntime.InferenceSession(run / "student.onnx")
    epochs[30, :, 5] = 1e20
    (probabilities,) = session.run(None, {"signals": epochs})
    assert np.flatnonzero(~probabilities.any(1)).tolist() == [30]
    assert most_likely(np.full((1, 5), np.nan)).tolist() == [-1]


def test_an_offset_changes_no_stage(stager, epochs):
    raw = as_raw(epochs).resample(128, verbose="error")
    usual = stager.stage(raw).probabilities
    raw._data += 0.3
    np.testing.assert_allclose(stager.stage(raw).probabilities, usual, atol=0.05)


def test_a_channel_that_is_marked_bad_is_not_read(stager, epochs):
    raw = as_raw(epochs)
    raw.info["bads"] = ["C3-M2"]
    with pytest.warns(InputWarning, match="C3-M2 is (marked as bad|dead)"):
        staged = stager.stage(raw)
    epochs[:, 1] = 0
    np.testing.assert_allclose(staged.probabilities, stager.probabilities(epochs), atol=1e-3)


def test_a_model_of_one_montage_gives_no_stage_without_a_channel(cohort, epochs, tmp_path):
    stgraph_kd.train(
        cohort, tmp_path, model="graphsleepnet", method="scratch", passes=1, report=False
    )
    epochs[10:20, 0] = 0
    epochs[50:60, 2:3] = NOT_EEG["saturation"]
    has_stage = Stager(tmp_path).probabilities(epochs).any(1)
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


@pytest.mark.parametrize("test", SIGNAL_TESTS)
def test_each_fixed_test_of_format_3_finds_its_artefact(test):
    scores = SignalQuality()(torch.tensor(NOT_EEG[test][:, 0]).float())
    assert (scores[:, SIGNAL_TESTS.index(test)] < 1).sum() >= 8


def test_a_short_recording_says_that_it_cannot_be_judged(stager, epochs):
    with pytest.warns(InputWarning, match="only 4 minutes can be staged"):
        stager.stage(as_raw(epochs[:8]))


def test_an_early_rem_latency_from_stray_epochs_is_marked():
    stages = np.repeat([0, 2, 4, 2, 4], [10, 6, 2, 150, 20])
    staged = Staging(stages, 0.1 + 0.5 * one_hot(stages), (), None, slice(None))
    assert staged.statistics["rem_latency"] == 3
    assert staged.fragile_statistics["rem_latency"] == 79
    assert "without which it is 79 minutes" in staged.doubts_on_statistics()[0]
    assert not Staging(stages[18:], one_hot(stages[18:]), (), None, slice(None)).fragile_statistics


def test_a_failed_training_and_a_lack_of_calibration_travel_with_the_file(features, tmp_path):
    (tmp_path / "lists").mkdir()
    for path in features.iterdir():
        stages = np.load(path)["stages"]
        np.savez(path, **{k: v for k, v in np.load(path).items() if k != "stages"})
        without_rem = np.where(stages == "REM", "W", stages)
        (tmp_path / f"lists/{path.stem}.txt").write_text("\n".join(without_rem))
    options = {"teacher_outputs": [tmp_path / "lists"], "passes": 1, "report": False}
    stgraph_kd.train(features, tmp_path / "run", method="scratch", **options)
    with pytest.warns(InputWarning, match="failed a check in training") as caught:
        model, _ = stgraph_kd.export(tmp_path / "run", tmp_path / "far.onnx")
    assert any("never saw REM" in str(each.message) for each in caught)
    shutil.rmtree(tmp_path / "run")
    with pytest.warns(InputWarning, match="failed a check in training"):
        staged = stgraph_kd.stage(model, features / "s0.npz", tmp_path / "staged")
    assert "(not calibrated)" in staged.describe(features / "s0.npz")
    with (tmp_path / "staged/sleep_statistics.csv").open() as file:
        assert next(csv.DictReader(file))["calibrated"] == "no"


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
