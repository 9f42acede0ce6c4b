"""Training targets: a scorer's stages where there are any, and pseudo-labels elsewhere."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from stgraph_kd.data.builder import GraphBuilder, shared_columns
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.data.preprocessing import Signals
from stgraph_kd.data.windows import Window
from stgraph_kd.io.external.tables import normalise_rows
from stgraph_kd.metrics.scores import Array
from stgraph_kd.models import Network
from stgraph_kd.sleep import N2, STAGES, most_likely, one_hot
from stgraph_kd.training.corrections import (
    LabelledNight,
    correct_probabilities,
    with_implied_checks,
)
from stgraph_kd.training.prediction import STAGE_WEIGHTS, predict_together
from stgraph_kd.training.refinement import recorder_shift, refine

_MIN_SHARE_PRESENT = 0.9
_EXTERNAL_CLUSTER_WEIGHT = 0.5
_MAX_CHANNELS = 3


def soft_targets(windows: Sequence[Window]) -> Tensor | None:
    """Return soft labels [sequence, epoch, stage], or None without pseudo-labels or votes."""
    nights = [window.night for window in windows]
    if not any(night.uses_pseudo_labels or night.votes is not None for night in nights):
        return None
    return _stack_windows(windows, _night_targets)


def refined_targets(windows: Sequence[Window]) -> Tensor | None:
    """Return refined probabilities [sequence, epoch, stage], or None if no night has any."""
    if all(window.night.refined_probabilities is None for window in windows):
        return None
    return _stack_windows(windows, lambda night: night.refined_probabilities)


def with_improved_pseudo_labels(
    builder: GraphBuilder, nights: Sequence[PreparedNight]
) -> list[PreparedNight]:
    """Return the nights, with the external teachers' probabilities corrected and refined.

    A scorer's labels in any of these nights correct the teachers' errors in all of them. Then each
    night's own clusters refine its probabilities. The scorer's epochs keep the scorer's stage.
    """
    labelled = {}
    for night in nights:
        if night.pseudo_labels is not None:
            features = _standardised_features(builder, night)
            labels = LabelledNight(night.pseudo_labels, _scorer_labels(night), features)
            labelled[night] = with_implied_checks(labels)
    corrected = correct_probabilities(list(labelled.values()))
    targets = {}
    for (night, labels), rows in zip(labelled.items(), corrected, strict=True):
        if night.uses_pseudo_labels:
            rows = _refine_night(builder, night, rows, _EXTERNAL_CLUSTER_WEIGHT, labels.scorers)
            # External stagers favour the rare stages already, so our class weights are divided out.
            rows = normalise_rows(np.divide(rows, STAGE_WEIGHTS, dtype=np.float32))
            targets[night] = normalise_rows(labels.scorers + labels.unchecked * rows)
    return [
        replace(night, pseudo_labels=targets.get(night, night.pseudo_labels)) for night in nights
    ]


def with_refined_probabilities(
    teachers: Sequence[Network],
    unscored: Sequence[PreparedNight],
    labelled: Sequence[PreparedNight],
) -> list[PreparedNight]:
    """Return the unscored nights, with the teachers' probabilities refined by their clusters.

    The clusters' weight is how far these nights' N2 lies from that of the labelled nights, up to 1.
    On nights like those that it was trained on, a teacher knows better than the clusters.
    """
    builder = teachers[0].builder
    if not teachers[0].front.has_features:
        return list(unscored)
    predictions = {
        night: predict_together(teachers, night)
        for night in unscored
        if night.pseudo_labels is None
    }
    source_means = [_mean_n2_features(builder, night, night.stages) for night in labelled]
    target_means = [
        _mean_n2_features(builder, night, most_likely(rows)) for night, rows in predictions.items()
    ]
    cluster_weight = min(recorder_shift(np.array(source_means), np.array(target_means)), 1)
    if not cluster_weight:
        return list(unscored)
    refined_nights = {}
    for night, rows in predictions.items():
        refined = _refine_night(builder, night, rows, cluster_weight)
        refined_nights[night] = replace(night, refined_probabilities=refined)
    return [refined_nights.get(night, night) for night in unscored]


def _epoch_features(builder: GraphBuilder, night: PreparedNight) -> Array:
    """Return a night's preprocessed features [epoch, channel, feature].

    Of a spectrogram, that is frame 0, which holds the spectrum of the whole epoch.
    """
    values = night.values(builder.preprocessing)
    return values[:, :, 0] if values.ndim == 4 else values


def _refine_night(
    builder: GraphBuilder,
    night: PreparedNight,
    probabilities: Array,
    cluster_weight: float,
    scorer_labels: Array | None = None,
) -> Array:
    """Return stage probabilities [epoch, stage] refined by clustering the night's own features.

    Epochs that lack one of the night's usual channels are unchanged.
    """
    is_mostly_present = night.present.mean(0) > _MIN_SHARE_PRESENT
    # Waveforms have no clusters.
    if builder.preprocessing == Signals.name or not is_mostly_present.any():
        return probabilities
    is_complete = night.present[:, is_mostly_present].all(1, keepdims=True)
    features = _epoch_features(builder, night)[:, is_mostly_present].reshape(len(night), -1)
    refined = refine(probabilities * is_complete, features, cluster_weight, scorer_labels)
    return np.where(is_complete, refined, probabilities)


def _mean_n2_features(builder: GraphBuilder, night: PreparedNight, stages: Array) -> Array:
    """Return the mean features [channel * feature] in N2, with NaN for a missing channel.

    Within one stage, the mean does not depend on the night's share of wake.
    """
    values = _epoch_features(builder, night)
    means = np.full((len(builder.channels), values.shape[-1]), np.nan)
    for channel, column in zip(*shared_columns(builder.channels, night.channels), strict=True):
        is_live_n2 = (stages == N2) & night.present[:, column]
        if is_live_n2.any():
            means[channel] = values[is_live_n2, column].mean(0)
    return means.ravel()


def _standardised_features(builder: GraphBuilder, night: PreparedNight) -> Array:
    """Return z-scored features [epoch, feature] of a few channels, and zero where one is flat."""
    if builder.preprocessing == Signals.name:
        return np.zeros((len(night), 0), np.float32)
    values = _epoch_features(builder, night)
    channels = builder.channels[:: math.ceil(len(builder.channels) / _MAX_CHANNELS)]
    features = np.zeros((len(night), len(channels), values.shape[-1]), np.float32)
    for channel, column in zip(*shared_columns(channels, night.channels), strict=True):
        is_alive = night.present[:, column]
        if is_alive.any():
            live = values[is_alive, column]
            features[is_alive, channel] = (live - live.mean(0)) / (live.std(0) + 1e-9)
    return features.reshape(len(night), -1)


def _scorer_labels(night: PreparedNight) -> Array:
    """Return the scorers' votes or one-hot stages [epoch, stage], with zeros where unscored."""
    rows = one_hot(night.stages) * night.by_scorer[:, None]
    if night.votes is None:
        return rows
    return np.where(night.votes.any(1, keepdims=True), night.votes, rows)


def _night_targets(night: PreparedNight) -> Array | None:
    """Return soft labels [epoch, stage]: the pseudo-labels if used, or else the scorers' labels."""
    # `with_improved_pseudo_labels` has put the scorer's labels into the pseudo-labels.
    return night.pseudo_labels if night.uses_pseudo_labels else _scorer_labels(night)


def _stack_windows(
    windows: Sequence[Window], get_rows: Callable[[PreparedNight], Array | None]
) -> Tensor:
    """Cut each window out of its night's labels, and stack them as [sequence, epoch, stage].

    `get_rows` gives a night's soft labels [epoch, stage]. The result is zero where it gives None,
    for padding, and for the context epochs around a window, which are not trained on.
    """
    longest = max(len(window.epochs) for window in windows)
    stacked = np.zeros((len(windows), longest, len(STAGES)), np.float32)
    for sequence, window in zip(stacked, windows, strict=True):
        rows = get_rows(window.night)
        if rows is not None:
            trained = rows[window.start : window.stop]
            first = window.start - window.epochs.start
            sequence[first : first + len(trained)] = trained
    return torch.from_numpy(stacked)
