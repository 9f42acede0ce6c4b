"""Dense batches straight from the cache.

They equal `to_dense` of the same `SleepGraph`s. Building and collating those graphs would cost
more than a student's whole step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.data.sequences import Sequences
from stgraph_kd.io.positions import describe_montage

_SAMPLED_EPOCHS = 20_000


class Window(NamedTuple):
    night: PreparedNight
    start: int
    stop: int


@dataclass(frozen=True)
class View:
    """What one network sees of a night: the output of one front, for some channels."""

    front: str
    channels: tuple[str, ...]

    @cached_property
    def montage(self) -> Tensor:
        return torch.from_numpy(describe_montage(self.channels)).unsqueeze(0)

    def gather(self, windows: Sequence[Window]) -> Sequences:
        lengths = [stop - start for _, start, stop in windows]
        shape = (len(windows), max(lengths), len(self.channels))
        whole = min(lengths) == shape[1] and all(w.night.channels == self.channels for w in windows)
        x = (np.empty if whole else np.zeros)(
            shape + windows[0].night.values(self.front).shape[2:], np.float32
        )
        mask = np.zeros(shape, bool)
        y = np.full(shape[:2], -1)
        for row, (night, start, stop) in enumerate(windows):
            values = night.values(self.front)[start:stop]
            present = night.present[start:stop]
            y[row, : stop - start] = night.stages[start:stop]
            if night.channels == self.channels:
                x[row, : stop - start] = values
                mask[row, : stop - start] = present
                continue
            for column, name in enumerate(self.channels):
                if name in night.channels:
                    x[row, : stop - start, column] = values[:, night.channels.index(name)]
                    mask[row, : stop - start, column] = present[:, night.channels.index(name)]
        return Sequences(
            torch.from_numpy(x),
            torch.from_numpy(mask),
            self.montage,
            torch.tensor(lengths),
            torch.from_numpy(y),
        )

    def _samples(self, nights: Sequence[PreparedNight]) -> Iterator[tuple[int, int, Any]]:
        """Each night's and channel's index, with rows of values from evenly spaced live epochs."""
        wanted = min(max(_SAMPLED_EPOCHS // len(nights), 25), 200)
        for index, night in enumerate(nights):
            step = max(1, len(night) // wanted)
            values = night.values(self.front)[::step]
            present = night.present[::step]
            for own, name in enumerate(night.channels):
                if name in self.channels and present[:, own].any():
                    rows = values[present[:, own], own].reshape(-1, values.shape[-1])
                    yield index, self.channels.index(name), rows

    def moments(self, nights: Sequence[PreparedNight], has_features: bool) -> tuple[Tensor, ...]:
        """The count [channel, 1] of live samples, and their mean and variance [channel, feature].

        A signal's variance is its typical epoch's, which artefacts do not inflate.
        """
        features = nights[0].values(self.front).shape[-1] if has_features else 1
        count, total, squares = np.zeros((3, len(self.channels), features))
        for _, column, rows in self._samples(nights):
            count[column] += len(rows)
            if has_features:
                total[column] += rows.sum(0, np.float64)
                squares[column] += np.square(rows, dtype=np.float64).sum(0)
            else:
                squares[column] += len(rows) * np.median(rows.var(1))
        mean = total / count.clip(1)
        variance = (squares / count.clip(1) - mean**2).clip(0)
        return tuple(torch.from_numpy(part).float() for part in (count[:, :1], mean, variance))

    def night_offsets(self, nights: Sequence[PreparedNight]) -> Tensor:
        """[night, channel, feature]: normal weights on these give offsets as between nights."""
        shape = len(nights), len(self.channels), nights[0].values(self.front).shape[-1]
        means = torch.full(shape, torch.nan)
        for index, column, rows in self._samples(nights):
            means[index, column] = torch.from_numpy(rows.mean(0))
        return ((means - means.nanmean(0)) / means.isfinite().sum(0).sqrt()).nan_to_num()


def draw_windows(
    nights: Sequence[PreparedNight], count: int, length: int, rng: np.random.Generator
) -> list[Window]:
    """Random sequences. Those that would overhang a night are moved inside it."""
    sizes = np.array([len(night) for night in nights])
    chosen = rng.choice(len(nights), count, p=sizes / sizes.sum())
    # The overhang lets the first and last epochs be drawn about as often as the others.
    starts = rng.integers(-length // 4, np.maximum(sizes[chosen] - length, 0) + length // 4 + 1)
    starts = starts.clip(0, np.maximum(sizes[chosen] - length, 0))
    return [
        Window(nights[index], start, min(start + length, len(nights[index])))
        for index, start in zip(chosen.tolist(), starts.tolist(), strict=True)
    ]


def drop_channels(mask: Tensor, share: float) -> Tensor:
    """Leave `share` of the sequences with some of their channels: k of them with odds 1/k."""
    has = mask.any(1)
    ranks = torch.rand(has.shape, device=mask.device).masked_fill(~has, 2).argsort(1).argsort(1)
    sizes = torch.arange(1, has.size(1) + 1, device=mask.device)
    kept = 1 + torch.multinomial((sizes < has.sum(1, keepdim=True).clamp_min(2)) / sizes, 1)
    spared = torch.rand(len(has), 1, device=mask.device) >= share
    return mask & ((ranks < kept) | spared).unsqueeze(1)
