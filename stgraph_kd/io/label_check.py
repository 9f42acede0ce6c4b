"""Check whether a night's labels fit its signal. The check needs no model, and changes no label.

The night's own band powers are regressed on its stages, with the labels shifted by each number of
epochs. The fit of the right labels peaks at a shift of zero, and is clearly lower a few epochs to
either side. `benchmarks/label_check.py` measures the thresholds below on real nights.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.errors import pluralise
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
_IS_SLOW = _HERTZ <= 2
_IS_FAST = _HERTZ >= 18
# This is the log power of noise of a third of a microvolt.
_LOG_POWER_OF_A_FLAT_LINE = 4.6
_MOST_CHANNELS = 3
_MOST_COMPONENTS = 30
_EPOCHS_FOR_A_COMPONENT = 12
# A clock that is off by an hour moves the labels by 120 epochs.
_LONGEST_SHIFT = 130
_FLANKING_SHIFTS = np.array([-6, -5, 5, 6])
# By how much the fit must exceed that at the flanking shifts. A fit is twice a mutual information.
_LEAST_PROMINENCE = 0.1
_LEAST_PROMINENCE_OF_A_SHIFT = 0.17
# Another shift must fit better than no shift by this share of its prominence.
_LEAST_LEAD = 0.04
_WHOLE_NIGHT_EPOCHS = 720
_FEWEST_EPOCHS_OF_A_STAGE = 10


class _Minimum(NamedTuple):
    """How many scored epochs, and how many changes of stage, a finding needs."""

    epochs: int
    changes: int


_TO_FIND_A_SHIFT = _Minimum(epochs=60, changes=6)
_TO_FIND_NO_FIT = _Minimum(epochs=300, changes=25)


def _is_eeg(night: Night) -> NDArray[np.bool_]:
    """Return for each channel whether its name is that of an EEG channel."""
    return np.array([interpret_label(name).kind == "eeg" for name in night.channels])


def live_eeg_first(night: Night) -> NDArray[np.intp]:
    """Return the channels' indices, sorted with live before dead and then with EEG first."""
    return np.lexsort((~_is_eeg(night), night.amplitudes == 0))


def label_check_features(night: Night, feature_names: Sequence[str] = ()) -> NDArray[np.float32]:
    """Return the features [epoch, 1 + feature] that `find_label_mismatch` compares with labels.

    Column 0 measures slow-wave activity, and is NaN if nothing does. The others are log band
    powers, or a feature night's own features. An epoch is all NaN if a channel in use is flat.
    """
    is_eeg = _is_eeg(night)
    slow_waves = np.full(len(night.signals), np.nan)
    if night.sfreq is None:
        features = night.signals.reshape(len(night.signals), -1)
        is_dead = ~features.any(1)
        is_slow = np.array(["delta" in name.lower() for name in feature_names], bool)
        if is_slow.any() and is_eeg.any() and len(is_slow) == night.signals.shape[2]:
            slow_waves = night.signals[:, is_eeg][..., is_slow].mean((1, 2))
    else:
        # One channel in three says enough, at a small part of the cost.
        order = live_eeg_first(night)
        used = order[: min(math.ceil(len(order) / 3), _MOST_CHANNELS)]
        powers = [_log_band_powers(night.signals[:, channel]) for channel in used]
        features = np.hstack(powers)
        is_dead = np.min([power.max(1) for power in powers], axis=0) < _LOG_POWER_OF_A_FLAT_LINE
        if is_eeg[used[0]]:
            slow_waves = powers[0][:, _IS_SLOW].mean(1) - powers[0][:, _IS_FAST].mean(1)
    columns = np.column_stack([slow_waves, features]).astype(np.float32)
    columns[is_dead] = np.nan
    return columns


@cache
def _windowed_sinusoids(samples: int) -> NDArray[np.float32]:
    """Return [sample, 2 * frequency]: Hann-windowed cosines, then sines, over one second."""
    phases = 2 * np.pi * np.outer(np.arange(samples) / samples, _HERTZ)
    waves = np.hstack([np.cos(phases), np.sin(phases)]) * np.hanning(samples)[:, None]
    return (waves - waves.mean(0)).astype(np.float32)


