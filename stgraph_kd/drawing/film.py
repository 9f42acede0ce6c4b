"""A channel graph as it forms: many pictures on one scale, of a few milliseconds each."""

import io
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LogNorm
from matplotlib.ticker import NullLocator
from PIL import Image

from stgraph_kd.drawing import STYLE, TENSORBOARD_PIXELS, panels
from stgraph_kd.drawing.matrices import name_channels
from stgraph_kd.metrics.graphs import against_even_share
from stgraph_kd.metrics.scores import Array

_TICKS = (0.25, 0.5, 1, 2, 4)
_drawing = threading.Lock()


def graph_frame(channels: Sequence[str], adjacency: Array, title: str) -> bytes:
    """A PNG of one graph [channel, channel]."""
    with _drawing, matplotlib.rc_context(STYLE):
        canvas, background, image = _blank(tuple(channels))
        canvas.restore_region(background)
        image.set_data(against_even_share(adjacency))
        image.axes.title.set_text(title)
        for artist in (image, image.axes.title):
            image.axes.draw_artist(artist)
        file = io.BytesIO()
        Image.fromarray(np.asarray(canvas.buffer_rgba())).save(file, "png", compress_level=1)
    return file.getvalue()


@lru_cache(4)
def _blank(channels: tuple[str, ...]) -> tuple[Any, Any, Any]:
    """Laying out the axes takes thirty times as long as filling them."""
    figure, (axis,) = panels(1, (3.3, 3))
    figure.set_dpi(TENSORBOARD_PIXELS / figure.get_figwidth())
    nothing = np.full((len(channels), len(channels)), np.nan)
    scale = LogNorm(_TICKS[0], _TICKS[-1], clip=True)
    image = axis.imshow(nothing, cmap="RdBu_r", norm=scale, interpolation="nearest")
    bar = figure.colorbar(image, shrink=0.8, label="weight ÷ an even share; grey is no edge")
    bar.set_ticks(_TICKS, labels=[f"{tick:g}" for tick in _TICKS])
    bar.ax.yaxis.set_minor_locator(NullLocator())
    name_channels(axis, channels)
    axis.set_title(" \n ")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return canvas, canvas.copy_from_bbox(figure.bbox), image
