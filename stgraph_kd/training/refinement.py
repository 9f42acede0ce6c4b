"""A model's stages for an unscored night, drawn towards that night's own clusters.

On another recorder a model's boundaries lie a little off, but the night's stages still form
clusters. So each stage's mean is estimated from the night itself, and says its part.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax

from stgraph_kd.metrics.scores import Array

_FEWEST_EPOCHS = 200
_SMOOTHING_EPOCHS = 2
_MOST_COMPONENTS = 44
_RIDGE = 0.02
_ROUNDS = 3


def refine(
    probabilities: Array, features: Array, cluster_weight: float, known: Array | None = None
) -> Array:
    """[epoch, stage], from that and [epoch, feature]. Rows of zeros stay as they are.

    Args:
        cluster_weight: The weight of the clusters' log likelihood. The given log probability has 1.
        known: A scorer's labels [epoch, stage], which anchor the clusters. Others' rows are zero.
    """
    is_staged = probabilities.any(1)
    if is_staged.sum() < _FEWEST_EPOCHS:
        return probabilities
    points = _components(features[is_staged].astype(float))
    shares = taught = probabilities[is_staged] + 1e-6
    for _ in range(_ROUNDS):
        if known is not None:
            shares = known[is_staged] + (1 - known[is_staged].sum(1, keepdims=True)) * shares
        shares = softmax(cluster_weight * _closeness(points, shares) + np.log(taught), 1)
    refined = np.zeros_like(probabilities)
    refined[is_staged] = shares
    return refined


def recorder_shift(first: Array, second: Array) -> float:
    """How far two sets of nights [night, feature] lie apart, in deviations between nights.

    What chance would give is taken off, so it is zero for nights of one cohort. NaN is absent.
    """
    counts = [np.isfinite(nights).sum(0) for nights in (first, second)]
    if not (shared := np.minimum(*counts) >= 2).any():
        return 0.0
    first, second = first[:, shared], second[:, shared]
    variance = (np.nanvar(first, 0, ddof=1) + np.nanvar(second, 0, ddof=1)) / 2
    squares = (np.nanmean(first, 0) - np.nanmean(second, 0)) ** 2 / (variance + 1e-12)
    # A person's nights are alike, so they count as half as many.
    by_chance = 2 / counts[0][shared] + 2 / counts[1][shared]
    return float(np.sqrt(max(np.mean(squares - by_chance), 0)))


def _components(features: Array) -> Array:
    """Of each epoch and of its neighbourhood, few enough for one night to fit."""
    own = (features - features.mean(0)) / (features.std(0) + 1e-9)
    both = np.hstack([own, gaussian_filter1d(own, _SMOOTHING_EPOCHS, axis=0)])
    directions, sizes, _ = np.linalg.svd(both, full_matrices=False)
    return (directions * sizes)[:, :_MOST_COMPONENTS]


def _closeness(points: Array, shares: Array) -> Array:
    """[epoch, stage]: the log likelihood under Gaussians of one covariance, but for a constant."""
    weights = shares + 1e-4
    counts = weights.sum(0)
    means = weights.T @ points / counts[:, None]
    scatter = (points.T * weights.sum(1)) @ points - (means.T * counts) @ means
    covariance = scatter / len(points) + _RIDGE * np.eye(points.shape[1])
    directions = np.linalg.solve(covariance, means.T)
    return points @ directions - (means.T * directions).sum(0) / 2
