"""A headband beside the PSG, with its own clock, rate and start."""

import re
from datetime import datetime, timedelta

import edfio
import numpy as np
import pytest
import soxr

import stgraph_kd
from stgraph_kd.config import ReadingSettings
from stgraph_kd.io.cohorts.opening import open_cohort
from stgraph_kd.simulation.physiology import draw_signals, draw_stages
from stgraph_kd.sleep import STAGES
from stgraph_kd.staging import Stager

BEGAN = datetime(2021, 3, 1, 23, 58)
PSG = ("F3-M2", "C3-M2", "O1-M2", "E1-M2")


def write(path, signals, labels, rate, clock):
    path.parent.mkdir(parents=True, exist_ok=True)
    whole = signals.shape[1] // rate * rate
    stored = [
        edfio.EdfSignal(samples[:whole].astype(float), rate, label=label, physical_dimension="uV")
        for samples, label in zip(signals, labels, strict=True)
    ]
    dated = clock and {
        "recording": edfio.Recording(startdate=clock.date()),
        "starttime": clock.time(),
    }
    edfio.Edf(stored, **dated or {}).write(path)


def simulate(seed, epochs=240, stages=None):
    """The stages, the PSG and what a forehead shows, at 100 Hz."""
    rng = np.random.default_rng(seed)
    stages = draw_stages(epochs, rng) if stages is None else stages
    signals = draw_signals(stages, (*PSG, "Fp1-M2"), 100, rng).swapaxes(0, 1).reshape(5, -1)
    return stages, signals[:4], -0.6 * signals[4:] + rng.normal(0, 2, signals[4:].shape)


def write_headband(
    path, forehead, *, start=100.37, drift=1e-4, clock_error=0, label="HB_1", rate=256
):
    """It begins `start` seconds after the PSG, and its second is `drift` too short."""
    if start < 0:
        forehead = np.concatenate([forehead[:, : round(-100 * start)], forehead], 1)
    samples = soxr.resample(forehead[:, max(round(100 * start), 0) :].T, 100, rate * (1 + drift)).T
    clock = None if clock_error is None else BEGAN + timedelta(seconds=round(start) + clock_error)
    write(path, samples, [label], rate, clock)


def joined(folder, seed=0, forehead=None, **options):
    stages, psg, own = simulate(seed)
    write(folder / "psg.edf", psg, PSG, 100, BEGAN)
    write_headband(folder / "band.edf", own if forehead is None else forehead, **options)
    (folder / "psg.txt").write_text("\n".join(STAGES[stage] for stage in stages))
    (folder / "manifest.csv").write_text(
        "recording,headband,hypnogram,subject\npsg.edf,band.edf,psg.txt,a"
    )
    return open_cohort(folder, ReadingSettings()), own[0]


def worst_error(cohort, forehead, channel="HB_1", epochs=(20, 120, 235)):
    """In seconds, over stretches early and late in the night."""
    opened = cohort.nights[0].opened
    read = opened.read(opened.pick([channel])).signals[:, 0]
    lags = []
    for epoch in epochs:
        around = forehead[3000 * epoch - 300 : 3000 * epoch + 3300]
        lags.append(np.correlate(around, read[epoch], "valid").argmax() - 300)
    return np.abs(lags).max() / 100


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"start": -200.81, "drift": -3e-4, "rate": 125},
        {"clock_error": None},
        {"clock_error": 3},
    ],
)
def test_a_headband_is_joined_to_within_a_tenth_of_a_second(tmp_path, options):
    cohort, forehead = joined(tmp_path, **options)
    assert not cohort.faults and not cohort.doubts
    assert worst_error(cohort, forehead) <= 0.05


@pytest.mark.parametrize(("error", "said"), [(3600, "3600 s ahead"), (-20, "20 s behind")])
def test_a_wrong_clock_is_noticed_and_the_signals_decide(tmp_path, error, said):
    cohort, forehead = joined(tmp_path, clock_error=error, start=100.0)
    assert f"the clock of band.edf is {said}" in cohort.doubts[0]
    assert worst_error(cohort, forehead) <= 0.05


@pytest.mark.parametrize(("at", "lost"), [(2000, 2), (3000, 600), (5760, 120), (3300, -5)])
def test_a_headband_that_lost_samples_is_joined_piece_by_piece(tmp_path, at, lost):
    forehead = simulate(0)[2]
    short = np.concatenate([forehead[:, : 100 * at], forehead[:, 100 * (at + lost) :]], 1)
    cohort, _ = joined(tmp_path, forehead=short, start=0)
    (doubt,) = cohort.doubts
    verb, seconds, *place = re.search(r"has (\w+) (\S+) s, about (\d):(\d+):(\d+)", doubt).groups()
    assert (verb, float(seconds)) == ("lost" if lost > 0 else "gained", abs(lost))
    assert abs(np.dot(list(map(int, place)), [3600, 60, 1]) - at) < 60
    assert worst_error(cohort, forehead[0], epochs=(20, 90, 160, 220)) <= 0.05


def test_without_shared_waveforms_the_clock_is_checked_against_the_course_of_the_night(tmp_path):
    same_stages = simulate(7, stages=simulate(0)[0])[2]
    assert "by its clock alone" in joined(tmp_path / "a", forehead=same_stages)[0].doubts[0]
    assert (
        "clock seems wrong by about +"
        in joined(tmp_path / "b", forehead=same_stages, clock_error=900)[0].faults[0]
    )
    assert (
        "cannot be joined" in joined(tmp_path / "c", forehead=simulate(1)[2][:, ::-1])[0].faults[0]
    )


def test_two_devices_share_no_reference_and_no_name(tmp_path):
    cohort, forehead = joined(tmp_path, label="F3-M2")
    cohort.choose_channels(())
    assert cohort.companion_channels == ["F3-M2 (file 2)"]
    assert worst_error(cohort, forehead, "F3-M2 (file 2)") <= 0.05
    montage = joined(tmp_path / "other", label="Fp1-M2")[0].nights[0].opened.montage
    assert montage.find("F3-C3") and not montage.find("Fp1-C3")


@pytest.mark.slow
def test_boas_trains_a_headband_student_from_the_psg_by_itself(tmp_path):
    for number in range(1, 5):
        stages, psg, forehead = simulate(number, 120)
        stem = tmp_path / f"boas/sub-{number}/eeg/sub-{number}_task-Sleep"
        labels = ["PSG_F3", "PSG_C3", "PSG_O1", "PSG_EOG"]
        write(stem.with_name(f"{stem.name}_acq-psg_eeg.edf"), psg, labels, 100, BEGAN)
        write_headband(
            band := stem.with_name(f"{stem.name}_acq-headband_eeg.edf"), forehead, start=0
        )
        rows = "".join(f"{30 * i}\t30\t{stage}\n" for i, stage in enumerate(stages))
        for kind, heading in (("psg", "stage_hum"), ("headband", "stage_ai")):
            events = stem.with_name(f"{stem.name}_acq-{kind}_events.tsv")
            events.write_text(f"onset\tduration\t{heading}\n{rows}")
    results = stgraph_kd.train(
        tmp_path / "boas", tmp_path / "run", passes=120, teacher_width=8, beta=0.1, report=False
    )
    assert results["channels"] == {
        "teacher": ["F3", "C3", "O1", "EOG", "HB_1"],
        "student": ["HB_1"],
    }
    assert results["graph_head"] and results["student"]["accuracy"] > 0.6
    assert np.mean(Stager(tmp_path / "run").stage(band).stages == stages[: len(stages)]) > 0.6
