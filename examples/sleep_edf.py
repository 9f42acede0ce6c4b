"""Download Sleep-EDF through MNE and run a study on it. A night is about 50 MB.

python examples/sleep_edf.py RUN [SUBJECTS]
"""

import sys
from pathlib import Path

from mne.datasets.sleep_physionet.age import fetch_data

import stgraph_kd
from stgraph_kd.report.summary import summary

subjects = range(int(sys.argv[2]) if len(sys.argv) > 2 else 12)
nights = fetch_data(subjects=subjects, on_missing="warn")
# MNE's folder may hold other subjects from earlier downloads, so the nights are named one by one.
recordings = [Path(recording) for recording, _ in nights]
print(stgraph_kd.inspect(recordings))
print(summary(stgraph_kd.study(recordings, sys.argv[1])))
