"""From stored samples to epochs at one rate, in microvolts."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import soxr
from numpy.typing import NDArray

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.channels import parse_channel
from stgraph_kd.io.limits import check_size
from stgraph_kd.io.montage import Pick
from stgraph_kd.io.recordings.recording import Recording, Samples, Signal, microvolts_in
from stgraph_kd.sleep import EPOCH_SECONDS, FLAT_MICROVOLTS

# The span of a typical epoch, beyond which no EEG, EOG or chin channel is in microvolts.
PLAUSIBLE_MICROVOLTS = (1.0, 10_000.0)
MAX_THREADS = 4
# The scalp's EEG spans several times this even in a quiet epoch.
_LEAST_EEG_MICROVOLTS = 15.0
_COARSEST_MICROVOLTS = 4.0
_FEWEST_LEVELS = 32
_SHORTEST_GAP_SECONDS = 1.0
_CLIPPED_SHARE = 0.01
_FLAT_SHARE = 0.02
# A prime stride sees all phases of any rhythm while it reads few samples.
_STRIDE = 101


def _scale(recording: Recording, signal: Signal, samples: Samples) -> float:
    if (scale := microvolts_in(signal.unit)) is not None:
        return scale
    # Of volts, millivolts and microvolts, only one gives the signal a size that sleep has.
    spread = float(np.ptp(np.percentile(samples[::_STRIDE], [5, 95])))
    unit, scale = ("V", 1e6) if spread < 1.5e-3 else ("mV", 1e3) if spread < 1.5 else ("uV", 1.0)
    recording.note(
        f"the unit of {signal.label} is {repr(signal.unit) if signal.unit else 'blank'}; "
        f"{unit} was guessed from its range."
    )
    return scale


def _load_microvolts(recording: Recording, signal: Signal) -> Samples:
    with np.errstate(over="ignore", invalid="ignore"):
        samples = signal.load()
        if not np.isfinite(samples.sum()):
            raise InputError(
                f"{recording.name}: {signal.label} holds NaN or infinite samples. "
                "Set them to zero, which marks missing data, or leave the channel out."
            )
    if signal.rails:
        low, high = signal.rails
        some = samples[::_STRIDE].astype(np.float64)
        margin = (high - low) * 1e-5
        share = np.mean((some <= low + margin) | (some >= high - margin))
        if share > _CLIPPED_SHARE:
            recording.note(f"{signal.label} is clipped in {share:.0%} of its samples.")
    if (scale := _scale(recording, signal, samples)) != 1:
        samples *= np.float32(scale)
    if (step := signal.step * scale) > _COARSEST_MICROVOLTS:
        levels = 1 + np.ptp(np.percentile(samples[::_STRIDE], [1, 99])) / step
        if levels < _FEWEST_LEVELS:
            recording.note(
                f"{signal.label} is stored in coarse steps of {step:.3g} uV, which leave it about "
                f"{levels:.0f} levels. Export it with a narrower range."
            )
    return samples


def _resampled(recording: Recording, signal: Signal, start: float, sfreq: float) -> Samples:
    samples = _load_microvolts(recording, signal)[round(start * signal.sfreq) :]
    return samples if signal.sfreq == sfreq else soxr.resample(samples, signal.sfreq, sfreq)


def epoch_spans(epochs: Samples) -> Samples:
    """Peak-to-peak amplitude of each epoch, without its first and last second."""
    second = epochs.shape[-1] // EPOCH_SECONDS
    return np.ptp(epochs[..., second:-second], axis=-1)


def _check_amplitudes(recording: Recording, names: Sequence[str], spans: Samples) -> None:
    implausible = {}
    for name, span in zip(names, spans.T, strict=True):
        flat = span < FLAT_MICROVOLTS
        typical = float(np.median(span if flat.all() else span[~flat]))
        least, most = PLAUSIBLE_MICROVOLTS
        channel = parse_channel(name)
        if channel.kind == "eeg" and channel.is_known:
            least = _LEAST_EEG_MICROVOLTS
        if typical and not least <= typical <= most:
            implausible[name] = typical
        elif flat.mean() > _FLAT_SHARE:
            recording.note(f"{name} is flat in {flat.sum()} of {len(flat)} epochs.")
    if implausible:
        recording.note(
            f"an implausible amplitude of {np.median(list(implausible.values())) / 2:.3g} uV in "
            f"{listing(implausible)}. The signal is flat, or not in the unit that its header says."
        )


def gap_epochs(recording: Recording, start: float, epochs: int) -> NDArray[np.bool_]:
    onsets = start + EPOCH_SECONDS * np.arange(epochs)
    lost = np.zeros(epochs)
    for began, ended in recording.gaps:
        first, last = np.searchsorted(onsets, [began - EPOCH_SECONDS, ended])
        touched = onsets[first:last]
        lost[first:last] += np.minimum(touched + EPOCH_SECONDS, ended) - np.maximum(touched, began)
    return lost >= _SHORTEST_GAP_SECONDS


def read_epochs(
    recording: Recording, picks: Sequence[Pick], start: float, epochs: int, sfreq: float
) -> tuple[Samples, Samples]:
    """Signals [epoch, channel, sample], zero in gaps, and their spans [epoch, channel]."""
    length = round(EPOCH_SECONDS * sfreq)
    if length < EPOCH_SECONDS or abs(length - EPOCH_SECONDS * sfreq) > 1e-6:
        raise InputError(f"At {sfreq:g} Hz an epoch is no whole number of samples.")
    check_size(recording.name, len(picks), len(picks) * epochs * length)
    signals = np.empty((epochs, len(picks), length), np.float32)
    spans = np.empty((epochs, len(picks)), np.float32)
    in_gap = gap_epochs(recording, start, epochs)

    def fill(column: int) -> None:
        for term, (index, sign) in enumerate(picks[column].terms):
            samples = _resampled(recording, recording.signals[index], start, sfreq)
            if (short := epochs * length - len(samples)) > 0:
                samples = np.pad(samples, (0, short))
            samples = samples[: epochs * length].reshape(epochs, length)
            samples = samples if sign > 0 else np.negative(samples, out=samples)
            signals[:, column] = signals[:, column] + samples if term else samples
        signals[in_gap, column] = 0
        spans[:, column] = epoch_spans(signals[:, column])

    # NumPy and soxr release the interpreter's lock.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as pool:
        list(pool.map(fill, range(len(picks))))
    if not in_gap.all():
        _check_amplitudes(recording, [pick.name for pick in picks], spans[~in_gap])
    return signals, spans
