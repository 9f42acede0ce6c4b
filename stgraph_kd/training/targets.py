"""What a batch is trained towards: a scorer's stages, and elsewhere a model's."""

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

_LEAST_SHARE_PRESENT = 0.9
_CLUSTER_WEIGHT_FOR_EXTERNAL_TEACHER = 0.5
_MOST_CHANNELS = 3


def soft_targets(windows: Sequence[Window]) -> Tensor | None:
    """[sequence, epoch, stage], or None if every night has one scorer's stages at most."""
    if not any(
        window.night.uses_pseudo_labels or window.night.votes is not None for window in windows
    ):
        return None
    return _gathered(windows, _target_of)


def refined_targets(windows: Sequence[Window]) -> Tensor | None:
    """[sequence, epoch, stage], or None if no night has any."""
    if all(window.night.refined_probabilities is None for window in windows):
        return None
    return _gathered(windows, lambda night: night.refined_probabilities)


def with_improved_pseudo_labels(
    builder: GraphBuilder, nights: Sequence[PreparedNight]
) -> list[PreparedNight]:
    """The nights, with the external teachers' probabilities made better to learn from.

    What a scorer's labels show of the stagers' errors is taken out, in whichever of these nights
    they lie. Then the probabilities are drawn towards each night's clusters.
    """
    labelled = {
        night: with_implied_checks(
            LabelledNight(night.pseudo_labels, _scorers_rows(night), _standardised(builder, night))
        )
        for night in nights
        if night.pseudo_labels is not None
    }
    targets = {}
    for (night, own), rows in zip(
        labelled.items(), correct_probabilities([*labelled.values()]), strict=True
    ):
        if night.uses_pseudo_labels:
            rows = _refined(builder, night, rows, _CLUSTER_WEIGHT_FOR_EXTERNAL_TEACHER, own.scorers)
            # The loss weighs the rare stages, as the stager's own has. Twice is too much.
            rows = normalise_rows(np.divide(rows, STAGE_WEIGHTS, dtype=np.float32))
            targets[night] = normalise_rows(own.scorers + own.unchecked * rows)
    return [
        replace(night, pseudo_labels=targets.get(night, night.pseudo_labels)) for night in nights
    ]


def with_refined_probabilities(
    teachers: Sequence[Network],
    unscored: Sequence[PreparedNight],
    labelled: Sequence[PreparedNight],
) -> list[PreparedNight]:
    """The unscored nights, with the teachers' answers refined as far as their recorder is another.

    For nights like those that it was trained on, a teacher knows better than the clusters.
    """
    builder = teachers[0].builder
    if not teachers[0].front.has_features:
        return list(unscored)
    answers = {
        night: predict_together(teachers, night)
        for night in unscored
        if night.pseudo_labels is None
    }
    source_means = [_mean_in_n2(builder, night, night.stages) for night in labelled]
    target_means = [
        _mean_in_n2(builder, night, most_likely(rows)) for night, rows in answers.items()
    ]
    if not (
        cluster_weight := min(recorder_shift(np.array(source_means), np.array(target_means)), 1)
    ):
        return list(unscored)
    return [
        replace(
            night, refined_probabilities=_refined(builder, night, answers[night], cluster_weight)
        )
        if night in answers
        else night
        for night in unscored
    ]


def _epoch_features(builder: GraphBuilder, night: PreparedNight) -> Array:
    """[epoch, channel, feature]. A spectrogram's first row is the epoch's."""
    values = night.values(builder.preprocessing)
    return values[:, :, 0] if values.ndim == 4 else values


def _refined(
    builder: GraphBuilder,
    night: PreparedNight,
    probabilities: Array,
    cluster_weight: float,
    known: Array | None = None,
) -> Array:
    mostly_there = night.present.mean(0) > _LEAST_SHARE_PRESENT
    # Waveforms have no clusters.
    if builder.preprocessing == Signals.name or not mostly_there.any():
        return probabilities
    is_whole = night.present[:, mostly_there].all(1, keepdims=True)
    features = _epoch_features(builder, night)[:, mostly_there].reshape(len(night), -1)
    refined = refine(probabilities * is_whole, features, cluster_weight, known)
    return np.where(is_whole, refined, probabilities)


def _mean_in_n2(builder: GraphBuilder, night: PreparedNight, stages: Array) -> Array:
    """Of each channel's features, in one stage, so that the night's share of wake does not show."""
    values = _epoch_features(builder, night)
    means = np.full((len(builder.channels), values.shape[-1]), np.nan)
    for own, column in zip(*shared_columns(builder.channels, night.channels), strict=True):
        if (counted := (stages == N2) & night.present[:, column]).any():
            means[own] = values[counted, column].mean(0)
    return means.ravel()


def _standardised(builder: GraphBuilder, night: PreparedNight) -> Array:
    """[epoch, feature] of a few channels. It is zero for those that are absent or dead."""
    if builder.preprocessing == Signals.name:
        return np.zeros((len(night), 0), np.float32)
    values = _epoch_features(builder, night)
    channels = builder.channels[:: -(-len(builder.channels) // _MOST_CHANNELS)]
    features = np.zeros((len(night), len(channels), values.shape[-1]), np.float32)
    for own, column in zip(*shared_columns(channels, night.channels), strict=True):
        if (is_alive := night.present[:, column]).any():
            live = values[is_alive, column]
            features[is_alive, own] = (live - live.mean(0)) / (live.std(0) + 1e-9)
    return features.reshape(len(night), -1)


def _scorers_rows(night: PreparedNight) -> Array:
    rows = one_hot(night.stages) * night.by_scorer[:, None]
    if night.votes is None:
        return rows
    return np.where(night.votes.any(1, keepdims=True), night.votes, rows)


def _target_of(night: PreparedNight) -> Array | None:
    """Pseudo-labels include the scorer's labels: see `with_improved_pseudo_labels`."""
    return night.pseudo_labels if night.uses_pseudo_labels else _scorers_rows(night)


def _gathered(
    windows: Sequence[Window], rows_of: Callable[[PreparedNight], Array | None]
) -> Tensor:
    """A row is zero for context, for padding, and where its night has none."""
    longest = max(len(window.epochs) for window in windows)
    gathered = np.zeros((len(windows), longest, len(STAGES)), np.float32)
    for sequence, window in zip(gathered, windows, strict=True):
        if (rows := rows_of(window.night)) is not None:
            own = rows[window.start : window.stop]
            sequence[window.start - window.epochs.start :][: len(own)] = own
    return torch.from_numpy(gathered)
