"""A study on real band powers with one worker and with two, each of one thread."""

import json
import tempfile
from pathlib import Path

from common import COMMAND, DEVELOPMENT, nights_of, process

data = nights_of("development", DEVELOPMENT)
seconds = []
trials = []
for workers in (1, 2):
    with tempfile.TemporaryDirectory() as out:
        flags = "--no-refit", "--trials", 20, "--passes", 10, "--workers", workers, "--threads", 1
        seconds.append(process(*COMMAND, "tune", data, "--out", out, *flags).seconds)
        trials.append(json.loads(Path(out, "results.json").read_text())["trials"])
print(
    f"one worker {seconds[0]:.0f} s, two {seconds[1]:.0f} s: {seconds[0] / seconds[1]:.2f} times "
    "as fast"
)
print("the same trials and scores:", trials[0] == trials[1])
