import subprocess
import sys

import pytest

import stgraph_kd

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
