"""A model's probabilities, corrected by what a scorer's labels show of its errors.

A label says more than its own epoch's stage. The model errs alike on similar epochs of every night,
and on the epochs next to it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from stgraph_kd.metrics.scores import Array
from stgraph_kd.sleep import STAGES, most_likely, one_hot

_LEAST_PROBABILITY = 1e-3
_RIDGE = 10.0
# The weight of an epoch that no scorer has seen, which holds the model to its own answer there.
_WEIGHT_OF_UNSEEN = 0.04
_EVERY_UNSEEN = 4
_MOST_ROWS = 40_000
_ITERATIONS = 60
_NEIGHBOURHOOD_EPOCHS = 3
_CONFIDENCE_BINS = 10


class LabelledNight(NamedTuple):
    """One night."""

    #: [epoch, stage]: the model's, with a row of zeros where it says nothing.
    probabilities: Array
    #: [epoch, stage]: the scorer's. A row sums to the chance that the scorer has seen that epoch.
    scorers: Array
    #: [epoch, feature], standardised within the night.
    features: Array

    @property
    def unchecked(self) -> Array:
        """[epoch, 1]"""
        return (1 - self.scorers.sum(1, keepdims=True)).clip(0)


def correct_probabilities(nights: Sequence[LabelledNight]) -> list[Array]:
    """Each night's probabilities, with the errors that the scorer's labels predict taken out."""
    if not any((night.scorers.any(1) & night.probabilities.any(1)).any() for night in nights):
        return [night.probabilities for night in nights]
    weights = _fit(nights)
    mended = []
    for night in nights:
        logits = _logits(night) + _predictors(night) @ weights
        errors = night.scorers - (1 - night.unchecked) * softmax(logits, 1)
        # The kernel is scaled so that an error counts fully at its own epoch.
        peak = _NEIGHBOURHOOD_EPOCHS * np.sqrt(2 * np.pi)
        logits += peak * gaussian_filter1d(errors, _NEIGHBOURHOOD_EPOCHS, axis=0)
        mended.append(softmax(logits, 1) * night.probabilities.any(1, keepdims=True))
    return mended


def with_implied_checks(night: LabelledNight) -> LabelledNight:
    """For a table in which a scorer changed stages, but marked none as checked and right.

    Changes alone would teach that the model is always wrong. Among epochs of one confidence, the
    changes against the errors to be expected tell which share of them the scorer has seen.
    """
    stages = most_likely(night.probabilities)
    is_changed = night.scorers.sum(1) > 0
    if not is_changed.any() or (most_likely(night.scorers) == stages)[is_changed].any():
        return night
    confidence = night.probabilities.max(1)
    staged = np.flatnonzero(stages >= 0)
    seen = np.zeros(len(stages))
    for epochs in np.array_split(staged[confidence[staged].argsort()], _CONFIDENCE_BINS):
        expected = max((1 - confidence[epochs]).sum(), 1)
        seen[epochs] = min(is_changed[epochs].sum() / expected, 1)
    implied = (seen * ~is_changed)[:, None] * one_hot(stages)
    return night._replace(scorers=night.scorers + implied)


def _logits(night: LabelledNight) -> Array:
    return np.log(night.probabilities + _LEAST_PROBABILITY)


def _predictors(night: LabelledNight) -> Array:
    """[epoch, predictor], each of about the same spread, so that one ridge suits them all."""
    logits = _logits(night)
    return np.column_stack(
        [
            np.ones(len(logits)),
            (logits - logits.mean(1, keepdims=True)) / 3,
            2 * gaussian_filter1d(night.probabilities, _NEIGHBOURHOOD_EPOCHS, axis=0),
            0.5 * night.features,
            0.7 * gaussian_filter1d(night.features, 2, axis=0),
        ]
    )


def _fit(nights: Sequence[LabelledNight]) -> Array:
    """[predictor, stage]: a logistic regression that starts from the model's own logits."""
    seen_epochs = sum(int(night.scorers.any(1).sum()) for night in nights)
    all_epochs = sum(len(night.scorers) for night in nights)
    every_seen = 1 + seen_epochs // _MOST_ROWS
    every_unseen = max(_EVERY_UNSEEN, all_epochs // _MOST_ROWS)
    parts = []
    for night in nights:
        epochs = np.arange(len(night.scorers))[:, None]
        targets = every_seen * (epochs % every_seen == 0) * night.scorers
        own_answer = _WEIGHT_OF_UNSEEN * night.unchecked * night.probabilities
        targets = targets + every_unseen * (epochs % every_unseen == 0) * own_answer
        used = targets.any(1) & night.probabilities.any(1)
        parts.append((_predictors(night)[used], _logits(night)[used], targets[used]))
    predictors, offsets, targets = map(np.concatenate, zip(*parts, strict=True))

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        weights = flat.reshape(-1, len(STAGES))
        log_shares = log_softmax(offsets + predictors @ weights, 1)
        errors = np.exp(log_shares) * targets.sum(1, keepdims=True) - targets
        loss = _RIDGE / 2 * flat @ flat - (targets * log_shares).sum()
        return loss, (predictors.T @ errors + _RIDGE * weights).ravel()

    start = np.zeros(predictors.shape[1] * len(STAGES))
    options = {"maxiter": _ITERATIONS}
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(-1, len(STAGES))
