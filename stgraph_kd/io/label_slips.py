"""Labels that slip within a night, as they do when a stretch of the signal or of the list is lost.

A linear discriminant learns the night's stages from its labels. Then the labels after each change
of stage are moved by each number of epochs, and the move that fits best is kept and learned from.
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
# The first guess of the stages is learned from this part of the night, and from all of it.
_TRUSTED_SHARES = (0.3, 1.0)
_ROUNDS = 2
_RIDGE = 0.1
# The share of epochs that are taken to say nothing, which bounds what one epoch can cost.
_OUTLIERS = 0.03


class Slip(NamedTuple):
    #: About where it happens.
    epoch: int
    #: How much later the labels that slipped fit the signal.
    epochs: int
    #: Whether those are the labels before `epoch`, and not those after it.
    is_before: bool
    #: The labels with the slip undone.
    mended: Stages
    #: In nats: what the move gains, and what moving the other labels too would lose.
    gain: float
    loss: float


def find_slip(components: Array, stages: Stages) -> Slip | None:
    """From whitened features [epoch, component], which are zero where the signal is dead."""
    slips = []
    for share in _TRUSTED_SHARES:
        if slip := _slip_of_later_labels(components, stages, share):
            slips.append(slip)
        if slip := _slip_of_later_labels(components[::-1], stages[::-1], share):
            epoch = len(stages) - slip.epoch
            slips.append(Slip(epoch, -slip.epochs, True, slip.mended[::-1], slip.gain, slip.loss))
    best = max(slips, key=lambda each: each.gain, default=None)
    # Labels that are shifted throughout gain too, but the rest of them would lose nothing.
    return best if best and min(best.gain, best.loss) >= _LEAST_EVIDENCE else None


def _slip_of_later_labels(components: Array, stages: Stages, share: float) -> Slip | None:
    epochs = np.arange(len(stages))
    padded = np.pad(stages, _LONGEST_SLIP, constant_values=UNSCORED)
    labels = np.where(epochs < share * len(stages), stages, UNSCORED)
    for _ in range(_ROUNDS):
        cut, lag = _best_move(_log_ratios(components, labels), stages)
        if lag == 0:
            return None
        moved = padded[_LONGEST_SLIP + epochs - lag]
        labels = np.where(epochs < cut, stages, moved)
    if abs(lag) < _SHORTEST_SLIP:
        return None
    ratios = _log_ratios(components, labels)
    gain = ratios[epochs, labels].sum() - _log_ratios(components, stages)[epochs, stages].sum()
    loss = (ratios[epochs, stages] - ratios[epochs, moved])[:cut].sum()
    return Slip(cut, lag, False, labels, float(gain), float(loss))


def _log_ratios(components: Array, labels: Stages) -> Array:
    """[epoch, stage]: the log of how much likelier a stage makes it. A last column is zero."""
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
        _OUTLIERS + (1 - _OUTLIERS) * likelihoods / (likelihoods @ prior)[:, None]
    )
    return ratios * is_live


def _best_move(ratios: Array, stages: Stages) -> tuple[int, int]:
    """The epoch from which the labels are best moved, and by how many epochs."""
    length = len(stages)
    sums = np.pad(ratios.T.cumsum(1), ((0, 0), (1, 0)))
    in_place = np.append(0, ratios[np.arange(length), stages].cumsum())
    # Cuts are tried at each change of stage, and at the margins.
    margins = round(_MARGIN * length), round((1 - _MARGIN) * length)
    edges = np.union1d(np.flatnonzero(np.diff(stages)) + 1, [0, *margins, length])
    lags = np.arange(-_LONGEST_SLIP, _LONGEST_SLIP + 1)
    places = (edges[:, None] + lags).clip(0, length)
    of_bout = stages[edges[:-1], None]
    bouts = sums[of_bout, places[1:]] - sums[of_bout, places[:-1]]
    cuts = places[:-1]
    totals = in_place[cuts] + bouts[::-1].cumsum(0)[::-1]
    totals[(cuts < margins[0]) | (cuts > margins[1])] = -np.inf
    bout, lag = np.unravel_index(totals.argmax(), totals.shape)
    return int(cuts[bout, lag]), int(lags[lag])
