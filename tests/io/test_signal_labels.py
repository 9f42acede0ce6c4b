import pytest

from stgraph_kd.io import read_night
from tests.helpers.edf import write_edf
from tests.helpers.signals import montage, raw_of

pytestmark = pytest.mark.filterwarnings("ignore::stgraph_kd.InputWarning")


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


def test_the_types_of_mne_and_bids_are_used(tmp_path):
    raw = raw_of(["ear", "VEOG", "C3", "C4", "Pulse"], ["eeg", "eog", "eeg", "ecg", "eeg"])
    assert read_night(raw).channels == ("ear", "VEOG", "C3")
    assert read_night(raw_of(["ear", "C3"])).channels == ("C3",)
    path = write_edf(tmp_path / "sub-1_task-sleep_eeg.edf", ["ear", "C3", "C4"])
    (tmp_path / "sub-1_task-sleep_channels.tsv").write_text("name\ttype\near\tEEG\nC4\tECG\n")
    assert read_night(path).channels == ("ear", "C3")
