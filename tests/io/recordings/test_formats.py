import mne
import numpy as np
import pytest

from stgraph_kd import InputError
from stgraph_kd.io import read_night
from tests.helpers.edf import STAGES, annotations, heard, names, sines, write_edf


@pytest.fixture
def raw():
    info = mne.create_info(["C3", "A2", "ECG"], 200, ["eeg", "eeg", "ecg"])
    signal = sines(sfreq=200) * 1e-6
    raw = mne.io.RawArray([3 * signal, 2 * signal, signal], info, verbose="error")
    return raw.set_annotations(mne.Annotations(30 * np.arange(6), 30, STAGES))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [None, "a_raw.fif", "a.vhdr", "a.set"])
def test_formats_that_mne_reads(raw, tmp_path, name):
    if name:
        (raw.save if name.endswith("fif") else raw.export)(tmp_path / name, verbose="error")
    night = read_night(tmp_path / name if name else raw)
    assert night.channels == ("C3-M2",)
    assert names(night.stages) == heard(night)[0] == STAGES
    assert heard(night)[1] == pytest.approx(50, rel=0.01)


def test_a_cropped_raw_keeps_its_labels_in_place(raw):
    night = read_night(raw.crop(60))
    assert names(night.stages) == heard(night)[0] == STAGES[2:]


def test_nan_is_refused(raw):
    raw[0, 5] = np.nan
    with pytest.raises(InputError, match="C3 holds NaN"):
        read_night(raw)


def test_own_annotations_are_the_stages(tmp_path):
    night = read_night(write_edf(tmp_path / "a.edf", annotations=annotations()))
    assert names(night.stages) == STAGES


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
