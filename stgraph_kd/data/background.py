"""A night's background: each band's power in its quiet epochs.

An amplifier's gain and filters multiply an epoch and the background alike, so their ratio is free
of both. Quiet epochs are the reference, since added wake hardly moves them.
"""

import torch
from torch import Tensor

from stgraph_kd.data.preprocessing import Spectrogram

#: The mean of all epochs, the mean of those below that, and of those below that: about the tenth
#: percentile, from sums alone. So it can follow a live night in constant memory.
DEPTH = 3
_STEEPNESS = 4.0
_LEAST_WEIGHT = 1e-4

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
    for _ in range(DEPTH):
        counted = _counted(spectra, weights, level)
        level = _mean((counted * spectra).sum(1, keepdim=True), counted.sum(1, keepdim=True))
    assert level is not None
    return level


def running_background(spectra: Tensor, weights: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
    """Each epoch's background from itself and those before, and the sums to go on from.

    Args:
        sums: [2 * DEPTH, channel, band], zero at the start of a night.
    """
    level = None
    totals = []
    for depth in range(DEPTH):
        counted = _counted(spectra, weights, level)
        total = (counted * spectra).cumsum(1) + sums[2 * depth]
        count = counted.cumsum(1) + sums[2 * depth + 1]
        level = _mean(total, count)
        totals += [total[0, -1:], count[0, -1:].expand_as(total[0, -1:])]
    assert level is not None
    return level, torch.cat(totals)


def against_background(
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


def _counted(spectra: Tensor, weights: Tensor, level: Tensor | None) -> Tensor:
    if level is None:
        return weights
    return weights * (torch.sigmoid(_STEEPNESS * (level - spectra)) + _LEAST_WEIGHT)


def _mean(total: Tensor, count: Tensor) -> Tensor:
    return total / (count + 1e-9)
