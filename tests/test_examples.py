import re
import runpy
import subprocess
import sys
from functools import partial

import mne
import numpy as np
import pytest

import stgraph_kd
from stgraph_kd.io import read_hypnogram
from stgraph_kd.sleep import STAGES
from tests.helpers.edf import write_annotations
from tests.helpers.paths import EXAMPLES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("graph_layers.py", 85),
        ("live_staging.py", 65),
        ("distil_pyg_model.py", 80),
        ("pyg_teacher.py", 65),
    ],
)
def test_an_example_learns(name, least, tmp_path):
    printed = subprocess.check_output([sys.executable, EXAMPLES / name, tmp_path], text=True)
    assert int(re.search(r"(\d+)%", printed)[1]) >= least


def test_the_sleep_edf_example_with_simulated_nights_for_the_download(
    tmp_path, monkeypatch, capsys
):
    folder = stgraph_kd.simulate(
        tmp_path / "data", subjects=4, hours=0.5, channels=["EEG Fpz-Cz", "EOG horizontal"]
    )
    nights = []
    for number, path in enumerate(sorted(folder.glob("*.edf"))):
        stages = [STAGES[stage] for stage in read_hypnogram(path.with_suffix(".txt")).epochs()]
        write_annotations(hypnogram := folder / f"SC40{number}1EC-Hypnogram.edf", stages)
        nights.append([path.rename(folder / f"SC40{number}1E0-PSG.edf"), hypnogram])
    monkeypatch.setattr(
        "mne.datasets.sleep_physionet.age.fetch_data", lambda subjects, **_: nights[: len(subjects)]
    )
    monkeypatch.setattr(
        stgraph_kd, "study", partial(stgraph_kd.study, trials=1, passes=1), raising=False
    )
    monkeypatch.setattr(sys, "argv", ["sleep_edf.py", str(tmp_path / "run"), "3"])
    with pytest.warns(stgraph_kd.InputWarning, match="spatial term is dropped"):
        runpy.run_path(str(EXAMPLES / "sleep_edf.py"))
    assert "data (Sleep-EDF): 3 nights of 3 subjects" in capsys.readouterr().out
    assert (tmp_path / "run/student.onnx").exists()


def test_the_motor_imagery_example_with_simulated_trials_for_the_download(
    tmp_path, monkeypatch, capsys
):
    labels = ["Fc3.", "Fc4.", "C3..", "Cz..", "C4..", "Cp3.", "Cp4.", "Pz..", "Fpz.", "Oz.."]

    def load_data(subject, runs, **_):
        """Imagining one fist weakens the mu rhythm over the other hemisphere."""
        rng = np.random.default_rng(subject)
        hands = rng.permutation(12) % 2
        mu = np.sin(2 * np.pi * (10 * np.arange(640) / 160 + rng.random((12, 10, 1))))
        mu[np.arange(12), np.where(hands, 2, 4)] *= 0.3
        volts = 1e-5 * np.hstack(list(mu + rng.normal(0, 0.5, mu.shape)))
        raw = mne.io.RawArray(volts, mne.create_info(labels, 160, "eeg"), verbose="error")
        raw.set_annotations(mne.Annotations(4 * np.arange(12), 4, [f"T{h + 1}" for h in hands]))
        raw.export(path := tmp_path / f"S{subject:03d}R{runs[0]:02d}.edf", verbose="error")
        return [path]

    monkeypatch.setattr("mne.datasets.eegbci.load_data", load_data)
    monkeypatch.setattr(sys, "argv", ["motor_imagery.py", str(tmp_path / "study")])
    runpy.run_path(str(example := EXAMPLES / "motor_imagery.py"))
    assert int(re.search(r"taught: (\d+)%", capsys.readouterr().out)[1]) >= 90
    assert (tmp_path / "study/student.onnx").exists()
    assert len(example.read_text().splitlines()) <= 40
