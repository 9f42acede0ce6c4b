"""Dense batches straight from the cache.

They equal `to_dense` of the same `SleepGraph`s. Building and collating those graphs would cost
more than a student's whole step.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.data.sequences import Sequences
from stgraph_kd.io.positions import describe_montage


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
        mask, y = np.zeros(shape, bool), np.full(shape[:2], -1)
        for row, (night, start, stop) in enumerate(windows):
            values, present = night.values(self.front)[start:stop], night.present[start:stop]
            y[row, : stop - start] = night.stages[start:stop]
            if night.channels == self.channels:
                x[row, : stop - start], mask[row, : stop - start] = values, present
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

    def moments(
        self, nights: Sequence[PreparedNight], has_features: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The count [channel, 1], mean and variance [channel, feature] of live epochs.

        About 200 epochs of each night are read. The variance of a signal is the typical
        epoch's, which artefacts do not inflate.
        """
        totals = np.zeros(
            (3, len(self.channels), nights[0].values(self.front).shape[-1] if has_features else 1)
        )
        for night in nights:
            step = max(1, len(night) // 200)
            values, present = night.values(self.front)[::step], night.present[::step]
            for column, name in enumerate(self.channels):
                if (
                    name not in night.channels
                    or not (live := present[:, own := night.channels.index(name)]).any()
                ):
                    continue
                rows = values[live, own].reshape(-1, values.shape[-1]).astype(np.float64)
                mean, square = (
                    (rows.mean(0), np.square(rows).mean(0))
                    if has_features
                    else (0, np.median(rows.var(1)))
                )
                totals[:, column] += live.sum() * np.stack(
                    np.broadcast_arrays(1, mean, square)
                ).reshape(3, -1)
        mean, square = totals[1:] / totals[0].clip(1)
        parts = totals[0, :, :1], mean, (square - mean**2).clip(0)
        count, means, variances = (torch.from_numpy(part).float() for part in parts)
        return count, means, variances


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
