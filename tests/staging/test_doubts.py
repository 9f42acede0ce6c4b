import csv
import re
import shutil
import warnings

import edfio
import numpy as np
import pytest
import soxr
from scipy import signal

import stgraph_kd
from stgraph_kd import InputWarning
from stgraph_kd.sleep import one_hot
from stgraph_kd.staging import Stager, Staging
from tests.helpers.nights import CHANNELS
from tests.helpers.paths import TESTS
from tests.helpers.signals import as_raw


def filtered(hertz, kind):
    return lambda x: signal.sosfiltfilt(signal.butter(4, hertz, kind, fs=100, output="sos"), x)


def write(path, signals, rate=100):
    signals = soxr.resample(signals.T, 100, rate).T
    stored = [
        edfio.EdfSignal(samples.copy(), rate, label=name, physical_dimension="uV")
        for name, samples in zip(CHANNELS, signals, strict=True)
    ]
    edfio.Edf(stored).write(path)
    return path


def stage(model, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)
        return Stager(model).stage(path)


@pytest.mark.parametrize(
    ("change", "rate", "least"),
    [
        (lambda x: x / 3, 100, 0.98),
        (lambda x: x * 4, 100, 0.98),
        (filtered(30, "low"), 100, 0.9),
        (filtered(1, "high"), 100, 0.9),
        (lambda x: x, 64, 0.9),
        (lambda x: x + np.random.default_rng(0).normal(size=x.shape), 100, 0.9),
    ],
    ids=["quiet", "loud", "low-pass", "high-pass", "64 Hz", "noise"],
)
def test_another_amplifier_gives_the_same_stages_and_no_doubt(
    run, night_samples, tmp_path, change, rate, least
):
    at_home = stage(run, write(tmp_path / "home.edf", night_samples))
    abroad = stage(run, write(tmp_path / "abroad.edf", change(night_samples), rate))
    assert len(set(at_home.names)) >= 4
    assert np.mean(at_home.stages == abroad.stages) >= least
    assert np.mean(abroad.quality < 0.5) < 0.03 and (abroad.stages >= 0).all()
    assert not [doubt for doubt in abroad.doubts if rate == 100 or "is not EEG" not in doubt]


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        (filtered(12, "low"), r"C3-M2 has \d+ dB less power from 16 to 23 Hz .* Check its filters"),
        (
            lambda x: x + 3 * np.diff(x[::-1], 2, prepend=0, append=0),
            "dB more power from 30 to 40 Hz",
        ),
    ],
)
def test_what_a_student_cannot_absorb_is_named_with_its_band(
    run, night_samples, tmp_path, change, doubt
):
    with pytest.warns(InputWarning) as caught:
        Stager(run).stage(write(tmp_path / "night.edf", change(night_samples)))
    assert any(re.search(doubt, str(each.message)) for each in caught)


def test_a_student_of_format_1_names_a_low_rate_and_a_night_of_noise(night_samples, tmp_path):
    assert "sampled at 64 Hz" in " ".join(
        stage(TESTS / "format_1", write(tmp_path / "a.edf", night_samples, 64)).doubts
    )
    assert "sampled at" not in " ".join(
        stage(TESTS / "format_1", write(tmp_path / "b.edf", night_samples, 128)).doubts
    )
    noise = np.random.default_rng(0).normal(0, 20, (len(CHANNELS), 3 * 360_000))
    assert "the same all night" in " ".join(
        stage(TESTS / "format_1", write(tmp_path / "c.edf", noise)).doubts
    )


@pytest.mark.slow
def test_doubts_reach_the_results_and_the_report_without_their_folder(
    run, strangers, night_samples, tmp_path
):
    (home := tmp_path / "Smith").mkdir()
    write(home / "n1.edf", filtered(12, "low")(night_samples))
    (home / "n1.txt").write_text((strangers / "sim1-002.txt").read_text())
    with pytest.warns(InputWarning):
        results = stgraph_kd.evaluate(run, home, tmp_path / "out", trust_labels=True)
    assert any(each.startswith("n1.edf: C3-M2 has") for each in results["doubts"])
    assert "n1.edf: C3-M2 has" in (tmp_path / "out/report.html").read_text()
    assert not any("Smith/" in each for each in results["doubts"])


def test_a_short_recording_says_that_it_cannot_be_judged(stager, night_epochs):
    with pytest.warns(InputWarning, match="only 4 minutes can be staged"):
        stager.stage(as_raw(night_epochs[:8]))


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


@pytest.mark.filterwarnings("ignore:.*C3-M2 is not EEG")
def test_an_amplitude_far_from_the_training_data_is_flagged(run, raw):
    raw.apply_function(lambda x: 15 * x, picks="C3-M2")
    with pytest.warns(InputWarning, match="amplitude of C3-M2"):
        assert Stager(run).stage(raw).doubts
