"""Whole commands on a GPU against the same on this machine's processor.

python benchmarks/gpu.py [CASE ...]
"""

import json
import shutil
import sys

from common import COMMAND, DEVELOPMENT, WORK, nights_of, process, simulated

CASES = {
    "stgcn on band powers": lambda: (nights_of("development", DEVELOPMENT),),
    "stgcn on six channels": lambda: (six_channels(),),
    "cnn-rnn on six channels": lambda: (six_channels(), "--model", "cnn-rnn", "--passes", 10),
}


def six_channels() -> object:
    return simulated("six-channels", subjects=7, hours=4, channels="6eeg")


def main(cases: list[str]) -> None:
    for case in cases:
        seconds = {}
        # The first run fills the cache of prepared nights for both.
        process(*COMMAND, "inspect", CASES[case]()[0])
        for device in ("cpu", "cuda"):
            out = WORK / f"{case}-{device}".replace(" ", "-")
            shutil.rmtree(out, ignore_errors=True)
            cost = process(*COMMAND, "train", *CASES[case](), "--out", out, "--device", device)
            seconds[device] = cost.seconds
            score = json.loads((out / "results.json").read_text())["student"]["macro_f1"]
            print(f"{case}, {device}: {cost}; macro-F1 {100 * score:.1f}", flush=True)
        print(f"{case}: the GPU is {seconds['cpu'] / seconds['cuda']:.2f} times as fast")


if __name__ == "__main__":
    main(sys.argv[1:] or list(CASES))
