"""Real files, and the awkward cases with their expected outcomes."""

import csv
import json
import warnings
from collections import Counter
from datetime import datetime

import edfio
import mne
import numpy as np
import openpyxl
import pytest

from stgraph_kd import InputError
from stgraph_kd.io import find_nights, read_hypnogram, read_night
from stgraph_kd.io.channels import CHANNEL_SETS
from stgraph_kd.io.montage import Montage
from tests.conftest import SHARED
from tests.io.files import heard, names

EXPECTED = SHARED / "data/awkward/expected.json"
CASES = json.loads(EXPECTED.read_text()) if EXPECTED.exists() else {"absent": None}
REASONS = {
    "zero_range": "calibrated",
    "duplicate_labels": "'#1' or '#2'",
    "html_as_edf": "web page",
    "pages_20s": "20-second",
    "labels_far_too_many": "206 labels",
    "ambiguous_4": "`coding`",
}


def calls(name, files):
    if name == "alias_variants":
        return [(file, None) for file in files]
    if name == "nsrr_xml":
        return [(files[0], file) for file in files[1:]]
    return [(files[0], files[1] if len(files) > 1 else None)]


@pytest.mark.parametrize("name", CASES)
def test_awkward_case_has_its_expected_outcome(shared, name):
    case = CASES[name]
    coding = "isruc" if name == "isruc_rec" else None
    for recording, hypnogram in calls(name, [shared / "awkward" / name / f for f in case["files"]]):
        if case["outcome"] == "refuse":
            with pytest.raises(InputError, match=REASONS[name]):
                read_night(recording, hypnogram)
            continue
        with warnings.catch_warnings(record=True) as doubts:
            warnings.simplefilter("always")
            night = read_night(recording, hypnogram, coding=coding)
        assert bool(doubts) == (case["outcome"] == "warn"), [str(d.message) for d in doubts]
        assert night.start == case["grid_start_s"]
        assert len(night.signals) == len(case["stages"])
        if hypnogram:
            assert names(night.stages) == case["stages"]
        stages, amplitudes = heard(night)
        scored = [i for i, stage in enumerate(case["stages"]) if stage != "?"]
        assert [stages[i] for i in scored] == [case["stages"][i] for i in scored]
        assert amplitudes[scored] == pytest.approx(5e-5 if name == "unit_wrong" else 50, rel=0.02)
        if "start" in case:
            assert night.clock == datetime.fromisoformat(case["start"])


def test_awkward_details(shared):
    awkward = shared / "awkward"
    plain = read_night(awkward / "plain/a.edf").signals
    assert np.allclose(read_night(awkward / "inverted_range/a.edf").signals, plain, atol=0.05)
    assert read_night(awkward / "alias_variants/c.edf").channels == ("C3-M2",)
    assert names(read_night(awkward / "latin1_notes/a.edf").stages) == CASES["plain"]["stages"]
    alone = read_night(awkward / "mixed_rates/a.edf", channels=["C3-M2"]).signals[:, 0]
    assert np.array_equal(read_night(awkward / "mixed_rates/a.edf").signals[:, 0], alone)
    assert read_night(awkward / "duplicate_labels/a.edf", channels=["C3-M2=#2"]).channels == (
        "C3-M2",
    )
    with pytest.raises(InputError, match="1 Hz"):
        read_night(awkward / "record_30s/a.edf", channels=["Chin"])
    with pytest.raises(InputError, match="calibrated"):
        read_night(awkward / "dead_spare_channel/a.edf", channels=["-"])
    (pair,) = find_nights(awkward / "sleep_edf_pair")
    assert (pair.subject, pair.hypnogram.name) == ("SC00", "SC4001EC-Hypnogram.edf")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("file", "label", "sfreq"),
    [
        ("sleep-edf-5min.edf", "EEG Pz-Oz", 100),
        ("sleep-edf-5min.bdf", "EOG horizontal", 100),
        ("nox-2min.edf", "C3-M2", 200),
    ],
)
def test_real_recordings_agree_with_mne(shared, file, label, sfreq):
    path = shared / "recordings" / file
    theirs = mne.io.read_raw(path, include=[label], verbose="error").get_data()[0] * 1e6
    ours = read_night(path, channels=[label], sfreq=sfreq).signals.ravel()
    assert np.allclose(ours, theirs, atol=1e-2)


