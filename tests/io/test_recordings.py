from unittest.mock import Mock

import edfio
import mne
import numpy as np
import pytest

from stgraph_kd import InputError, InputWarning
from stgraph_kd.io import read_night
from stgraph_kd.io.channels import parse_channel
from stgraph_kd.io.night import open_night
from stgraph_kd.io.positions import channel_distances
from tests.io.files import STAGES, annotations, heard, names, sines, write_edf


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


def test_a_wide_file_is_mapped_once_and_gives_what_narrow_readings_give(tmp_path, monkeypatch):
    labels = [f"{row}{place}-M2" for row in ("F", "FC", "C", "P") for place in range(1, 7)]
    # Long enough for a second load, from the middle of the file.
    stages = list(np.random.default_rng(0).choice(STAGES, 150))
    path = write_edf(tmp_path / "wide.edf", labels, stages)
    narrow = [read_night(path, channels=labels[first : first + 8]).signals for first in (0, 8, 16)]
    opened = open_night(path, labelled=False)
    picks = opened.pick(labels)
    maps = Mock(wraps=np.memmap)
    monkeypatch.setattr(np, "memmap", maps)
    pieces = [piece.signals for piece in opened.read_in_pieces(picks, 16)]
    parts = [night.signals for _, night in opened.read_channel_groups(picks)]
    assert maps.call_count == 2
    np.testing.assert_array_equal(np.concatenate(pieces), np.hstack(narrow))
    np.testing.assert_array_equal(np.hstack(parts), np.hstack(narrow))


def test_nan_is_refused(raw):
    raw._data[0, 5] = np.nan
    with pytest.raises(InputError, match="C3 holds NaN"):
        read_night(raw)


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("EEG FPZ-CZ", "Fpz-Cz"), ("C4A1", "C4-M1"), ("EEG T3-REF", "T7"), ("PSG_O2", "O2"),
        ("EOG Left Horiz", "E1"), ("EOG(R)", "E2"), ("EOG ROC-A1", "E2-M1"), ("F3_F4", "F3-F4"),
        ("EMG Chin1-Chin2", "Chin"), ("EEG C3-LER", "C3-LER"), ("C3-M2 (Imp)", "C3-M2 (Imp)"),
    ],
)  # fmt: skip
def test_spellings(label, name):
    assert parse_channel(label).name == name


def test_derivations_are_computed_reversed_or_reported_as_substitutes(tmp_path):
    path = write_edf(tmp_path / "a.edf", ["EEG A2-CLE", "EEG C3-CLE", "Cz-Fpz", "C4-LER", "F3-F4"])
    night = read_night(path, channels=["C3-M2", "Fpz-Cz"])
    assert np.allclose(night.signals[:, 0].ravel(), sines(), atol=0.1)
    assert np.allclose(night.signals[:, 1].ravel(), -3 * sines(), atol=0.1)
    with pytest.warns(InputWarning, match="C4-LER is used as a substitute for C4-M1"):
        read_night(path, channels=["C4-M1"])
    with pytest.raises(InputError, match="lacks F3-M2"):
        read_night(path, channels=["F3-M2"])


def test_own_annotations_are_the_stages(tmp_path):
    night = read_night(write_edf(tmp_path / "a.edf", annotations=annotations()))
    assert names(night.stages) == STAGES


def test_flat_and_clipped_channels_are_doubted(tmp_path):
    options = {"physical_dimension": "uV", "physical_range": (-40, 40)}
    half_flat = sines(amplitude=30) * (np.arange(18000) < 9000)
    signals = [
        edfio.EdfSignal(sines().clip(-40, 40), 100, label="C3-M2", **options),
        edfio.EdfSignal(half_flat, 100, label="C4-M1", **options),
    ]
    edfio.Edf(signals).write(tmp_path / "a.edf")
    with pytest.warns(InputWarning) as doubts:
        read_night(tmp_path / "a.edf")
    assert "C3-M2 is clipped" in str(doubts[0].message)
    assert "C4-M1 is flat in 3 of 6" in str(doubts[1].message)


@pytest.mark.parametrize(
    ("at", "text", "reason"), [(236, b"99999999", "limit is 7"), (252, b"9999", "9999 signals")]
)
def test_limits_are_checked_from_the_header(tmp_path, at, text, reason):
    content = bytearray(write_edf(tmp_path / "a.edf").read_bytes())
    content[at : at + len(text)] = text
    (tmp_path / "a.edf").write_bytes(content)
    with pytest.raises(InputError, match=reason):
        read_night(tmp_path / "a.edf")


def test_padding_after_the_last_record_and_a_misnamed_bdf(tmp_path):
    path = write_edf(tmp_path / "a.edf")
    path.write_bytes(path.read_bytes() + bytes(300))
    assert heard(read_night(path))[0] == STAGES
    edfio.Bdf(
        [
            edfio.BdfSignal(
                sines(), 100, label="C3-M2", physical_dimension="uV", physical_range=(-99, 99)
            )
        ]
    ).write(path)
    assert np.allclose(read_night(path).signals.ravel(), sines(), atol=1e-3)


def test_distances_come_from_the_scalp_and_not_from_the_order():
    distances = channel_distances(["F3-M2", "O1-M2", "C3-M2", "mystery"])
    assert distances[0, 2] < distances[0, 1]
    assert (distances[3, :3] == 1).all()
