import json
import shutil

import edfio
import mne
import numpy as np
import pytest

from stgraph_kd import evaluate, inspect
from stgraph_kd.sleep import STAGES
from tests.helpers.edf import write_edf
from tests.helpers.nights import write_night

pytestmark = pytest.mark.filterwarnings("ignore:.*stands for one person")


def relabelled(source, target):
    edf = edfio.read_edf(source)
    edf.signals[0].label = "EEG F3-A2"
    edf.write(target.with_suffix(".edf"))


def annotated(source, target):
    edf = edfio.read_edf(source)
    edf.set_annotations([edfio.EdfAnnotation(5, None, "Lights off")])
    edf.write(target.with_suffix(".edf"))


def through_mne(suffix, change=lambda raw: raw):
    def copy(source, target):
        raw = change(mne.io.read_raw_edf(source, preload=True, verbose="error"))
        write = raw.save if suffix == ".fif" else raw.export
        write(target.with_suffix(suffix), verbose="error")

    return copy


COPIES = {
    "relabelled": relabelled,
    "annotated": annotated,
    "edf": through_mne(".edf"),
    "fif": through_mne(".fif"),
    "brainvision": through_mne(".vhdr"),
    "resampled": through_mne(".fif", lambda raw: raw.resample(128, verbose="error")),
    "reordered": through_mne(".edf", lambda raw: raw.reorder_channels(raw.ch_names[::-1])),
    "amplified": through_mne(".fif", lambda raw: raw.apply_function(lambda x: -2 * x)),
}


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_is_known_by_its_signal(run, cohort, strangers, tmp_path, how):
    trained_on = json.loads((run / "results.json").read_text())["split"]["train"][0]
    for source, name in (
        (cohort / f"{trained_on}.edf", "zoe"),
        (strangers / "sim1-001.edf", "yan"),
    ):
        COPIES[how](source, tmp_path / name)
        shutil.copy(source.with_suffix(".txt"), tmp_path / f"{name}.txt")
    assert evaluate(run, tmp_path, tmp_path / "scores", report=False)["split"]["test"] == ["yan"]
    found = inspect([cohort, tmp_path])
    assert len(found.nights) == 7 and sum("is a copy of" in doubt for doubt in found.doubts) == 1


def test_a_part_of_a_night_and_rounded_features_are_copies(cohort, tmp_path):
    raw = mne.io.read_raw_edf(cohort / "sim0-001.edf", verbose="error").crop(600, 3000)
    raw.set_annotations(mne.Annotations([0], [2400], "N2")).save(tmp_path / "zoe.fif", verbose=0)
    found = inspect([tmp_path / "zoe.fif", cohort])
    assert [night["hours"] for night in found.nights] == ["1.0"] * 6
    arrays = dict(np.load(write_night(tmp_path / "f/anna.npz", 0, epochs=200)))
    np.savez(tmp_path / "f/ben.npz", **arrays | {"features": arrays["features"].astype("f2")})
    assert len(inspect(tmp_path / "f").nights) == 1


def test_nights_of_the_same_tones_and_one_shared_test_signal_are_no_copies(tmp_path):
    stages = np.random.default_rng(0).choice(STAGES, 60).tolist()
    test_signal = np.random.default_rng(99).normal(0, 20, 180_000)
    for number in range(5):
        edf = edfio.read_edf(path := write_edf(tmp_path / f"p{number}.edf", ["C3", "C4"], stages))
        for signal in edf.signals:
            noise = np.random.default_rng(number).normal(0, 0.3, len(signal.data))
            signal.update_data(signal.data + noise)
        edf.append_signals(edfio.EdfSignal(test_signal, 100, label="ECG"))
        edf.write(tmp_path / "new.edf")
        (tmp_path / "new.edf").replace(path).with_suffix(".txt").write_text("\n".join(stages))
    assert len(inspect(tmp_path).nights) == 5


def test_pure_tones_in_another_order_are_no_copies(tmp_path):
    for number in range(12):
        stages = np.repeat(np.random.default_rng(number).choice(STAGES, 30), 4).tolist()
        path = write_edf(tmp_path / f"p{number}.edf", stages=stages)
        path.with_suffix(".txt").write_text("\n".join(stages))
    assert len(inspect(tmp_path).nights) == 12
