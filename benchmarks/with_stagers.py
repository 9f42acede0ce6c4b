"""Run by amplifiers.py among the peers: YASA or GSSC stages nights of one EEG channel."""

import os
import sys
from pathlib import Path

import mne
import numpy as np


def by_yasa(raw: mne.io.BaseRaw) -> np.ndarray:
    import yasa

    table = yasa.SleepStaging(raw, eeg_name=raw.ch_names[0]).predict().proba
    return table[["WAKE", "N1", "N2", "N3", "REM"]].to_numpy()


def by_gssc(raw: mne.io.BaseRaw) -> np.ndarray:
    from gssc.infer import EEGInfer

    # It gives stages only. Its weights are pickled modules, which torch no longer loads unasked.
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
    stages, _ = EEGInfer(use_cuda=False).mne_infer(raw, eeg=raw.ch_names[:1], eog=[], chunk_n=64)
    return np.eye(5)[stages]


stager, out, *files = sys.argv[1:]
answers = {}
for file in files:
    raw = mne.io.read_raw_edf(file, preload=True, verbose="error")
    answers[Path(file).stem] = {"yasa": by_yasa, "gssc": by_gssc}[stager](raw)
Path(out).mkdir(parents=True)
for name, answer in answers.items():
    np.savetxt(Path(out, f"{name}.csv"), answer, "%.5f", ",", header="W,N1,N2,N3,REM", comments="")
