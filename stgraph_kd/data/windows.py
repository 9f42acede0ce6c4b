"""Windows: the ranges of a night's epochs that are read as sequences."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stgraph_kd.data.prepare import PreparedNight

_SHARE_OF_CLIPS = 0.2
_SHARE_FROM_THE_START = 0.7
_EPOCHS_OF_A_CLIP = (10, 60)


class Window(NamedTuple):
    night: PreparedNight
    start: int
    stop: int
    #: The epochs from `start` to `stop` are trained on. This many more on each side are
    #: there for a network to look at.
    context: int = 0
    #: If set, the first `clip` epochs count as a whole short recording, and the rest is masked.
    clip: int | None = None

    @classmethod
    def whole(cls, night: PreparedNight) -> Window:
        return cls(night, 0, len(night))

    @property
    def epochs(self) -> range:
        """The epochs that are read, including the context."""
        # At a night's end the context moves to the other side, so that all windows are one size.
        length = min(self.stop - self.start + 2 * self.context, len(self.night))
        first = min(max(self.start - self.context, 0), len(self.night) - length)
        return range(first, first + length)


def consecutive_windows(nights: Sequence[PreparedNight], length: int) -> list[Window]:
    """Return windows that cover every epoch once. A night's last one may be shorter."""
    return [
        Window(night, start, min(start + length, len(night)))
        for night in nights
        for start in range(0, len(night), length)
    ]


def random_windows(
    nights: Sequence[PreparedNight], count: int, length: int, rng: np.random.Generator
) -> list[Window]:
    """Return windows at random offsets. Any that would overhang a night are moved inside it."""
    sizes = np.array([len(night) for night in nights])
    chosen = rng.choice(len(nights), count, p=sizes / sizes.sum())
    last_starts = np.maximum(sizes[chosen] - length, 0)
    # The overhang lets the first and last epochs be drawn about as often as the others.
    starts = rng.integers(-length // 4, last_starts + length // 4 + 1).clip(0, last_starts)
    return [
        Window(nights[index], start, min(start + length, len(nights[index])))
        for index, start in zip(chosen.tolist(), starts.tolist(), strict=True)
    ]


def with_short_clips(windows: Sequence[Window], rng: np.random.Generator) -> list[Window]:
    """Return the windows, with some turned into short clips, mostly from the night's start.

    A network that has seen only whole nights would find sleep in any recording of wake.
    """
    clipped = list(windows)
    for index in np.flatnonzero(rng.random(len(clipped)) < _SHARE_OF_CLIPS):
        window = clipped[index]
        length = window.stop - window.start
        if rng.random() < _SHARE_FROM_THE_START:
            window = window._replace(start=0, stop=length)
        clipped[index] = window._replace(clip=int(rng.integers(*_EPOCHS_OF_A_CLIP)))
    return clipped
