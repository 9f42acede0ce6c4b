"""Find labels that slip within a night, as when a part of the signal or of the labels is lost.

A linear discriminant learns the night's stages from its labels. The labels after each change of
stage are then shifted by each number of epochs, and the discriminant learns again from the best.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.sleep import STAGES, UNSCORED, one_hot

Array = NDArray[np.float64]

# Scorers themselves place a change of stage an epoch early or late.
_SHORTEST_SLIP = 2
_LONGEST_SLIP = 130
_LEAST_EVIDENCE = 30
# Near the ends, too few changes of stage are left to tell a slip from chance.
_MARGIN = 0.15
# The first discriminant is trained on each of these shares of the night, counted from its start.
_TRAINING_SHARES = (0.3, 1.0)
_ROUNDS = 2
_RIDGE = 0.1
# The share of epochs that are taken to say nothing, which bounds what one epoch can cost.
_OUTLIER_SHARE = 0.03


class Slip(NamedTuple):
    #: The epoch near which the labels slip.
    epoch: int
    #: By how many epochs later the labels that slipped fit the signal.
    shift: int
    #: Whether those are the labels before `epoch`, and not those after it.
    is_before: bool
    #: The labels with the slip undone.
    corrected_stages: Stages
    #: The log likelihood that the shift gains, and that shifting the other labels too would lose.
    gain: float
    loss: float


def find_slip(components: Array, stages: Stages) -> Slip | None:
    """Return the likeliest slip, or None without clear evidence of one.

    `components` are whitened features [epoch, component], which are zero where the signal is dead.
    """
    slips = []
    for share in _TRAINING_SHARES:
        forwards = _find_slip_of_later_labels(components, stages, share)
        if forwards:
            slips.append(forwards)
        backwards = _find_slip_of_later_labels(components[::-1], stages[::-1], share)
        if backwards:
            epoch, shift, _, corrected, gain, loss = backwards
            slips.append(Slip(len(stages) - epoch, -shift, True, corrected[::-1], gain, loss))
    best = max(slips, key=lambda slip: slip.gain, default=None)
    # Labels that are shifted throughout gain too, but the rest of them would lose nothing.
    return best if best and min(best.gain, best.loss) >= _LEAST_EVIDENCE else None


def _find_slip_of_later_labels(components: Array, stages: Stages, share: float) -> Slip | None:
    """Return the shift of the labels after some epoch that fits the signal best, or None.

    `components` are the signal's features. A linear discriminant of the stages is fitted to the
    first `share` of the night, and then refitted to the shifted labels.
    """
    epochs = np.arange(len(stages))
    padded = np.pad(stages, _LONGEST_SLIP, constant_values=UNSCORED)
    labels = np.where(epochs < share * len(stages), stages, UNSCORED)
    for _ in range(_ROUNDS):
        cut, shift = _best_cut_and_shift(_stage_log_ratios(components, labels), stages)
        if shift == 0:
            return None
        shifted = padded[_LONGEST_SLIP + epochs - shift]
        labels = np.where(epochs < cut, stages, shifted)
    if abs(shift) < _SHORTEST_SLIP:
        return None
    ratios = _stage_log_ratios(components, labels)
    original_ratios = _stage_log_ratios(components, stages)
    gain = ratios[epochs, labels].sum() - original_ratios[epochs, stages].sum()
    loss = (ratios[epochs, stages] - ratios[epochs, shifted])[:cut].sum()
    return Slip(cut, shift, False, labels, float(gain), float(loss))


def _stage_log_ratios(components: Array, labels: Stages) -> Array:
    """Return [epoch, stage + 1]: log p(features | stage) / p(features), by a linear discriminant.

    The last column is zero, so that the index `UNSCORED` selects a ratio that says nothing.
    """
    is_live = components.any(1, keepdims=True)
    members = one_hot(labels) * is_live
    counts = members.sum(0)
    means = members.T @ components / (counts[:, None] + 1)
    used = components[members.any(1)]
    covariance = (used.T @ used - (means.T * counts) @ means) / max(len(used), 1)
    directions = np.linalg.solve(covariance + _RIDGE * np.eye(len(covariance)), means.T)
    scores = components @ directions - (means.T * directions).sum(0) / 2
    likelihoods = np.exp(scores - scores.max(1, keepdims=True))
    prior = (counts + 1) / (counts + 1).sum()
    ratios = np.zeros((len(labels), len(STAGES) + 1))
    ratios[:, :-1] = np.log(
        _OUTLIER_SHARE + (1 - _OUTLIER_SHARE) * likelihoods / (likelihoods @ prior)[:, None]
    )
    return ratios * is_live


def _best_cut_and_shift(ratios: Array, stages: Stages) -> tuple[int, int]:
    """Return the epoch from which to shift the labels, and the shift, that fit the signal best.

    `ratios` [epoch, stage + 1] are the log likelihood ratios of the signal under each stage.
    """
    length = len(stages)
    cumsums = np.pad(ratios.T.cumsum(1), ((0, 0), (1, 0)))
    unshifted_fits = np.append(0, ratios[np.arange(length), stages].cumsum())
    # Cuts are tried at each change of stage, and at the margins.
    margins = round(_MARGIN * length), round((1 - _MARGIN) * length)
    edges = np.union1d(np.flatnonzero(np.diff(stages)) + 1, [0, *margins, length])
    shifts = np.arange(-_LONGEST_SLIP, _LONGEST_SLIP + 1)
    shifted_edges = (edges[:, None] + shifts).clip(0, length)
    bout_stages = stages[edges[:-1], None]
    bout_fits = cumsums[bout_stages, shifted_edges[1:]] - cumsums[bout_stages, shifted_edges[:-1]]
    cuts = shifted_edges[:-1]
    totals = unshifted_fits[cuts] + bout_fits[::-1].cumsum(0)[::-1]
    totals[(cuts < margins[0]) | (cuts > margins[1])] = -np.inf
    bout, column = np.unravel_index(totals.argmax(), totals.shape)
    return int(cuts[bout, column]), int(shifts[column])