@pytest.mark.filterwarnings("ignore")
def test_default_channels_of_a_clinical_export_are_its_derivations(shared):
    channels = read_night(shared / "recordings/nox-2min.edf").channels
    assert sorted(channels) == sorted(CHANNEL_SETS["6eeg+2eog"])


def independent_reading(path):
    kind = path.parent.name
    if kind == "sleep-edf":
        words = {"W": "W", "1": "N1", "2": "N2", "3": "N3", "4": "N3", "R": "REM"}
        notes = edfio.read_edf(path).annotations
        stages = ["?"] * int((notes[-1].onset + notes[-1].duration - notes[0].onset) // 30)
        for note in notes:
            first, count = int((note.onset - notes[0].onset) // 30), int(note.duration // 30)
            stages[first : first + count] = [words.get(note.text[-1], "?")] * count
        return stages
    if kind == "isruc":
        cells = openpyxl.load_workbook(path).worksheets[0]["B"][1:]
        return [{"R": "REM"}.get(cell.value, cell.value) for cell in cells]
    if kind == "nox":
        staged = {
            datetime.strptime(row[0], "%d/%m/%Y %H:%M:%S").timestamp(): row[2].replace("Éveil", "W")
            for row in csv.reader(path.read_text("utf-16").splitlines())
            if row[2] in ("Éveil", "N1", "N2", "N3", "REM")
        }
        return [staged.get(time, "?") for time in np.arange(min(staged), max(staged) + 1, 30)]
    if kind == "yasa":
        return path.read_text().split()
    if kind == "ucddb":
        return [["W", "REM", "N1", "N2", "N3", "N3"][int(c)] for c in path.read_text().split()]
    aasm = dict(enumerate(["W", "N1", "N2", "N3", "REM"]))
    if path.suffix == ".json":
        return [aasm[code] for code in json.loads(path.read_text())]
    rows = list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))
    if kind == "boas":
        return [aasm.get(int(row["stage_hum"]), "?") for row in rows]
    levels = dict(enumerate(["W", "REM", "N1", "N2", "N3"], 1))
    return [levels.get(int(row["staging"]), "?") for row in rows]


def test_real_hypnograms_agree_with_an_independent_reading(shared):
    patterns = ("*/*.edf", "*/*.xlsx", "*/*.csv", "*/*.txt", "*/*_events.tsv", "dod/*/*.json")
    paths = [path for pattern in patterns for path in (shared / "hypnograms").glob(pattern)]
    assert len(paths) == 25
    for path in paths:
        kind = path.relative_to(shared / "hypnograms").parts[0]
        coding = {"ucddb": "ucddb", "boas": "aasm", "dod": "aasm"}.get(kind)
        assert names(read_hypnogram(path, coding).epochs()) == independent_reading(path), path


def test_every_isruc_channel_list_resolves_or_names_what_is_missing(shared):
    outcomes = Counter()
    for line in (shared / "recordings/isruc-channel-lists.tsv").read_text().splitlines()[1:]:
        nights, labels = line.split("\t")
        labels = tuple(labels.split(", "))
        montage = Montage("night", labels, (200,) * len(labels), ("",) * len(labels))
        try:
            picks = montage.pick(["6eeg+2eog"])
        except InputError as error:
            outcomes[str(error).split(".")[0]] += int(nights)
        else:
            assert not any(pick.substitute for pick in picks)
            assert sorted(montage.defaults()) == sorted(pick.name for pick in picks)
            outcomes["resolved"] += int(nights)
    assert outcomes == {"resolved": 109, "night lacks F3-M2, F4-M1": 1}
