"""A night's background spectrum: each band's log power in its quiet epochs.

An amplifier's gain and filters multiply an epoch and the background alike, so their ratio is free
of both. Quiet epochs are the reference, since added wake hardly moves them.
"""

import torch
from torch import Tensor

from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.data.running_means import (
    RunningState,
    exponential_mean,
    exponential_sums,
    moving_mean,
)

#: b1 = mean(x), b2 = mean(x | x < b1) and b3 = mean(x | x < b2), which estimates the 10th
#: percentile. It needs only sums, so it can follow a live night in constant memory.
BACKGROUND_ITERATIONS = 3
_STEEPNESS = 4.0
_MIN_WEIGHT = 1e-4
#: The background forgets over this many usable epochs. So a headband that is put on again, or a
#: second night, gets its own background.
MEMORY_EPOCHS = 480
LIVE_MEMORY_EPOCHS = 150

# The bands from 4 to 12 and from 18 to 23 Hz depend least on the stage, and so show the gain.
_GAIN_WEIGHTS = (0.0,) * 5 + (0.08,) * 8 + (0.0,) * 5 + (0.16, 0.2) + (0.0,) * 4
_LIVE_GAIN_MEMORY_EPOCHS = 40
_GAIN_MEMORY_EPOCHS = 150
_LOUDNESS_EPOCHS = 4
# This is in nats of power, where twice the gain is 1.4.
_LOUDNESS_STEP = 0.7
_LOUDNESS_STEPS_ON_EACH_SIDE = 8
_MIN_GAIN_SPREAD = 0.33

# From 2 to 16 Hz no usual filter acts, so these bands show the gain.
_MIDDLE_BANDS = slice(3, 17)
# A band that lies this far under its usual level (in nats: 11 dB) has been filtered away, or is
# more than the recording's rate can hold.
_MISSING_BAND_NATS = 2.5
_FIRST_THAT_MAY_BE_MISSING = Spectrogram.EDGES.index(18)
_MAX_SHAPE_NATS = 1.5
_TYPICAL_EXCESS = 0.8


def background(spectra: Tensor, weights: Tensor) -> Tensor:
    """Estimate the 10th percentile over the epochs, as [sequence, 1, channel, band].

    Args:
        spectra: The log power [sequence, epoch, channel, band].
        weights: How many of the night's epochs each stands for, as [sequence, epoch, channel, 1].
    """
    level = None
    for _ in range(BACKGROUND_ITERATIONS):
        quiet_weights = _weights_below_level(spectra, weights, level)
        total = (quiet_weights * spectra).sum(1, keepdim=True)
        level = _safe_divide(total, quiet_weights.sum(1, keepdim=True))
    assert level is not None
    return level


def exponential_background(
    spectra: Tensor,
    weights: Tensor,
    memory: float,
    causal: bool,
    running_state: RunningState | None = None,
) -> Tensor:
    """Return a `background` for each epoch, with weights that decay over `memory` epochs."""
    level = None
    for _ in range(BACKGROUND_ITERATIONS):
        quiet_weights = _weights_below_level(spectra, weights, level)
        level = exponential_mean(spectra, quiet_weights, weights / memory, causal, running_state)
    assert level is not None
    return level


def live_gain(
    spectra: Tensor, weights: Tensor, running_state: RunningState | None = None
) -> Tensor:
    """Return the log gain [sequence, epoch, channel, 1], as a causal mean of the loudness."""
    ageing = weights / _LIVE_GAIN_MEMORY_EPOCHS
    return exponential_mean(_loudness(spectra), weights, ageing, True, running_state)


def gain_changes(spectra: Tensor, weights: Tensor) -> Tensor:
    """Return how the log gain changes over a whole night, or zero if it seems not to.

    An epoch's gain is the mean loudness of the epochs that are near it both in time and in their
    local loudness (a bilateral filter), so the two sides of a step do not mix. Stages also move
    this estimate a little, and correcting for it costs accuracy. So a night whose estimate has a
    small standard deviation is left alone.
    """

    def night_mean(values: Tensor) -> Tensor:
        return _safe_divide((weights * values).sum(1, keepdim=True), weights.sum(1, keepdim=True))

    loudness = _loudness(spectra)
    loudness = loudness - night_mean(loudness)
    reach = _LOUDNESS_STEPS_ON_EACH_SIDE
    steps = moving_mean(loudness, weights, _LOUDNESS_EPOCHS, causal=False) / _LOUDNESS_STEP
    distance = steps.clamp(-reach, reach) - torch.arange(-reach, reach + 1, device=steps.device)
    shares = weights * torch.exp(-distance * distance / 2)
    ageing = weights / _GAIN_MEMORY_EPOCHS
    totals = (shares * exponential_sums(shares * loudness, ageing)).sum(-1, keepdim=True)
    counts = (shares * exponential_sums(shares, ageing)).sum(-1, keepdim=True)
    gain = _safe_divide(totals, counts)
    spread = night_mean(gain * gain).sqrt()
    return gain * torch.sigmoid(25 * (spread - _MIN_GAIN_SPREAD))


def relative_to_background(
    spectra: Tensor, level: Tensor, usual_level: Tensor, deviation: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each epoch's excess over the background `level`, and that background's shape.

    The shape is the difference from `usual_level`, without the gain. It shows a noise floor, or
    that the night has had no sleep yet. A high band that was filtered away takes the excess of the
    band below it, since both show muscle activity.
    """
    offset = level - usual_level
    shape = offset - offset[..., _MIDDLE_BANDS].mean(-1, keepdim=True)
    excess = (spectra - level) / deviation - _TYPICAL_EXCESS
    first = _FIRST_THAT_MAY_BE_MISSING
    presence = torch.sigmoid(3 * (shape[..., first:] + _MISSING_BAND_NATS))
    bands = [excess[..., :first]]
    below = excess[..., first - 1 : first]
    for band in range(len(Spectrogram.EDGES) - 1 - first):
        band_excess = excess[..., first + band : first + band + 1]
        below = below + presence[..., band : band + 1] * (band_excess - below)
        bands.append(below)
    return torch.cat(bands, -1), _MAX_SHAPE_NATS * torch.tanh(shape / _MAX_SHAPE_NATS)


def _loudness(spectra: Tensor) -> Tensor:
    """Return a weighted mean [..., 1] of the log power in the bands that depend least on stage."""
    return spectra @ torch.tensor(_GAIN_WEIGHTS, device=spectra.device).unsqueeze(1)


def _weights_below_level(spectra: Tensor, weights: Tensor, level: Tensor | None) -> Tensor:
    """Return `weights`, softly reduced to almost zero where the spectra lie above `level`."""
    if level is None:
        return weights
    return weights * (torch.sigmoid(_STEEPNESS * (level - spectra)) + _MIN_WEIGHT)


def _safe_divide(total: Tensor, count: Tensor) -> Tensor:
    return total / (count + 1e-9)
