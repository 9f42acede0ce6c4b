"""Run by staging.py among the peers: YASA stages files as its documentation shows."""

import sys
from pathlib import Path

import mne
import yasa

out, *files = sys.argv[1:]
names = {"eeg_name": "C4-M1", "eog_name": "E1-M2", "emg_name": "Chin"}
for file in files:
    # It reads only the three channels that it uses.
    raw = mne.io.read_raw_edf(file, include=list(names.values()), preload=True, verbose="error")
    yasa.SleepStaging(raw, **names).predict().proba.to_csv(Path(out) / f"{Path(file).stem}.csv")
