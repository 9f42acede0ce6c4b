"""A student on another amplifier, and on how sure it may be."""

import csv
import re
import warnings
from pathlib import Path

import edfio
import numpy as np
import pytest
import soxr
import torch
from scipy import signal

import stgraph_kd
from stgraph_kd import InputError, InputWarning
from stgraph_kd.data import SleepGraph
from stgraph_kd.data.background import background
from stgraph_kd.io import read_night
from stgraph_kd.metrics.calibration import accuracy_after_review, fit_temperature, reliability
from stgraph_kd.models import load_network
from stgraph_kd.runs import open_run
from stgraph_kd.sleep import most_likely
from stgraph_kd.staging import Stager, Staging
from tests.conftest import CHANNELS

FORMAT_1 = Path(__file__).with_name("format_1")
RNG = np.random.default_rng(0)


def filtered(hertz, kind):
    return lambda x: signal.sosfiltfilt(signal.butter(4, hertz, kind, fs=100, output="sos"), x)


@pytest.fixture(scope="module")
def signals(strangers):
    """[channel, sample] of one night."""
    night = read_night(strangers / "sim1-001.edf", channels=CHANNELS)
    return night.signals.swapaxes(0, 1).reshape(len(CHANNELS), -1).astype(float)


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
        (lambda x: x + RNG.normal(size=x.shape), 100, 0.9),
    ],
    ids=["quiet", "loud", "low-pass", "high-pass", "64 Hz", "noise"],
)
def test_another_amplifier_gives_the_same_stages_and_no_doubt(
    run, signals, tmp_path, change, rate, least
):
    at_home = stage(run, write(tmp_path / "home.edf", signals))
    abroad = stage(run, write(tmp_path / "abroad.edf", change(signals), rate))
    assert len(set(at_home.names)) >= 4
    assert np.mean(at_home.stages == abroad.stages) >= least
    assert np.mean(abroad.quality < 0.5) < 0.03 and (abroad.stages >= 0).all()
    assert not [doubt for doubt in abroad.doubts if rate == 100 or "is not EEG" not in doubt]


def test_the_background_follows_a_filter_and_hardly_moves_with_added_wake():
    night = torch.randn(1, 900, 2, 24) + torch.randn(1, 900, 1, 1)
    weights = torch.ones(1, 900, 2, 1)
    level = background(night, weights)
    response = torch.linspace(1, -4, 24)
    torch.testing.assert_close(
        background(night + response, weights), level + response, atol=1e-3, rtol=0
    )
    awake = torch.cat([night, 3 + night[:, :450]], 1)
    assert (background(awake, torch.ones(1, 1350, 2, 1)) - level).max() < 0.5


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
def test_what_a_student_cannot_absorb_is_named_with_its_band(run, signals, tmp_path, change, doubt):
    with pytest.warns(InputWarning) as caught:
        Stager(run).stage(write(tmp_path / "night.edf", change(signals)))
    assert any(re.search(doubt, str(each.message)) for each in caught)


def test_a_student_of_format_1_names_a_low_rate_and_a_night_of_noise(signals, tmp_path):
    assert "sampled at 64 Hz" in " ".join(
        stage(FORMAT_1, write(tmp_path / "a.edf", signals, 64)).doubts
    )
    assert "sampled at" not in " ".join(
        stage(FORMAT_1, write(tmp_path / "b.edf", signals, 128)).doubts
    )
    noise = RNG.normal(0, 20, (len(CHANNELS), 3 * 360_000))
    assert "the same all night" in " ".join(
        stage(FORMAT_1, write(tmp_path / "c.edf", noise)).doubts
    )


@pytest.mark.slow
def test_doubts_reach_the_results_and_the_report_without_their_folder(
    run, strangers, signals, tmp_path
):
    (home := tmp_path / "Smith").mkdir()
    write(home / "n1.edf", filtered(12, "low")(signals))
    (home / "n1.txt").write_text((strangers / "sim1-002.txt").read_text())
    with pytest.warns(InputWarning):
        results = stgraph_kd.evaluate(run, home, tmp_path / "out", trust_labels=True)
    assert any(each.startswith("n1.edf: C3-M2 has") for each in results["doubts"])
    assert "n1.edf: C3-M2 has" in (tmp_path / "out/report.html").read_text()
    assert not any("Smith/" in each for each in results["doubts"])


