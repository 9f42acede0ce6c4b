"""Refine a model's pseudo-labels for an unscored night by that night's own clusters.

On another recorder a model's decision boundaries lie a little off, but the night's stages still
form clusters. So a Gaussian is fitted to each stage in the night itself, and its log likelihood is
added to the model's log probability. Cohorts differ in their sleep too, so their means and
covariances are not aligned with each other.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax

from stgraph_kd.metrics.scores import Array

_MIN_EPOCHS = 200
_SMOOTHING_EPOCHS = 2
_MAX_COMPONENTS = 44
_RIDGE = 0.02
_ROUNDS = 3


def refine(
    probabilities: Array, features: Array, cluster_weight: float, known: Array | None = None
) -> Array:
    """Return the refined probabilities [epoch, stage]. Short nights and zero rows are unchanged.

    Args:
        probabilities: The model's probabilities [epoch, stage].
        features: The night's features [epoch, feature].
        cluster_weight: The weight of the clusters' log likelihood, against 1 for the model's.
        known: A scorer's labels [epoch, stage], which anchor the clusters. Other rows are zero.
    """
    is_staged = probabilities.any(1)
    if is_staged.sum() < _MIN_EPOCHS:
        return probabilities
    points = _principal_components(features[is_staged].astype(float))
    prior = probabilities[is_staged] + 1e-6
    posterior = prior
    for _ in range(_ROUNDS):
        if known is not None:
            posterior = known[is_staged] + (1 - known[is_staged].sum(1, keepdims=True)) * posterior
        log_likelihoods = _stage_log_likelihoods(points, posterior)
        posterior = softmax(cluster_weight * log_likelihoods + np.log(prior), 1)
    refined = np.zeros_like(probabilities)
    refined[is_staged] = posterior
    return refined


def recorder_shift(first: Array, second: Array) -> float:
    """Return the distance between two sets of nights [night, feature], in standard deviations.

    The distance that chance would give is subtracted, so nights of one cohort get about zero. NaN
    marks a missing feature.
    """
    counts = [np.isfinite(nights).sum(0) for nights in (first, second)]
    is_shared = np.minimum(*counts) >= 2
    if not is_shared.any():
        return 0.0
    first, second = first[:, is_shared], second[:, is_shared]
    variance = (np.nanvar(first, 0, ddof=1) + np.nanvar(second, 0, ddof=1)) / 2
    squares = (np.nanmean(first, 0) - np.nanmean(second, 0)) ** 2 / (variance + 1e-12)
    # A person's nights are alike, so they count as half as many.
    by_chance = 2 / counts[0][is_shared] + 2 / counts[1][is_shared]
    return float(np.sqrt(max(np.mean(squares - by_chance), 0)))


def _principal_components(features: Array) -> Array:
    """Return the leading principal components [epoch, component] of raw and smoothed features."""
    standardised = (features - features.mean(0)) / (features.std(0) + 1e-9)
    smoothed = gaussian_filter1d(standardised, _SMOOTHING_EPOCHS, axis=0)
    with_neighbours = np.hstack([standardised, smoothed])
    directions, singular_values, _ = np.linalg.svd(with_neighbours, full_matrices=False)
    return (directions * singular_values)[:, :_MAX_COMPONENTS]


def _stage_log_likelihoods(points: Array, posterior: Array) -> Array:
    """Return log likelihoods [epoch, stage], up to a constant, as in linear discriminant analysis.

    Each stage's mean and the shared covariance are fitted with the soft labels `posterior`.
    """
    weights = posterior + 1e-4
    counts = weights.sum(0)
    means = weights.T @ points / counts[:, None]
    scatter = (points.T * weights.sum(1)) @ points - (means.T * counts) @ means
    covariance = scatter / len(points) + _RIDGE * np.eye(points.shape[1])
    directions = np.linalg.solve(covariance, means.T)
    return points @ directions - (means.T * directions).sum(0) / 2
