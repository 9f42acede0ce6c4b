"""The mean and variance of each channel's features, over a sample of the training epochs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stgraph_kd.data.background import background
from stgraph_kd.data.builder import GraphBuilder
from stgraph_kd.data.prepare import PreparedNight

_SAMPLED_EPOCHS = 20_000


class Moments(NamedTuple):
    #: [channel]: whether the channel is present and not flat in any night.
    has_data: Tensor
    #: [channel, feature]; for signals, [channel, 1].
    mean: Tensor
    variance: Tensor
    #: [night, channel, feature]: with normal weights, their sum varies as the nights' means do.
    night_offsets: Tensor
    #: Whether `mean` is the typical background, and the offsets are from each night's own.
    is_relative: bool = False


def measure_moments(
    builder: GraphBuilder, nights: Sequence[PreparedNight], *, relative: bool = False
) -> Moments:
    """Measure each channel's mean and variance, and with `relative` its background as the mean.

    A raw signal's variance is the median over its epochs, which artefacts do not inflate.
    """
    is_signals = builder.preprocessing == "signals"
    features = 1 if is_signals else nights[0].values(builder.preprocessing).shape[-1]
    count, total, squares = np.zeros((3, len(builder.channels), features))
    night_means = torch.full((len(nights), len(builder.channels), features), torch.nan)
    backgrounds = night_means.clone()
    for night, channel, epochs in _sample_live_epochs(builder, nights):
        rows = epochs.reshape(-1, epochs.shape[-1])
        if relative:
            spectra = torch.from_numpy(epochs[None, :, :1])
            backgrounds[night, channel] = background(spectra, torch.ones_like(spectra)).flatten()
        count[channel] += len(rows)
        if is_signals:
            squares[channel] += len(rows) * np.median(rows.var(1))
        else:
            total[channel] += rows.sum(0, np.float64)
            squares[channel] += np.square(rows, dtype=np.float64).sum(0)
            night_means[night, channel] = torch.from_numpy(rows.mean(0))
    mean = total / count.clip(1)
    variance = (squares / count.clip(1) - mean**2).clip(0)
    if relative:
        mean = backgrounds.nanmean(0).nan_to_num().numpy()
        night_means -= backgrounds
    offsets = (night_means - night_means.nanmean(0)) / night_means.isfinite().sum(0).sqrt()
    return Moments(
        has_data=torch.from_numpy(count[:, 0] > 0),
        mean=torch.from_numpy(mean).float(),
        variance=torch.from_numpy(variance).float(),
        night_offsets=offsets.nan_to_num(),
        is_relative=relative,
    )


def _sample_live_epochs(
    builder: GraphBuilder, nights: Sequence[PreparedNight]
) -> Iterator[tuple[int, int, NDArray[np.float32]]]:
    """Yield a night's index, a channel's index, and its values in evenly spaced non-flat epochs."""
    epochs_per_night = min(max(_SAMPLED_EPOCHS // len(nights), 25), 200)
    for index, night in enumerate(nights):
        step = max(1, len(night) // epochs_per_night)
        values = night.values(builder.preprocessing)[::step]
        present = night.present[::step]
        for column, name in enumerate(night.channels):
            if name in builder.channels and present[:, column].any():
                yield index, builder.channels.index(name), values[present[:, column], column]
