"""The level and spread of each channel's features, over a sample of the training epochs."""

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
    #: [channel]: whether any night has it alive.
    has_data: Tensor
    #: [channel, feature]; for signals, [channel, 1].
    mean: Tensor
    variance: Tensor
    #: [night, channel, feature]: normal weights on these give offsets as between nights.
    night_offsets: Tensor
    #: Whether `mean` is the typical background, and the offsets are from each night's own.
    is_relative: bool = False


def measure_moments(
    builder: GraphBuilder, nights: Sequence[PreparedNight], *, relative: bool = False
) -> Moments:
    """A signal's variance is its typical epoch's, which artefacts do not inflate."""
    of_signals = builder.preprocessing == "signals"
    features = 1 if of_signals else nights[0].values(builder.preprocessing).shape[-1]
    count, total, squares = np.zeros((3, len(builder.channels), features))
    night_means = torch.full((len(nights), len(builder.channels), features), torch.nan)
    backgrounds = night_means.clone()
    for night, channel, epochs in _samples(builder, nights):
        rows = epochs.reshape(-1, epochs.shape[-1])
        if relative:
            spectra = torch.from_numpy(epochs[None, :, :1])
            backgrounds[night, channel] = background(spectra, torch.ones_like(spectra)).flatten()
        count[channel] += len(rows)
        if of_signals:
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


def _samples(
    builder: GraphBuilder, nights: Sequence[PreparedNight]
) -> Iterator[tuple[int, int, NDArray[np.float32]]]:
    """Each night's and channel's index, with the values of evenly spaced live epochs."""
    wanted = min(max(_SAMPLED_EPOCHS // len(nights), 25), 200)
    for index, night in enumerate(nights):
        step = max(1, len(night) // wanted)
        values = night.values(builder.preprocessing)[::step]
        present = night.present[::step]
        for column, name in enumerate(night.channels):
            if name in builder.channels and present[:, column].any():
                yield index, builder.channels.index(name), values[present[:, column], column]
