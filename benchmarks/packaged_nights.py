"""The training nights of the packaged students, built from real data of Sleep-EDF Expanded.

Waveforms exist for 15 people, and only for the first five seconds of each epoch. Band powers of
whole epochs exist for 74. So each epoch of those people is filled with real excerpts of its stage,
and then filtered until it has that epoch's own band powers. The labels choose the excerpts, so
such a night must never be tested on.
"""

import zlib
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import edfio
import numpy as np
import soxr
from common import BANDS, SHARED, subject_of
from scipy import fft
from scipy.spatial.distance import cdist

from stgraph_kd.metrics.scores import Array
from stgraph_kd.sleep import EPOCH_SECONDS, SFREQ

EXCERPTS = SHARED / "data/sleep-edf-excerpts"
WAVELETS = SHARED / "data/sleep-edf-wavelets"
EPOCH_SAMPLES = round(EPOCH_SECONDS * SFREQ)
BAND_EDGES = (0.5, 4, 8, 12, 16, 30)
#: The first six wavelet features are the log energies of these octaves.
OCTAVE_EDGES = (0.2, 1.5625, 3.125, 6.25, 12.5, 25, 50)
EXCERPTS_IN_AN_EPOCH = 7
NEAREST_EXCERPTS = 25
#: Spindles and alpha lie at other frequencies in other people.
MOST_STRETCH = 0.07
MOST_FILTERING_NATS = 3.0
USUAL_MICROVOLTS = 22.0
ALPHA = 2
CALM_WAKE_NATS = (-1.5, -0.5, 0.5, -0.5, -1.0)
DEVICE_NATS = (0.6, 0.1, 0.0, 0.1, 0.6)
LEAST_CONTRAST = 0.6
PARTS_OF_A_NIGHT = 16
STAGE_ODDS = {"W": 0.33, "N2": 0.1, "N3": 0.35, "REM": 0.22}
MOST_EPOCHS_OF_A_STAGE = 120
FEWEST_EPOCHS = 64


class Target(NamedTuple):
    """What a night is to be like."""

    name: str
    stages: Array
    #: [epoch, band]
    log_power: Array
    edges: tuple[float, ...]


def band_power(signals: Array, edges: tuple[float, ...]) -> Array:
    """Return the log power [row, band] of signals [row, sample]."""
    spectra = fft.rfft(signals * np.hanning(signals.shape[1]).astype(np.float32))
    bands = np.digitize(fft.rfftfreq(signals.shape[1], 1 / SFREQ), edges) - 1
    is_inside = bands[:, None] == np.arange(len(edges) - 1)
    return np.log(np.abs(spectra) ** 2 @ is_inside.astype(np.float32) + 1e-6)


@cache
def excerpts_of(subject: str) -> tuple[Array, Array]:
    """Return the excerpts [row, sample] and their stages. Each ends at zero, so that they join."""
    nights = [np.load(path) for path in sorted(EXCERPTS.iterdir()) if subject_of(path) == subject]
    signals = np.concatenate([night["signals"][:, 0] * night["scale_uv"] for night in nights])
    stages = np.concatenate([night["stages"] for night in nights])
    signals -= np.linspace(signals[:, 0], signals[:, -1], signals.shape[1], axis=1)
    is_live = np.ptp(signals, axis=1) > 1
    return signals[is_live].astype(np.float32), stages[is_live]


def fill_with_excerpts(target: Target, donor: str, rng: np.random.Generator) -> Array:
    """Return [epoch, sample], from excerpts of each epoch's stage that resemble it."""
    excerpts, stages = excerpts_of(donor)
    offered = band_power(excerpts, target.edges)
    offered -= np.median(offered, 0)
    wanted = target.log_power - np.median(target.log_power, 0)
    distances = cdist(wanted, offered) + 100 * (target.stages[:, None] != stages)
    nearest = np.argpartition(distances, NEAREST_EXCERPTS)[:, :NEAREST_EXCERPTS]
    chosen = rng.permuted(nearest, axis=1)[:, :EXCERPTS_IN_AN_EPOCH]
    joined = excerpts[chosen].reshape(len(chosen), -1)
    stretch = 1 + rng.uniform(-MOST_STRETCH, MOST_STRETCH)
    # The resampler would otherwise cut off what lies near half of the rate.
    stretched = soxr.resample(joined.ravel(), 1, stretch, "QQ")
    starts = np.round(np.arange(len(joined)) * joined.shape[1] * stretch).astype(int)
    return stretched[starts[:, None] + np.arange(EPOCH_SAMPLES)]


def filter_shapes(edges: tuple[float, ...], rng: np.random.Generator) -> Array:
    """Return [band, frequency]: how a change of each band's power spreads over the spectrum."""
    centres = np.log(np.multiply(edges[:-1], edges[1:])) / 2
    hertz = fft.rfftfreq(EPOCH_SAMPLES, 1 / SFREQ).clip(0.1)
    shapes = np.array([np.interp(np.log(hertz), centres, row) for row in np.eye(len(centres))])
    if edges == BAND_EDGES:
        # Alpha is a peak above its neighbours, and the frontal excerpts seldom show one.
        peak = np.exp(-(((hertz - rng.uniform(8.5, 11)) / rng.uniform(1.2, 2)) ** 2))
        shapes[[ALPHA - 1, ALPHA + 1]] += shapes[ALPHA] / 2
        shapes *= 1 - peak
        shapes[ALPHA] = peak
    return shapes


