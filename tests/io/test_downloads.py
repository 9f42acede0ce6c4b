"""Cohorts as they are downloaded, and signals as laboratories label them."""

import subprocess
import sys

import mne
import numpy as np
import pytest

import stgraph_kd
from stgraph_kd import InputError
from stgraph_kd.io import channel_positions, find_nights, read_night
from stgraph_kd.io.montage import Montage
from tests.io.files import STAGES, write_edf

pytestmark = pytest.mark.filterwarnings("ignore::stgraph_kd.InputWarning")

SIX = "F3-M2 F4-M1 C3-M2 C4-M1 O1-M2 O2-M1"
FULL = f"{SIX} E1-M2 E2-M1 Chin"
MASS = "F3-LER F4-LER C3-LER C4-LER O1-LER O2-LER E1 E2 Chin"
CENTRAL = "C3-M2 C4-M1"
# The channels, the nights, the people, and a doubt.
TREES = {
    "ucddb": (f"{CENTRAL} E1 E2 Chin", 2, 2, "Holter"),
    "isruc_1": (FULL, 4, 4, "1.rec: its signals are 11 times smaller"),
    "isruc_3": (FULL, 3, 3, "implausible amplitude"),
    "mros": (f"{CENTRAL} E1-M2 E2-M1 Chin", 3, 2, "substitute"),
    "shhs_unlabelled/visit1": (CENTRAL, 6, 6, ""),
    "cfs": (f"{CENTRAL} E1-M2 E2-M1 Chin", 2, 2, ""),
    "chat": (f"{FULL} T7-M2 T8-M1", 3, 2, ""),
    "homepap": (FULL, 3, 3, "home studies"),
    "wsc": ("C3-M2 E1 E2 Chin", 3, 2, ""),
    "mass_annotations": (MASS, 2, 2, ""),
    "mass": (MASS, 3, 3, "substitute"),
    "ceegrid": (FULL, 2, 2, "beside a PSG"),
    "eesm17": (FULL, 2, 2, "not sleep"),
    "shhs": (f"{CENTRAL} E1 E2 Chin", 3, 2, ""),
    "mesa": ("Fz-Cz Cz-Oz C4-M1 E1 E2 Chin", 2, 2, ""),
    "hmc": ("F4-M1 C4-M1 O2-M1 C3-M2 Chin E1-M2 E2-M2", 2, 2, ""),
    "sleep_edf": ("Fpz-Cz Pz-Oz EOG horizontal", 3, 2, "Chin"),
    "dod": ("C3-M2 F3-F4 Fp1-M2 E1 E2 Chin", 2, 2, ""),
}


