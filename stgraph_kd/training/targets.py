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
from stgraph_kd.io.outside.tables import as_shares
from stgraph_kd.metrics.scores import Array
from stgraph_kd.models import Network
from stgraph_kd.sleep import N2, STAGES, most_likely
from stgraph_kd.training.prediction import predict_together
from stgraph_kd.training.refinement import recorder_shift, refine

_LEAST_SHARE_PRESENT = 0.9
_SAY_BESIDE_OUTSIDE = 0.5
_SCALING_ROUNDS = 30
_EPOCHS_OF_THE_PRIOR = 10
_MOST_LEANING = 20


def soft_targets(windows: Sequence[Window]) -> Tensor | None:
    """[sequence, epoch, stage], or None if every night is a scorer's or nobody's."""
    if all(window.night.is_scored or window.night.outside is None for window in windows):
        return None
    return _gathered(windows, _target_of)


def refined_answers(windows: Sequence[Window]) -> Tensor | None:
    """[sequence, epoch, stage], or None if no night has any."""
    if all(window.night.refined is None for window in windows):
        return None
    return _gathered(windows, lambda night: night.refined)


def with_outside_targets(
    builder: GraphBuilder, nights: Sequence[PreparedNight]
) -> list[PreparedNight]:
    """The nights, with the outside stagers' probabilities made better to learn from.

    They are drawn towards each night's clusters. Where these nights have a scorer's labels too,
    the stagers' leaning towards some stages is measured there, and taken out of the others.
    """
    refined = [
        None
        if night.outside is None
        else _refined(builder, night, night.outside, _SAY_BESIDE_OUTSIDE)
        for night in nights
    ]
    pairs = list(zip(nights, refined, strict=True))
    factors = _leaning(
        [(night, rows) for night, rows in pairs if night.is_scored and rows is not None]
    )
    return [
        night if rows is None else replace(night, outside=as_shares(rows * factors))
        for night, rows in pairs
    ]


def with_refined_answers(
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
        night: predict_together(teachers, night) for night in unscored if night.outside is None
    }
    at_home = [_mean_in_n2(builder, night, night.stages) for night in labelled]
    abroad = [_mean_in_n2(builder, night, most_likely(rows)) for night, rows in answers.items()]
    if not (say := min(recorder_shift(np.array(at_home), np.array(abroad)), 1)):
        return list(unscored)
    return [
        replace(night, refined=_refined(builder, night, answers[night], say))
        if night in answers
        else night
        for night in unscored
    ]


def _epoch_features(builder: GraphBuilder, night: PreparedNight) -> Array:
    """[epoch, channel, feature]. A spectrogram's first row is the epoch's."""
    values = night.values(builder.preprocessing)
    return values[:, :, 0] if values.ndim == 4 else values


def _refined(
    builder: GraphBuilder, night: PreparedNight, probabilities: Array, say: float
) -> Array:
    mostly_there = night.present.mean(0) > _LEAST_SHARE_PRESENT
    # Waveforms have no clusters.
    if builder.preprocessing == Signals.name or not mostly_there.any():
        return probabilities
    is_whole = night.present[:, mostly_there].all(1, keepdims=True)
    features = _epoch_features(builder, night)[:, mostly_there].reshape(len(night), -1)
    return np.where(is_whole, refine(probabilities * is_whole, features, say), probabilities)


def _mean_in_n2(builder: GraphBuilder, night: PreparedNight, stages: Array) -> Array:
    """Of each channel's features, in one stage, so that the night's share of wake does not show."""
    values = _epoch_features(builder, night)
    means = np.full((len(builder.channels), values.shape[-1]), np.nan)
    for own, column in zip(*shared_columns(builder.channels, night.channels), strict=True):
        if (counted := (stages == N2) & night.present[:, column]).any():
            means[own] = values[counted, column].mean(0)
    return means.ravel()


def _leaning(scored: Sequence[tuple[PreparedNight, Array]]) -> Array:
    """[stage]: factors under which probabilities give each stage as often as the scorer does."""
    factors = np.ones(len(STAGES))
    if not scored:
        return factors
    stages = np.concatenate([night.stages for night, _ in scored])
    rows = np.concatenate([rows for _, rows in scored])
    counted = (stages >= 0) & rows.any(1)
    wanted = np.bincount(stages[counted], minlength=len(STAGES)) + _EPOCHS_OF_THE_PRIOR
    for _ in range(_SCALING_ROUNDS):
        factors *= wanted / (as_shares(rows[counted] * factors).sum(0) + _EPOCHS_OF_THE_PRIOR)
        factors = factors.clip(1 / _MOST_LEANING, _MOST_LEANING)
    # One person's stages lean too.
    subjects = len({night.subject for night, _ in scored})
    return factors ** (subjects / (subjects + 1))


def _target_of(night: PreparedNight) -> Array | None:
    return night.stages[:, None] == np.arange(len(STAGES)) if night.is_scored else night.outside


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
