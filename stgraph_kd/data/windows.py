"""Which epochs of which night make a sequence."""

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
    #: If set, this many of its epochs are a recording of their own, and the rest is left out.
    clip: int | None = None

    @classmethod
    def whole(cls, night: PreparedNight) -> Window:
        return cls(night, 0, len(night))

    @property
    def epochs(self) -> range:
        """With the context."""
        # At a night's end the context moves to the other side, so that all windows are one size.
        length = min(self.stop - self.start + 2 * self.context, len(self.night))
        first = min(max(self.start - self.context, 0), len(self.night) - length)
        return range(first, first + length)


def consecutive_windows(nights: Sequence[PreparedNight], length: int) -> list[Window]:
    """Every epoch once. A night's last sequence may be shorter."""
    return [
        Window(night, start, min(start + length, len(night)))
        for night in nights
        for start in range(0, len(night), length)
    ]


def random_windows(
    nights: Sequence[PreparedNight], count: int, length: int, rng: np.random.Generator
) -> list[Window]:
    """Sequences at random offsets. Those that would overhang a night are moved inside it."""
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
    """A network that has seen only whole nights would find sleep in any recording of wake."""
    drawn = list(windows)
    for index in np.flatnonzero(rng.random(len(drawn)) < _SHARE_OF_CLIPS):
        window = drawn[index]
        length = window.stop - window.start
        if rng.random() < _SHARE_FROM_THE_START:
            window = window._replace(start=0, stop=length)
        drawn[index] = window._replace(clip=int(rng.integers(*_EPOCHS_OF_A_CLIP)))
    return drawn
