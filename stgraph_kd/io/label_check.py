"""Whether a night's labels fit its signal. It needs no model, and changes no label.

The night's own band powers are regressed on its stages, with the labels moved by each number of
epochs. Labels that belong to the signal tell most about it where they are, and clearly less a few
epochs off. `benchmarks/label_check.py` measures the thresholds below on real nights.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.label_slips import find_slip
from stgraph_kd.io.night import Night
from stgraph_kd.io.signal_labels import interpret_label
from stgraph_kd.sleep import EPOCH_SECONDS, N1, N2, N3, REM, STAGES, UNSCORED, W

Array = NDArray[np.float64]

NO_FIT_MESSAGE = (
    "its labels do not fit its signal, at any shift. They may be another night's, or its channels "
    "may show no sleep."
)

_HERTZ = np.array([1, 2, 5, 8, 10.5, 13, 18, 25])
_SLOW = _HERTZ <= 2
_FAST = _HERTZ >= 18
# Of noise of a third of a microvolt.
_LOG_POWER_OF_A_FLAT_LINE = 4.6
_MOST_CHANNELS = 3
_MOST_COMPONENTS = 30
_EPOCHS_FOR_A_COMPONENT = 12
# A clock that is off by an hour moves the labels by 120 epochs.
_LONGEST_SHIFT = 130
_FLANK = np.array([-6, -5, 5, 6])
# What labels at their place must gain over their flanks, in twice the mutual information.
_FITS = 0.1
_FITS_ELSEWHERE = 0.17
# Another place must lead by this share of its gain.
_LEAD = 0.04
_WHOLE_NIGHT = 720
_FEWEST_EPOCHS_OF_A_STAGE = 10


class _Enough(NamedTuple):
    epochs: int
    changes: int


_TO_FIND_A_SHIFT = _Enough(epochs=60, changes=6)
_TO_FIND_NO_FIT = _Enough(epochs=300, changes=25)


def _is_eeg(night: Night) -> NDArray[np.bool_]:
    return np.array([interpret_label(name).kind == "eeg" for name in night.channels])


def live_eeg_first(night: Night) -> NDArray[np.intp]:
    """The order in which its channels are worth looking at."""
    return np.lexsort((~_is_eeg(night), night.amplitudes == 0))


def label_check_features(night: Night, feature_names: Sequence[str] = ()) -> NDArray[np.float32]:
    """[epoch, 1 + measure]: a measure of slow waves, NaN if none is known, and all the others.

    An epoch in which a channel that is used is flat is NaN throughout.
    """
    is_eeg = _is_eeg(night)
    depth = np.full(len(night.signals), np.nan)
    if night.sfreq is None:
        measures = night.signals.reshape(len(night.signals), -1)
        is_dead = ~measures.any(1)
        is_slow = np.array(["delta" in name.lower() for name in feature_names], bool)
        if is_slow.any() and is_eeg.any() and len(is_slow) == night.signals.shape[2]:
            depth = night.signals[:, is_eeg][..., is_slow].mean((1, 2))
    else:
        # One channel in three says enough, at a small part of the cost.
        order = live_eeg_first(night)
        used = order[: min(-(-len(order) // 3), _MOST_CHANNELS)]
        powers = [_log_powers(night.signals[:, channel]) for channel in used]
        measures = np.hstack(powers)
        is_dead = np.min([each.max(1) for each in powers], axis=0) < _LOG_POWER_OF_A_FLAT_LINE
        if is_eeg[used[0]]:
            depth = powers[0][:, _SLOW].mean(1) - powers[0][:, _FAST].mean(1)
    evidence = np.column_stack([depth, measures]).astype(np.float32)
    evidence[is_dead] = np.nan
    return evidence


@cache
def _waves(samples: int) -> NDArray[np.float32]:
    phases = 2 * np.pi * np.outer(np.arange(samples) / samples, _HERTZ)
    waves = np.hstack([np.cos(phases), np.sin(phases)]) * np.hanning(samples)[:, None]
    return (waves - waves.mean(0)).astype(np.float32)


def _log_powers(epochs: NDArray[np.float32]) -> NDArray[np.float32]:
    seconds = epochs.reshape(len(epochs) * EPOCH_SECONDS, -1)
    spectra = (seconds @ _waves(seconds.shape[1])).reshape(len(epochs), EPOCH_SECONDS, -1)
    powers = np.einsum("esw,esw->ew", spectra, spectra)
    return np.log(powers[:, : len(_HERTZ)] + powers[:, len(_HERTZ) :] + 1e-6)


def find_label_mismatch(evidence: NDArray[np.float32], stages: Stages) -> str | None:
    """What is wrong with the labels. None if they fit, or if the night cannot tell."""
    is_live = ~np.isnan(evidence[:, 1])
    judged = stages[is_live & (stages != UNSCORED)]
    changes = int(np.count_nonzero(np.diff(judged)))

    def has(enough: _Enough) -> bool:
        return len(judged) >= enough.epochs and changes >= enough.changes

    if not has(_TO_FIND_A_SHIFT):
        return None
    most = min(_MOST_COMPONENTS, len(judged) // _EPOCHS_FOR_A_COMPONENT)
    components = _whitened(evidence[:, 1:], is_live, most)
    if not components.size:
        return None
    if has(_TO_FIND_NO_FIT) and (slip := _describe_slip(components, stages, int(is_live.sum()))):
        return slip
    reach = min(_LONGEST_SHIFT, len(stages) // 2)
    fits = _information(components, stages, reach + _FLANK.max())
    if not fits.any():
        return None
    here = len(fits) // 2
    best = here - reach + int(fits[here - reach : here + reach + 1].argmax())

    def gain(place: int) -> float:
        return float(fits[place] - fits[place + _FLANK].max())

    # In a short night, chance alone makes peaks.
    caution = max(1, _WHOLE_NIGHT / len(judged))
    lead = fits[best] - fits[here]
    if gain(best) >= caution * _FITS_ELSEWHERE and lead > caution**1.5 * _LEAD * gain(best):
        shift = abs(best - here)
        return (
            f"its labels are shifted by {shift} epoch{'s' * (shift > 1)}: they fit its signal best "
            f"{shift * EPOCH_SECONDS} s {'later' if best > here else 'earlier'} than they stand. "
            "Check where the hypnogram begins."
        )
    if has(_TO_FIND_NO_FIT) and gain(here) < _FITS + lead:
        return NO_FIT_MESSAGE
    if _has_shallow_n3(evidence[is_live, 0], components[is_live], stages[is_live]):
        return "its N3 is not its deepest sleep. Check --coding, which says what the labels mean."
    return None


def _describe_slip(components: Array, stages: Stages, live_epochs: int) -> str | None:
    slip = find_slip(components * np.sqrt(live_epochs), stages)
    if slip is None:
        return None
    # Another night's labels gain by some move too, and still do not fit.
    fits = _information(components, slip.mended, _FLANK.max())
    if fits[_FLANK.max()] - fits[_FLANK.max() + _FLANK].max() < _FITS:
        return None
    return (
        f"its labels slip by {abs(slip.epochs)} epochs near epoch {slip.epoch}, "
        f"{slip.epoch * EPOCH_SECONDS / 3600:.1f} hours into the night: those "
        f"{'before' if slip.is_before else 'after'} it fit its signal best "
        f"{abs(slip.epochs) * EPOCH_SECONDS} s {'later' if slip.epochs > 0 else 'earlier'} than "
        "they stand. Check for a pause in the recording, or for lost or repeated rows."
    )


def _whitened(values: NDArray[np.floating], is_used: NDArray[np.bool_], most: int) -> Array:
    """The leading principal components, orthonormal, and zero in the rows that are not used."""
    used = values[is_used].astype(np.float64)
    used -= used.mean(0)
    used /= used.std(0) + 1e-12
    if used.shape[1] > len(used):
        directions, sizes, _ = np.linalg.svd(used, full_matrices=False)
        used = directions * sizes
    variances, axes = np.linalg.eigh(used.T @ used)
    kept = np.flatnonzero(variances > 1e-6 * max(variances[-1], 1))[-most:]
    components = np.zeros((len(values), len(kept)))
    components[is_used] = used @ (axes[:, kept] / np.sqrt(variances[kept]))
    return components


def _information(components: Array, stages: Stages, reach: int) -> Array:
    """Minus the log of Wilks's lambda, with the labels moved by -reach to reach epochs."""
    from scipy import fft

    one_hot = stages[:, None] == np.arange(len(STAGES))
    # A stage of a few epochs would count as much as the others, and is mostly chance.
    one_hot = one_hot[:, one_hot.sum(0) >= _FEWEST_EPOCHS_OF_A_STAGE / 2]
    labels = _whitened(one_hot.astype(float), one_hot.any(1), len(STAGES))
    # Labels that leave at one end come in at the other, so that each shift has as many.
    products = fft.rfft(components.T)[:, None] * fft.rfft(labels.T).conj()
    correlations = fft.irfft(products, len(stages))[..., np.arange(-reach, reach + 1)].T
    explained = correlations @ correlations.swapaxes(1, 2)
    return -np.linalg.slogdet(np.eye(labels.shape[1]) - (1 - 1e-6) * explained)[1]


