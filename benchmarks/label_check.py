"""How well the check of labels against the signal does on real nights, and what it costs.

python benchmarks/label_check.py
"""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from common import ASIDE, BANDS, SHARED, WORK, process, seconds_of, simulated

from stgraph_kd.config import ReadingSettings
from stgraph_kd.data import prepare as preparing
from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.io import find_nights
from stgraph_kd.io.cohorts.opening import open_cohort
from stgraph_kd.io.label_check import find_label_mismatch, label_check_features
from stgraph_kd.sleep import N1, N2, N3, REM, UNSCORED, W

SHIFTS = [sign * size for size in (1, 2, 3, 5, 10, 20, 50, 100) for sign in (-1, 1)]
WRONG_CODINGS = {
    "N3 and REM swapped": [W, N1, N2, REM, N3],
    "N2 and N3 swapped": [W, N1, N3, N2, REM],
    "UCDDB's codes read as AASM's": [W, N2, N3, REM, N1],
    "AASM's codes read as NSRR's": [W, N1, N2, N3, N3],
}


def read_all(folder: Path) -> dict[str, tuple[Any, Any]]:
    nights = {}
    for source in find_nights(folder):
        opened = source.open()
        night = opened.read(opened.pick(None))
        nights[source.name] = label_check_features(night, opened.feature_names), night.stages
    return nights


def moved(stages: Any, shift: int) -> Any:
    padded = np.pad(stages, abs(shift), constant_values=UNSCORED)
    return padded[abs(shift) - shift :][: len(stages)]


def slipped(stages: Any, cut: int, size: int) -> Any:
    """With `size` labels lost at `cut`, or repeated if it is negative."""
    return np.concatenate([stages[:cut], stages[cut + size :], [UNSCORED] * 130])[: len(stages)]


def measure_slips(pairs: list[tuple[Any, Any]]) -> None:
    rng = np.random.default_rng(1)
    for least, most in ((2, 2), (3, 10), (11, 120), (2, 120)):
        named, exact, misses = [], [], []
        for evidence, stages in pairs:
            size = int(rng.choice([-1, 1]) * rng.integers(least, most + 1))
            cut = int(len(stages) * rng.uniform(0.25, 0.75))
            mismatch = find_label_mismatch(evidence, slipped(stages, cut, size)) or ""
            found = re.search(r"slip by (\d+) epochs near epoch (\d+)", mismatch)
            named.append(bool(found))
            exact.append(bool(found and int(found[1]) == abs(size)))
            misses += [abs(int(found[2]) - cut)] if found else []
        print(
            f"  a slip of {least} to {most}: named in {share(named)}, by the right number in "
            f"{share(exact)}, a median of {np.median(misses):.0f} epochs from its place"
        )


def share(found: list[bool]) -> str:
    return f"{sum(found)} of {len(found)} ({np.mean(found):.1%})"


def measure(title: str, nights: dict[str, tuple[Any, Any]]) -> None:
    pairs = list(nights.values())
    print(f"{title}\n  false alarms:", share([bool(find_label_mismatch(*pair)) for pair in pairs]))
    for hours in (1, 2, 4):
        size = 120 * hours
        pieces = [
            (evidence[at : at + size], stages[at : at + size])
            for evidence, stages in pairs
            for at in range(0, len(stages) - size, size)
        ]
        print(
            f"  in pieces of {hours} h:",
            share([bool(find_label_mismatch(*each)) for each in pieces]),
        )
    verdicts = {
        shift: [
            find_label_mismatch(evidence, moved(stages, shift)) or "" for evidence, stages in pairs
        ]
        for shift in SHIFTS
    }
    print("  shifted by 1:", share([bool(each) for each in verdicts[-1] + verdicts[1]]))
    print("  by 1 to 100:", share([bool(each) for found in verdicts.values() for each in found]))
    exact = [f"by {abs(shift)} epoch" in each for shift in SHIFTS for each in verdicts[shift]]
    print("  named by the right number:", share(exact))
    measure_slips(pairs)
    foreign = []
    for index, (evidence, _) in enumerate(pairs):
        for step in (1, 3, 5):
            stages = pairs[(index + step) % len(pairs)][1]
            length = min(len(evidence), len(stages))
            foreign.append(bool(find_label_mismatch(evidence[:length], stages[:length])))
    print("  another night's:", share(foreign))
    for name, coding in WRONG_CODINGS.items():
        recoded = [(evidence, np.array([*coding, UNSCORED])[stages]) for evidence, stages in pairs]
        print(f"  {name}:", share([bool(find_label_mismatch(*pair)) for pair in recoded]))


def cost(title: str, folder: Path) -> None:
    def prepare() -> None:
        os.environ["STGRAPH_KD_CACHE"] = cache = tempfile.mkdtemp()
        preparing.prepare(cohort, [Spectrogram()])
        shutil.rmtree(cache)

    def check() -> None:
        for night in nights:
            find_label_mismatch(label_check_features(night), night.stages)

    cohort = open_cohort(folder, ReadingSettings())
    cohort.choose_channels(())
    opened = [source.open() for source in find_nights(folder)]
    nights = [next(each.read_channel_groups(each.pick(None)))[1] for each in opened]
    whole = seconds_of(prepare, 7)
    alone = seconds_of(check, 7)
    print(
        f"{title}: {1e3 * alone / len(nights):.1f} ms a night, adding {alone / (whole - alone):.0%}"
    )


if __name__ == "__main__":
    excerpts = WORK / "excerpts"
    if not excerpts.exists():
        tool = SHARED / "tools/waveforms_to_edf.py"
        process(sys.executable, tool, SHARED / "data/sleep-edf-excerpts", excerpts)
    for title, folder in (("Band powers", BANDS), ("Five-second excerpts", excerpts)):
        nights = read_all(folder)
        measure(title, nights)
        measure(f"{title}, set aside", {n: v for n, v in nights.items() if n[3:5] in ASIDE})
    wavelets = read_all(SHARED / "data/sleep-edf-wavelets")
    misfits = {
        name: misfit for name, night in wavelets.items() if (misfit := find_label_mismatch(*night))
    }
    print(f"Wavelet features, {len(wavelets)} nights:", *misfits.items(), sep="\n  ")
    for channels, sfreq in (("C3-M2", 100), ("C3-M2 E1-M2 Chin", 200), ("6eeg+2eog Chin", 200)):
        options = {"subjects": 1, "hours": 8, "channels": channels, "sfreq": sfreq}
        name = f"check-{len(channels)}-{sfreq}"
        cost(f"{channels} at {sfreq} Hz", simulated(name, **options))