def with_band_power(epochs: Array, target: Target, rng: np.random.Generator) -> Array:
    """Filter each epoch smoothly, so that the night has the target's powers but for its gain."""
    shares = filter_shapes(target.edges, rng)
    for _ in range(2):
        missing = target.log_power - band_power(epochs, target.edges)
        missing = (missing - np.median(missing)).clip(-MOST_FILTERING_NATS, MOST_FILTERING_NATS)
        gains = np.exp(np.float32(missing / 2) @ np.float32(shares))
        epochs = fft.irfft(fft.rfft(epochs) * gains)
    return epochs * (USUAL_MICROVOLTS / np.median(epochs.std(1)))


def targets_of(subject: str, rng: np.random.Generator) -> Iterator[tuple[str, Target]]:
    """Yield each night of a cassette subject in several kinds, with the name of the kind."""
    for path in sorted(BANDS.glob(f"SC4{subject}?.npz")):
        night = np.load(path)
        stages = night["stages"]
        frontal, posterior = night["features"][:, :2, : len(BAND_EDGES) - 1].swapaxes(0, 1)
        # Most laboratories record between these two derivations.
        share = rng.uniform(0.4, 1)
        between = share * posterior + (1 - share) * frontal
        yield (
            "towards Pz-Oz",
            Target(path.stem, stages, as_in_a_clinic(between, stages, rng), BAND_EDGES),
        )
        if (WAVELETS / "cassette" / path.name).exists():
            yield "Fpz-Cz", wavelet_target(WAVELETS / "cassette" / path.name)

        for copy in range(PARTS_OF_A_NIGHT):
            between = frontal + rng.uniform(0, 1) * (posterior - frontal)
            kept = some_stages(stages, between, rng)
            if len(kept) >= FEWEST_EPOCHS:
                log_power = as_in_a_clinic(between, stages, rng)[kept]
                # A clip shows no background, so its slope must not decide its stage.
                log_power += rng.normal(0, DEVICE_NATS)
                yield f"some stages {copy}", Target(path.stem, stages[kept], log_power, BAND_EDGES)


def some_stages(stages: Array, log_power: Array, rng: np.random.Generator) -> Array:
    """Return epochs of one to three stages. Naps and patients' nights lack some stages too."""
    kept = []
    for stage in rng.choice(list(STAGE_ODDS), rng.integers(1, 4), False, list(STAGE_ODDS.values())):
        epochs = np.flatnonzero(stages == stage)
        if stage == "W" and rng.random() < 0.5:  # These people lie still with their eyes closed.
            alpha = log_power[epochs, ALPHA] - log_power[epochs][:, [ALPHA - 1, ALPHA + 1]].mean(1)
            epochs = epochs[alpha >= np.median(alpha)]
        first = rng.integers(max(1, len(epochs) - MOST_EPOCHS_OF_A_STAGE))
        kept += epochs[first : first + MOST_EPOCHS_OF_A_STAGE].tolist()
    return np.sort(kept)


def as_in_a_clinic(log_power: Array, stages: Array, rng: np.random.Generator) -> Array:
    """Sleep-EDF has healthy people at home. Patients' stages differ less, and they lie still."""
    calm = rng.uniform(0, 1) * np.array(CALM_WAKE_NATS)
    log_power = log_power + (stages == "W")[:, None] * calm
    # The stages move towards deep sleep's slow waves, or it towards theirs.
    slow = log_power[:, :2]
    centre = np.quantile(slow, rng.uniform(0.5, 0.95), axis=0)
    log_power[:, :2] = centre + rng.uniform(LEAST_CONTRAST, 1) * (slow - centre)
    return log_power


def wavelet_target(path: Path) -> Target:
    night = np.load(path)
    octaves = night["features"][:, 0, : len(OCTAVE_EDGES) - 1]
    return Target(path.stem, night["stages"], octaves, OCTAVE_EDGES)


def write_night(path: Path, epochs: Array, stages: Array) -> None:
    samples = epochs.ravel().astype(float).clip(-1000, 1000)
    signal = edfio.EdfSignal(
        samples, SFREQ, label="EEG Fpz-Cz", physical_dimension="uV", physical_range=(-1000, 1000)
    )
    bouts = []
    onset = 0
    for stage, run in groupby(stages):
        duration = EPOCH_SECONDS * len(list(run))
        bouts.append(edfio.EdfAnnotation(onset, duration, f"Sleep stage {stage}"))
        onset += duration
    path.parent.mkdir(parents=True, exist_ok=True)
    edfio.Edf([signal], data_record_duration=EPOCH_SECONDS, annotations=bouts).write(path)


def build_nights(
    folder: Path, cassette: list[str], telemetry: list[str], donors: list[str]
) -> list[Path]:
    """Write the nights of these subjects, with the waveforms of the `donors` alone."""
    targets = []
    for subject in cassette:
        targets += targets_of(subject, np.random.default_rng(int(subject)))
    for path in sorted((WAVELETS / "telemetry").iterdir()):
        # The labels of that one night are shifted.
        if subject_of(path) in telemetry and path.stem != "ST7191":
            targets.append(("telemetry", wavelet_target(path)))

    paths = []
    for kind, target in targets:
        path = folder / kind / f"{target.name}G0-PSG.edf"  # Real excerpts have E0.
        paths.append(path)
        if not path.exists():
            rng = np.random.default_rng(zlib.crc32(f"{kind} {target.name}".encode()))
            is_own = kind == "Fpz-Cz" and subject_of(path) in donors
            donor = subject_of(path) if is_own else str(rng.choice(donors))
            epochs = with_band_power(fill_with_excerpts(target, donor, rng), target, rng)
            write_night(path, epochs, target.stages)
    return paths