def _has_shallow_n3(depth: NDArray[np.float32], components: Array, stages: Stages) -> bool:
    counts = np.bincount(stages[stages != UNSCORED], minlength=len(STAGES))
    present = set(np.flatnonzero(counts >= _FEWEST_EPOCHS_OF_A_STAGE).tolist())
    if N3 not in present:
        return False
    if not np.isnan(depth).any():
        # In a night without REM, the lower quartile shows if REM has been taken for N3.
        share = 0.5 if REM in present else 0.25
        shallow = np.quantile(depth[stages == N3], share) + 0.25 * depth.std()
        # Wake is no rival, since eye movements and sweat make slow waves.
        return any(np.median(depth[stages == stage]) > shallow for stage in present - {W, N3})
    # Among features of unknown meaning, N3 still lies beyond N2, seen from any lighter stage.
    # That is weaker evidence, and takes more epochs.
    present = {stage for stage in present if counts[stage] >= 3 * _FEWEST_EPOCHS_OF_A_STAGE}
    if len(stages) < _WHOLE_NIGHT or not {N2, N3} <= present:
        return False
    means = {stage: components[stages == stage].mean(0) for stage in present}
    within = np.vstack([components[stages == stage] - means[stage] for stage in present])
    precision = np.linalg.pinv(within.T @ within, hermitian=True)

    def distance(first: int, second: int) -> float:
        difference = means[first] - means[second]
        return float(np.sqrt(difference @ precision @ difference))

    return any(distance(N3, s) < 0.85 * distance(N2, s) for s in present & {W, N1, REM})
