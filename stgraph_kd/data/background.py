"""A night's background: each band's power in its quiet epochs.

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

#: The mean of all epochs, the mean of those below that, and of those below that: about the tenth
#: percentile, from sums alone. So it can follow a live night in constant memory.
BACKGROUND_ITERATIONS = 3
_STEEPNESS = 4.0
_LEAST_WEIGHT = 1e-4
#: In usable epochs. So a band that is put on again, or a second night, gets its own background.
MEMORY_EPOCHS = 480
LIVE_MEMORY_EPOCHS = 150

# The bands from 4 to 12 and from 18 to 23 Hz depend least on the stage, and so show the gain.
_GAIN_WEIGHTS = (0.0,) * 5 + (0.08,) * 8 + (0.0,) * 5 + (0.16, 0.2) + (0.0,) * 4
_LIVE_GAIN_MEMORY_EPOCHS = 40
_GAIN_MEMORY_EPOCHS = 150
_LOUDNESS_EPOCHS = 4
# In nats. Twice the gain is 1.4.
_LOUDNESS_STEP = 0.7
_LOUDNESS_STEPS_ON_EACH_SIDE = 8
_LEAST_GAIN_SPREAD = 0.33

# From 2 to 16 Hz no usual filter acts, so these bands show the gain.
_MIDDLE = slice(3, 17)
# A band that lies this far under its usual level (in nats: 11 dB) has been filtered away, or is
# more than the recording's rate can hold.
_MISSING = 2.5
_FIRST_THAT_MAY_BE_MISSING = Spectrogram.EDGES.index(18)
_LARGEST_SHAPE = 1.5
_TYPICAL_EXCESS = 0.8


def background(spectra: Tensor, weights: Tensor) -> Tensor:
    """[sequence, 1, channel, band], of log power [sequence, epoch, channel, band].

    Args:
        weights: [sequence, epoch, channel, 1], how many epochs each stands for.
    """
    level = None
    for _ in range(BACKGROUND_ITERATIONS):
        counted = _counted(spectra, weights, level)
        level = _mean((counted * spectra).sum(1, keepdim=True), counted.sum(1, keepdim=True))
    assert level is not None
    return level


def exponential_background(
    spectra: Tensor,
    weights: Tensor,
    memory: float,
    causal: bool,
    running_state: RunningState | None = None,
) -> Tensor:
    """Return each epoch's own background, in which an epoch counts less the further off it is."""
    level = None
    for _ in range(BACKGROUND_ITERATIONS):
        counted = _counted(spectra, weights, level)
        level = exponential_mean(spectra, counted, weights / memory, causal, running_state)
    assert level is not None
    return level


def live_gain(
    spectra: Tensor, weights: Tensor, running_state: RunningState | None = None
) -> Tensor:
    """Return the log gain [sequence, epoch, channel, 1], as the mean loudness of late."""
    ageing = weights / _LIVE_GAIN_MEMORY_EPOCHS
    return exponential_mean(_loudness(spectra), weights, ageing, True, running_state)


def gain_changes(spectra: Tensor, weights: Tensor) -> Tensor:
    """Return how the log gain changes over a whole night, or zero if it seems not to.

    An epoch's gain is the mean loudness of the epochs that are near it both in time and in their
    local loudness. So the two sides of a step do not mix. Stages move that a little too, and to
    take their part out costs accuracy. That is why a night with a small spread is left alone.
    """

    def night_mean(values: Tensor) -> Tensor:
        return _mean((weights * values).sum(1, keepdim=True), weights.sum(1, keepdim=True))

    loudness = _loudness(spectra)
    loudness = loudness - night_mean(loudness)
    reach = _LOUDNESS_STEPS_ON_EACH_SIDE
    steps = moving_mean(loudness, weights, _LOUDNESS_EPOCHS, causal=False) / _LOUDNESS_STEP
    apart = steps.clamp(-reach, reach) - torch.arange(-reach, reach + 1, device=steps.device)
    shares = weights * torch.exp(-apart * apart / 2)
    ageing = weights / _GAIN_MEMORY_EPOCHS
    totals = (shares * exponential_sums(shares * loudness, ageing)).sum(-1, keepdim=True)
    counts = (shares * exponential_sums(shares, ageing)).sum(-1, keepdim=True)
    gain = _mean(totals, counts)
    spread = night_mean(gain * gain).sqrt()
    return gain * torch.sigmoid(25 * (spread - _LEAST_GAIN_SPREAD))


def relative_to_background(
    spectra: Tensor, level: Tensor, usual_level: Tensor, deviation: Tensor
) -> tuple[Tensor, Tensor]:
    """Each epoch's excess over the background, and the background's shape beside the usual one.

    The shape tells a network of a noise floor, or that the night has shown no sleep yet. A missing
    band takes the excess of the band below it, with which it goes: both show muscle.
    """
    offset = level - usual_level
    shape = offset - offset[..., _MIDDLE].mean(-1, keepdim=True)
    excess = (spectra - level) / deviation - _TYPICAL_EXCESS
    first = _FIRST_THAT_MAY_BE_MISSING
    is_there = torch.sigmoid(3 * (shape[..., first:] + _MISSING))
    bands = [excess[..., :first]]
    below = excess[..., first - 1 : first]
    for band in range(len(Spectrogram.EDGES) - 1 - first):
        own = excess[..., first + band : first + band + 1]
        below = below + is_there[..., band : band + 1] * (own - below)
        bands.append(below)
    return torch.cat(bands, -1), _LARGEST_SHAPE * torch.tanh(shape / _LARGEST_SHAPE)


def _loudness(spectra: Tensor) -> Tensor:
    return spectra @ torch.tensor(_GAIN_WEIGHTS, device=spectra.device).unsqueeze(1)


def _counted(spectra: Tensor, weights: Tensor, level: Tensor | None) -> Tensor:
    if level is None:
        return weights
    return weights * (torch.sigmoid(_STEEPNESS * (level - spectra)) + _LEAST_WEIGHT)


def _mean(total: Tensor, count: Tensor) -> Tensor:
    return total / (count + 1e-9)
