"""Correct a model's probabilities by what a scorer's labels show of its errors.

A label says more than its own epoch's stage, because the model makes the same error on similar
epochs of every night, and on the neighbouring epochs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from stgraph_kd.metrics.scores import Array
from stgraph_kd.sleep import STAGES, most_likely, one_hot

_MIN_PROBABILITY = 1e-3
_RIDGE = 10.0
# The weight of an epoch that no scorer has seen, which holds the model to its own answer there.
_UNCHECKED_WEIGHT = 0.04
_MIN_UNCHECKED_STRIDE = 4
_MAX_ROWS = 40_000
_ITERATIONS = 60
_NEIGHBOURHOOD_EPOCHS = 3
_CONFIDENCE_BINS = 10


class LabelledNight(NamedTuple):
    """A model's probabilities for one night, with the labels that a scorer has given."""

    #: [epoch, stage]: the model's probabilities, with a row of zeros where it gives no stage.
    probabilities: Array
    #: [epoch, stage]: the scorer's labels. A row sums to the chance that its epoch was checked.
    scorers: Array
    #: [epoch, feature], standardised within the night.
    features: Array

    @property
    def unchecked(self) -> Array:
        """The probability [epoch, 1] that no scorer has checked each epoch."""
        return (1 - self.scorers.sum(1, keepdims=True)).clip(0)


def correct_probabilities(nights: Sequence[LabelledNight]) -> list[Array]:
    """Return each night's probabilities, without the errors that the scorer's labels predict.

    A ridge logistic regression corrects all nights. The errors that remain at checked epochs are
    then spread over about three epochs on each side.
    """
    if not any((night.scorers.any(1) & night.probabilities.any(1)).any() for night in nights):
        return [night.probabilities for night in nights]
    weights = _fit_correction(nights)
    corrected = []
    for night in nights:
        logits = _log_probabilities(night) + _predictors(night) @ weights
        errors = night.scorers - (1 - night.unchecked) * softmax(logits, 1)
        # The kernel is scaled so that an error counts fully at its own epoch.
        peak = _NEIGHBOURHOOD_EPOCHS * np.sqrt(2 * np.pi)
        logits += peak * gaussian_filter1d(errors, _NEIGHBOURHOOD_EPOCHS, axis=0)
        corrected.append(softmax(logits, 1) * night.probabilities.any(1, keepdims=True))
    return corrected


def with_implied_checks(night: LabelledNight) -> LabelledNight:
    """Add soft labels for the epochs that a scorer has probably checked and left unchanged.

    This applies if the scorer changed stages but marked none as right, which would teach that the
    model is always wrong. In each decile of confidence, the changes divided by the expected errors
    estimate the share of epochs that the scorer has checked.
    """
    stages = most_likely(night.probabilities)
    is_changed = night.scorers.sum(1) > 0
    if not is_changed.any() or (most_likely(night.scorers) == stages)[is_changed].any():
        return night
    confidence = night.probabilities.max(1)
    staged = np.flatnonzero(stages >= 0)
    checked_share = np.zeros(len(stages))
    for epochs in np.array_split(staged[confidence[staged].argsort()], _CONFIDENCE_BINS):
        expected_errors = max((1 - confidence[epochs]).sum(), 1)
        checked_share[epochs] = min(is_changed[epochs].sum() / expected_errors, 1)
    checked_share[is_changed] = 0
    implied = checked_share[:, None] * one_hot(stages)
    return night._replace(scorers=night.scorers + implied)


def _log_probabilities(night: LabelledNight) -> Array:
    return np.log(night.probabilities + _MIN_PROBABILITY)


def _predictors(night: LabelledNight) -> Array:
    """Return the inputs [epoch, predictor] of the regression that corrects a model's logits.

    They are a constant, the logits, the smoothed probabilities, and raw and smoothed features.
    """
    logits = _log_probabilities(night)
    return np.column_stack(
        [
            np.ones(len(logits)),
            (logits - logits.mean(1, keepdims=True)) / 3,
            2 * gaussian_filter1d(night.probabilities, _NEIGHBOURHOOD_EPOCHS, axis=0),
            0.5 * night.features,
            0.7 * gaussian_filter1d(night.features, 2, axis=0),
        ]
    )


def _fit_correction(nights: Sequence[LabelledNight]) -> Array:
    """Fit a logistic regression that corrects a model's logits towards a scorer's labels.

    Return its weights [predictor, stage]. Epochs are subsampled, and weighted by the stride.
    """
    checked_epochs = sum(int(night.scorers.any(1).sum()) for night in nights)
    all_epochs = sum(len(night.scorers) for night in nights)
    checked_stride = 1 + checked_epochs // _MAX_ROWS
    unchecked_stride = max(_MIN_UNCHECKED_STRIDE, all_epochs // _MAX_ROWS)
    parts = []
    for night in nights:
        epochs = np.arange(len(night.scorers))[:, None]
        checked_weights = np.where(epochs % checked_stride == 0, checked_stride, 0)
        unchecked_weights = np.where(epochs % unchecked_stride == 0, unchecked_stride, 0)
        model_targets = _UNCHECKED_WEIGHT * night.unchecked * night.probabilities
        targets = checked_weights * night.scorers + unchecked_weights * model_targets
        used = targets.any(1) & night.probabilities.any(1)
        parts.append((_predictors(night)[used], _log_probabilities(night)[used], targets[used]))
    predictors, offsets, targets = map(np.concatenate, zip(*parts, strict=True))

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        weights = flat.reshape(-1, len(STAGES))
        log_probabilities = log_softmax(offsets + predictors @ weights, 1)
        errors = np.exp(log_probabilities) * targets.sum(1, keepdims=True) - targets
        loss = _RIDGE / 2 * flat @ flat - (targets * log_probabilities).sum()
        return loss, (predictors.T @ errors + _RIDGE * weights).ravel()

    start = np.zeros(predictors.shape[1] * len(STAGES))
    options = {"maxiter": _ITERATIONS}
    result = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    return result.x.reshape(-1, len(STAGES))
