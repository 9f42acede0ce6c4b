"""The time and peak memory of `train` on simulated eight-hour nights of many channels.

python benchmarks/wide_montages.py [CHANNELS ...]
"""

import os
import sys
import tempfile

from common import COMMAND, WORK, process, simulated
from mne.channels import make_standard_montage

# The other names of this montage repeat a place.
SYNONYMS = {"T3", "T4", "T5", "T6", "A1", "A2", "M1", "M2"}
ELECTRODES = [
    name for name in make_standard_montage("colin27_1005").ch_names if name not in SYNONYMS
]

for count in map(int, sys.argv[1:] or (64, 128, 256)):
    names = [ELECTRODES[index * len(ELECTRODES) // count] for index in range(count)]
    data = simulated(f"{count}-channels", subjects=5, hours=8, channels=" ".join(names))
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        os.environ["STGRAPH_KD_CACHE"] = scratch
        flags = "--out", f"{scratch}/run", "--passes", 3, "--channels", *names
        cost = process(*COMMAND, "train", data, *flags)
    print(f"{count} channels, five nights, three passes, from an empty cache: {cost}", flush=True)
