"""Draws a channel graph quickly at each validation, on one colour scale, for TensorBoard."""

import io
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from stgraph_kd.drawing import STYLE, panels, tensorboard_dpi
from stgraph_kd.drawing.matrices import relative_to_uniform, show_adjacency
from stgraph_kd.metrics.scores import Array

_canvas_lock = threading.Lock()


def adjacency_png(channels: Sequence[str], adjacency: Array, title: str) -> bytes:
    """Return a PNG of one adjacency matrix [channel, channel]."""
    with _canvas_lock, matplotlib.rc_context(STYLE):
        canvas, background, image = _blank_canvas(tuple(channels))
        canvas.restore_region(background)
        image.set_data(relative_to_uniform(adjacency))
        image.axes.title.set_text(title)
        for artist in (image, image.axes.title):
            image.axes.draw_artist(artist)
        file = io.BytesIO()
        Image.fromarray(np.asarray(canvas.buffer_rgba())).save(file, "png", compress_level=1)
    return file.getvalue()


@lru_cache(4)
def _blank_canvas(channels: tuple[str, ...]) -> tuple[Any, Any, Any]:
    """Return an empty adjacency plot's canvas, saved pixels and image, since layout is slow."""
    figure, (axis,) = panels(1, (3.3, 3))
    figure.set_dpi(tensorboard_dpi(figure))
    image = show_adjacency(axis, channels, np.zeros((len(channels), len(channels))))
    axis.set_title(" \n ")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return canvas, canvas.copy_from_bbox(figure.bbox), image
