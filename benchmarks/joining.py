"""A headband that loses samples: how far out of step is it joined, and is that said?

python benchmarks/joining.py

The real pairs are two channels of the dry-electrode headband, each taken for a device of its own.
"""

from collections.abc import Iterator

import numpy as np
from common import SHARED
from numpy.typing import NDArray

from stgraph_kd.io.clocks import ClockAlignment, Energy, align_finely
from stgraph_kd.simulation.physiology import draw_signals, draw_stages

RATE = 100
EPOCH = 30 * RATE
Pair = tuple[NDArray[np.float32], NDArray[np.float32]]


def simulated_pairs() -> Iterator[Pair]:
    for seed in range(6):
        rng = np.random.default_rng(seed)
        signals = draw_signals(draw_stages(480, rng), ("F3-M2", "Fp1-M2"), RATE, rng)
        psg, forehead = signals.swapaxes(0, 1).reshape(2, -1)
        yield psg, (rng.normal(0, 2, len(psg)) - 0.6 * forehead).astype(np.float32)


def real_pairs() -> Iterator[Pair]:
    """A person's clips one after another, from two derivations that share no electrode."""
    for path in sorted((SHARED / "data/lode").glob("*.npz")):
        with np.load(path) as file:
            columns = [file["channels"].tolist().index(name) for name in ("F7-O1", "F8-O2")]
            clips = file["signals"][~file["bad"][:, columns].any(1)][:, columns] * file["scale_uv"]
        if len(clips) >= 6:
            left, right = clips.swapaxes(0, 1).reshape(2, -1).astype(np.float32)
            yield left, right


def energy(samples: NDArray[np.float32]) -> Energy:
    return Energy.from_signals([samples[: len(samples) // EPOCH * EPOCH]])


def seconds_out_of_step(placement: ClockAlignment, length: int, cut: float, lost: float) -> int:
    """Of those that are used, and that no note calls unconfirmed."""
    times = np.arange(length)
    placed = placement.offset + times * placement.pace
    is_vouched_for = np.ones(length, bool)
    for earliest, latest, seconds in placement.jumps:
        placed += seconds * (times >= latest)
        is_vouched_for &= (times < earliest) | (times >= latest)
    at_start, at_end = placement.unconfirmed
    is_vouched_for &= (times >= at_start) & (times < length - at_end)
    return int((is_vouched_for & (np.abs(placed - times - lost * (times >= cut)) > 1)).sum())


def measure(title: str, pairs: list[Pair], losses: int) -> None:
    rng = np.random.default_rng(0)
    outcomes = {
        "joined in step": 0,
        "joined, with a note": 0,
        "not joined": 0,
        "out of step, unsaid": 0,
    }
    wrong = []
    alarms = 0
    for psg, band in pairs:
        reference = energy(psg)
        whole = align_finely(reference, energy(band))
        alarms += bool(whole and whole.jumps)
        for _ in range(losses):
            lost = float(np.exp(rng.uniform(np.log(2), np.log(min(600, len(band) / RATE / 3)))))
            cut = rng.uniform(0, len(band) / RATE - lost)
            short = np.delete(band, slice(round(cut * RATE), round((cut + lost) * RATE)))
            placement = align_finely(reference, energy(short))
            if placement is None:
                outcomes["not joined"] += 1
                continue
            seconds = seconds_out_of_step(placement, len(short) // EPOCH * 30, cut, lost)
            # Both devices' clocks are right here, so an offset is noted as a clock that is behind.
            is_said = placement.jumps or any(placement.unconfirmed) or placement.offset > 5
            outcomes["joined, with a note" if is_said else "out of step, unsaid"] += bool(seconds)
            outcomes["joined in step"] += not seconds
            wrong += [seconds] if seconds else []
    print(f"{title}: {outcomes}, seconds out of step {wrong}")
    print(f"  a jump is found in {alarms} of {len(pairs)} that lost nothing")


if __name__ == "__main__":
    measure("Real, 12 minutes or more", list(real_pairs()), 10)
    measure("Simulated, four hours", list(simulated_pairs()), 20)
