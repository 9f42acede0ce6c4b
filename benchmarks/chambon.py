"""Against braindecode's Chambon tutorial: the same real excerpts, one thread, three seeds.

Needs benchmarks/peers.sh. Its best pass is picked on the test nights, which favours it. Our times
are those of the whole `train` command from an empty cache, export and report included.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from common import ASIDE, COMMAND, DEVELOPMENT, PEERS, process, waveforms

PASSES = 10

train = waveforms("sleep-edf-excerpts", DEVELOPMENT)
test = waveforms("sleep-edf-excerpts", ASIDE)
os.environ["OMP_NUM_THREADS"] = "1"
# Our training gets glibc to keep freed memory. The peer is told to.
os.environ |= {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
for seed in range(3):
    script = Path(__file__).with_name("with_braindecode.py")
    lines = subprocess.check_output([PEERS, script, train, test, str(seed), str(PASSES)], text=True)
    best = max(map(json.loads, lines.splitlines()), key=lambda each: each["macro_f1"])
    print(
        f"seed {seed}: braindecode {best['macro_f1']:.1f} after {best['seconds']:.0f} s", flush=True
    )
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["STGRAPH_KD_CACHE"] = scratch
        run = Path(scratch, "run")
        scores = Path(scratch, "test")
        flags = "--method", "scratch", "--seed", seed, "--threads", 1
        seconds = process(*COMMAND, "train", train, "--out", run, *flags).seconds
        process(*COMMAND, "evaluate", run, test, "--out", scores)
        score = 100 * json.loads((scores / "results.json").read_text())["student"]["macro_f1"]
    share = seconds / best["seconds"]
    print(f"  ours {score:.1f} after {seconds:.1f} s, {share:.2f} of its time", flush=True)