@pytest.fixture(scope="module")
def trees(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trees")
    subprocess.run([sys.executable, shared.parent / "tools/make_cohorts.py", folder], check=True)
    return folder


@pytest.mark.parametrize("name", TREES)
def test_a_download_gives_its_channels_people_and_stages(trees, name):
    channels, nights, people, doubt = TREES[name]
    found = stgraph_kd.inspect(trees / name)
    assert not found.faults
    assert sorted(found.summary[1].replace(",", "").split()[1:]) == sorted(channels.split())
    assert (len(found.nights), len({each["subject"] for each in found.nights})) == (nights, people)
    counts = {tuple(night[s] for s in ("W", "N1", "N2", "N3", "REM")) for night in found.nights}
    assert counts == {(3, 1, 3, 3, 2)}
    assert doubt in " ".join(found.doubts) if doubt else not found.doubts


def test_inspect_accounts_for_signals_and_files(trees):
    said = str(stgraph_kd.inspect(trees / "ucddb"))
    assert "E1 from Lefteye" in said and "not known as EEG, EOG or chin: ECG, SpO2" in said
    assert "no night's hypnogram: ucddb002_respevt.txt" in said
    assert "C3-M2 from C3 minus M2" in str(stgraph_kd.inspect(trees / "cfs"))


@pytest.mark.slow
def test_reports_of_misread_files_come_out_right(shared):
    check = [sys.executable, shared.parent / "tools/check_misread.py", shared / "misread"]
    assert "33 of 33 pass" in subprocess.run(check, capture_output=True, text=True).stdout


def montage(labels, kinds=None):
    return Montage("a", tuple(labels), (100,) * len(labels), tuple(kinds or [""] * len(labels)))


def test_one_stored_mastoid_does_not_make_the_sides_differ():
    picks = montage(["C3-LER", "C4-LER", "A2-LER"]).pick(["C3-M2", "C4-M1"])
    assert [pick.substitute for pick in picks] == ["C3-LER", "C4-LER"]
    assert len(montage(["C3-LER", "A2-LER"]).pick(["C3-M2"])[0].terms) == 2


@pytest.mark.parametrize(
    ("labels", "channels"),
    [
        ("EEG C3-A2,EEG EKG1-REF,EEG PHOTIC-REF,EEG 7", "C3-M2,EEG 7"),
        ("PG1-M2,PG2-M1,EOG2:EOG1", "E1-M2,E2-M1"),
        ("EOGl:M2,REOG-A1,Chin 1-Chin 2", "E1-M2,E2-M1,Chin"),
        ("EEG EOG1-REF,Left Eye x,EMG1,EMG2", "E1"),
    ],
)
def test_spellings(labels, channels):
    assert montage(labels.split(",")).defaults() == channels.split(",")


def raw_of(labels, types="eeg"):
    samples = np.random.default_rng(0).normal(0, 2e-5, (len(labels), 3000))
    return mne.io.RawArray(samples, mne.create_info(list(labels), 100, types), verbose="error")


@pytest.mark.parametrize("cap", ["GSN-HydroCel-129", "biosemi128", "colin27_1005"])
def test_a_cap_gets_its_own_positions(cap):
    places = mne.channels.make_standard_montage(cap).get_positions()["ch_pos"]
    labels = [name for name in places if name[0] not in "NM"][-250:]
    if cap == "colin27_1005":
        labels = [name for name in labels if name not in ("A1", "A2", "T3", "T4", "T5", "T6")]
    night = read_night(raw_of(labels))
    assert len(night.channels) == len(labels)
    theirs = np.array([places[label] for label in labels])
    ours = channel_positions(night.channels)
    assert all(np.corrcoef(ours[:, axis], theirs[:, axis])[0, 1] > 0.97 for axis in range(3))
    if cap != "colin27_1005":
        with pytest.raises(InputError, match="lacks E1, C3"):
            read_night(raw_of(labels), channels=["E1", "C3"])


def test_a_part_of_a_cap_is_asked_about():
    raw = raw_of(["E1", "E2", "E36", "E104"])
    with pytest.raises(InputError, match="Where do they lie"):
        read_night(raw)
    assert read_night(raw, channels=["C3=E36", "EGI128:E1=E1"]).channels == ("C3", "EGI128:E1")


def test_the_types_of_mne_and_bids_are_used(tmp_path):
    raw = raw_of(["ear", "VEOG", "C3", "C4", "Pulse"], ["eeg", "eog", "eeg", "ecg", "eeg"])
    assert read_night(raw).channels == ("ear", "VEOG", "C3")
    assert read_night(raw_of(["ear", "C3"])).channels == ("C3",)
    path = write_edf(tmp_path / "sub-1_task-sleep_eeg.edf", ["ear", "C3", "C4"])
    (tmp_path / "sub-1_task-sleep_channels.tsv").write_text("name\ttype\near\tEEG\nC4\tECG\n")
    assert read_night(path).channels == ("ear", "C3")


@pytest.mark.parametrize(
    ("files", "pairs"),
    [
        ("a/night.edf a/night.txt b/night.edf", {"a/night.txt", None}),
        ("anna/night1.edf ben/night1.txt", {None}),
        ("p1/psg.edf p2/psg.edf p1/scoring/psg.txt", {"p1/scoring/psg.txt", None}),
        ("edf/p1/n.edf edf/p2/n.edf hyp/p1/n.txt hyp/p2/n.txt", {"hyp/p1/n.txt", "hyp/p2/n.txt"}),
        ("p1/psg.edf p1/psg-nsrr.xml p2/psg.edf", {"p1/psg-nsrr.xml", None}),
        ("signals/p07.edf other/p07.txt", {"other/p07.txt"}),
        ("drug/p1.edf placebo/p1.txt placebo/p2.edf", {None}),
        ("edf/night2/p1.edf labels/night1/p1.txt", {None}),
        ("p1.edf yasa_predictions/p1.csv", {None}),
        ("p1/psg.edf p1/hypnogram.txt", {"p1/hypnogram.txt"}),
        ("one.edf one.edf.XML", {"one.edf.XML"}),
    ],
)
def test_a_night_takes_only_its_own_hypnogram(tmp_path, files, pairs):
    for name in files.split():
        write_edf(tmp_path / name)
        if not name.endswith(".edf"):
            (tmp_path / name).write_text("\n".join(STAGES))
    found = find_nights(tmp_path, subject_pattern="(.+/.+)")
    assert {s.hypnogram and s.hypnogram.relative_to(tmp_path).as_posix() for s in found} == pairs
    assert not any(source.fault for source in found)


def test_a_hypnogram_that_two_nights_may_own_is_refused(tmp_path):
    for name in ("p1/psg.edf", "p2/psg.edf", "labels/psg.txt"):
        write_edf(tmp_path / name)
    (tmp_path / "labels/psg.txt").write_text("W")
    assert all("may be the hypnogram of" in source.fault for source in find_nights(tmp_path))