def test_a_temperature_is_found_and_makes_confidence_true():
    true = torch.randn(40_000, 5, generator=torch.Generator().manual_seed(0)).mul(2)
    labels = np.array([RNG.choice(5, p=row) for row in true.double().softmax(1).numpy()])
    too_sure = (2 * true).softmax(1).numpy()
    assert fit_temperature(too_sure, labels, subjects=500) == pytest.approx(2, rel=0.05)
    assert 1.25 < fit_temperature(too_sure, labels, subjects=1) < 1.6
    assert reliability(true.softmax(1).numpy(), labels).error < 0.015
    assert reliability(too_sure, labels).error > 0.1


def test_a_review_mends_the_least_confident_first():
    probabilities = np.array([[0.9, 0.1], [0.6, 0.4], [0.8, 0.2], [0.7, 0.3], [0, 0]])
    found = accuracy_after_review(
        probabilities, np.array([1, 1, 0, 0, 1]), np.array([0, 0.25, 0.75, 1])
    )
    assert found.tolist() == [0.5, 0.75, 0.75, 1]


def test_the_exported_student_has_its_temperature(run, signals):
    network = load_network(run / "student.safetensors")
    assert network.spec.temperature != 1 and "calibration_error" in open_run(run).results
    epochs = torch.tensor(signals.reshape(len(CHANNELS), -1, 3000).swapaxes(0, 1)[:20]).float()
    logits = network(SleepGraph.from_epochs(network.front(epochs), CHANNELS)).logits[0].detach()
    calibrated = (logits / network.spec.temperature).softmax(-1)
    assert (
        np.median(np.abs(Stager(run).probabilities(epochs.numpy()) - calibrated.numpy()).max(1))
        < 1e-3
    )


def test_stretches_to_review_are_in_every_form(tmp_path):
    probabilities = np.tile(np.float32([0.9, 0.1, 0, 0, 0]), (40, 1))
    probabilities[5:8] = probabilities[20:30] = 0.4, 0.3, 0.3, 0, 0
    probabilities[35] = 0
    staged = Staging(most_likely(probabilities), probabilities, ("C3-M2",), None, slice(None))
    assert [each[:2] for each in staged.review] == [(20, 30), (5, 8)]
    rows = list(csv.DictReader(staged.as_csv().decode().splitlines()))
    assert [(rows[i]["confidence"], rows[i]["review"]) for i in (0, 5, 29, 35)] == [
        ("0.90000", ""), ("0.40000", "2"), ("0.40000", "1"), ("", ""),
    ]  # fmt: skip
    assert staged.statistics["confidence"] == pytest.approx(100 * (26 * 0.9 + 13 * 0.4) / 39)
    assert (600, 300, "Review 1") in edfio.read_edf(staged.as_edf()).annotations


@pytest.mark.slow
def test_four_stages_join_the_probabilities_of_light_sleep(run, strangers, tmp_path):
    night = strangers / "sim1-001.edf"
    five = Stager(run).stage(night)
    four = Stager(run).stage(night, four_stages=True)
    np.testing.assert_allclose(four.probabilities[:, 1], five.probabilities[:, 1:3].sum(1))
    assert set(four.names) == {"W", "light", "deep", "REM"}
    assert four.statistics["minutes_light"] == four.names.count("light") / 2

    stgraph_kd.stage(run, night, tmp_path / "staged", four_stages=True, picture=True, edf=True)
    assert "p_W,p_light,p_deep,p_REM" in (tmp_path / "staged/sim1-001.csv").read_text()
    with pytest.raises(InputError, match="another number"):
        stgraph_kd.stage(run, night, tmp_path / "staged")
    scores = stgraph_kd.evaluate(run, strangers, tmp_path / "scores", four_stages=True)["student"]
    stages = np.concatenate(
        [
            read_night(strangers / f"sim1-00{n}.edf", strangers / f"sim1-00{n}.txt").stages
            for n in (1, 2)
        ]
    )
    assert list(scores["f1"]) == ["W", "light", "deep", "REM"]
    assert np.sum(scores["confusion"][1]) == np.isin(stages, (1, 2)).sum()