def _log_band_powers(epochs: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return [epoch, frequency]: the log power at `_HERTZ` of one channel's [epoch, sample]."""
    seconds = epochs.reshape(len(epochs) * EPOCH_SECONDS, -1)
    spectra = (seconds @ _windowed_sinusoids(seconds.shape[1])).reshape(
        len(epochs), EPOCH_SECONDS, -1
    )
    powers = np.einsum("esw,esw->ew", spectra, spectra)
    return np.log(powers[:, : len(_HERTZ)] + powers[:, len(_HERTZ) :] + 1e-6)


def find_label_mismatch(features: NDArray[np.float32], stages: Stages) -> str | None:
    """Return what is wrong with the labels, or None if they fit or the night cannot tell.

    Args:
        features: The night's `label_check_features`.
        stages: [epoch]: the labels to check.
    """
    is_live = ~np.isnan(features[:, 1])
    scored = stages[is_live & (stages != UNSCORED)]
    changes = int(np.count_nonzero(np.diff(scored)))

    def has_enough(minimum: _Minimum) -> bool:
        return len(scored) >= minimum.epochs and changes >= minimum.changes

    if not has_enough(_TO_FIND_A_SHIFT):
        return None
    component_count = min(_MOST_COMPONENTS, len(scored) // _EPOCHS_FOR_A_COMPONENT)
    components = _principal_components(features[:, 1:], is_live, component_count)
    if not components.size:
        return None
    if has_enough(_TO_FIND_NO_FIT):
        slip_message = _describe_slip(components, stages, int(is_live.sum()))
        if slip_message:
            return slip_message
    max_shift = min(_LONGEST_SHIFT, len(stages) // 2)
    fits = _fit_by_shift(components, stages, max_shift + _FLANKING_SHIFTS.max())
    if not fits.any():
        return None
    unshifted = len(fits) // 2
    earliest = unshifted - max_shift
    best = earliest + int(fits[earliest : unshifted + max_shift + 1].argmax())

    # In a short night, chance alone makes peaks.
    caution = max(1, _WHOLE_NIGHT_EPOCHS / len(scored))
    lead = fits[best] - fits[unshifted]
    prominence = _prominence(fits, best)
    is_clear_peak = prominence >= caution * _LEAST_PROMINENCE_OF_A_SHIFT
    if is_clear_peak and lead > caution**1.5 * _LEAST_LEAD * prominence:
        shift = abs(best - unshifted)
        direction = "later" if best > unshifted else "earlier"
        return (
            f"its labels are shifted by {pluralise(shift, 'epoch')}: they fit its "
            f"signal best {shift * EPOCH_SECONDS} s {direction} than they stand. "
            "Check where the hypnogram begins."
        )
    if has_enough(_TO_FIND_NO_FIT) and _prominence(fits, unshifted) < _LEAST_PROMINENCE + lead:
        return NO_FIT_MESSAGE
    if _has_shallow_n3(features[is_live, 0], components[is_live], stages[is_live]):
        return "its N3 is not its deepest sleep. Check --coding, which says what the labels mean."
    return None


def _prominence(fits: Array, index: int) -> float:
    """Return by how much the labels' fit at one shift exceeds that 5 or 6 epochs to either side.

    `fits` says how well the hypnogram fits the signal at consecutive shifts, of which `index` is
    one.
    """
    return float(fits[index] - fits[index + _FLANKING_SHIFTS].max())


def _describe_slip(components: Array, stages: Stages, live_epochs: int) -> str | None:
    """Return a message if part of a hypnogram is shifted, and undoing that makes all of it fit.

    `components` [epoch, component] are the signal's features, and `live_epochs` counts the epochs
    that are not flat.
    """
    slip = find_slip(components * np.sqrt(live_epochs), stages)
    if slip is None:
        return None
    # Another night's labels gain by some shift too, and still do not fit.
    fits = _fit_by_shift(components, slip.corrected_stages, _FLANKING_SHIFTS.max())
    if _prominence(fits, len(fits) // 2) < _LEAST_PROMINENCE:
        return None
    return (
        f"its labels slip by {abs(slip.shift)} epochs near epoch {slip.epoch}, "
        f"{slip.epoch * EPOCH_SECONDS / 3600:.1f} hours into the night: those "
        f"{'before' if slip.is_before else 'after'} it fit its signal best "
        f"{abs(slip.shift) * EPOCH_SECONDS} s {'later' if slip.shift > 0 else 'earlier'} than "
        "they stand. Check for a pause in the recording, or for lost or repeated rows."
    )


def _principal_components(
    values: NDArray[np.floating], is_used: NDArray[np.bool_], most: int
) -> Array:
    """Return at most `most` leading principal components, orthonormal and zero in unused rows."""
    used = values[is_used].astype(np.float64)
    used -= used.mean(0)
    used /= used.std(0) + 1e-12
    if used.shape[1] > len(used):
        directions, singular_values, _ = np.linalg.svd(used, full_matrices=False)
        used = directions * singular_values
    variances, axes = np.linalg.eigh(used.T @ used)
    kept = np.flatnonzero(variances > 1e-6 * max(variances[-1], 1))[-most:]
    components = np.zeros((len(values), len(kept)))
    components[is_used] = used @ (axes[:, kept] / np.sqrt(variances[kept]))
    return components


def _fit_by_shift(components: Array, stages: Stages, max_shift: int) -> Array:
    """Return how well the stages fit the signal at each shift within ±`max_shift` epochs.

    The fit is minus log Wilks's lambda. `components` are the signal's features [epoch, component].
    """
    from scipy import fft

    one_hot = stages[:, None] == np.arange(len(STAGES))
    # A stage of a few epochs would count as much as the others, and is mostly chance.
    one_hot = one_hot[:, one_hot.sum(0) >= _FEWEST_EPOCHS_OF_A_STAGE / 2]
    labels = _principal_components(one_hot.astype(float), one_hot.any(1), len(STAGES))
    # Labels that leave at one end come in at the other, so that each shift has as many.
    products = fft.rfft(components.T)[:, None] * fft.rfft(labels.T).conj()
    correlations = fft.irfft(products, len(stages))[..., np.arange(-max_shift, max_shift + 1)].T
    explained = correlations @ correlations.swapaxes(1, 2)
    return -np.linalg.slogdet(np.eye(labels.shape[1]) - (1 - 1e-6) * explained)[1]


def _has_shallow_n3(slow_waves: NDArray[np.float32], components: Array, stages: Stages) -> bool:
    """Return whether another sleep stage looks deeper than N3, which suggests a wrong coding.

    `slow_waves` measures each epoch's slow-wave activity, and is NaN if unknown. `components`
    [epoch, component] are the signal's features.
    """
    counts = np.bincount(stages[stages != UNSCORED], minlength=len(STAGES))
    present = set(np.flatnonzero(counts >= _FEWEST_EPOCHS_OF_A_STAGE).tolist())
    if N3 not in present:
        return False
    if not np.isnan(slow_waves).any():
        # In a night without REM, the lower quartile shows if REM has been taken for N3.
        quantile = 0.5 if REM in present else 0.25
        threshold = np.quantile(slow_waves[stages == N3], quantile) + 0.25 * slow_waves.std()
        # Wake is no rival, since eye movements and sweat make slow waves.
        rivals = present - {W, N3}
        return any(np.median(slow_waves[stages == stage]) > threshold for stage in rivals)
    # Among features of unknown meaning, N3 still lies beyond N2, seen from any lighter stage.
    # That is weaker evidence, and takes more epochs.
    present = {stage for stage in present if counts[stage] >= 3 * _FEWEST_EPOCHS_OF_A_STAGE}
    if len(stages) < _WHOLE_NIGHT_EPOCHS or not {N2, N3} <= present:
        return False
    means = {stage: components[stages == stage].mean(0) for stage in present}
    within = np.vstack([components[stages == stage] - means[stage] for stage in present])
    precision = np.linalg.pinv(within.T @ within, hermitian=True)

    def mahalanobis(first: int, second: int) -> float:
        difference = means[first] - means[second]
        return float(np.sqrt(difference @ precision @ difference))

    return any(mahalanobis(N3, s) < 0.85 * mahalanobis(N2, s) for s in present & {W, N1, REM})
