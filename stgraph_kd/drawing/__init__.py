"""Draws figures from arrays. Nothing here uses pyplot, so no screen or global state is needed."""

import io
import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

# Okabe and Ito's colours, which colour-blind readers can tell apart.
STAGE_COLOURS = ("#E69F00", "#56B4E9", "#0072B2", "#222F5B", "#CC79A7")
INK = "#0072B2"
ACCENT = "#D55E00"
FAINT = "#999999"

#: The width in inches of two columns of a journal. Figures are drawn at their printed size.
PAGE_WIDTH = 7.2
PRINT_DPI = 300
# TensorBoard scales a picture to this width, without smoothing.
_TENSORBOARD_PIXELS = 350

STYLE: Any = {
    "font.size": 7.5,
    "axes.titlesize": 8,
    # A fixed height spares measuring every tick label for each title.
    "axes.titley": 1.0,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.0,
    "lines.markersize": 4,
    # Journals refuse Matplotlib's usual Type 3 fonts.
    "pdf.fonttype": 42,
    "figure.constrained_layout.use": False,
    "figure.autolayout": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    # A dollar sign in a user's label must not start a formula.
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
}


def styled[**P](draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Decorate a drawing function so that it runs with `STYLE` as Matplotlib's settings."""

    @wraps(draw)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with matplotlib.rc_context(STYLE):
            return draw(*args, **kwargs)

    return wrapped


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Let a notebook show the figure even if pyplot has not been set up."""
        return as_png(self)


def panels(
    count: int, size: tuple[float, float], columns: int = 4, **subplot_options: Any
) -> tuple[Figure, Any]:
    """Return a figure of `count` panels, each of `size` inches, and a flat array of their axes."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = _Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = np.ravel(figure.subplots(rows, columns, squeeze=False, **subplot_options))
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def as_png(figure: Figure, dpi: float = 160) -> bytes:
    file = io.BytesIO()
    with matplotlib.rc_context(STYLE):
        figure.savefig(
            file,
            format="png",
            dpi=dpi,
            metadata={"Software": None},
            pil_kwargs={"compress_level": 3},
        )
    return file.getvalue()


def as_png_and_pdf(figure: Figure) -> tuple[bytes, bytes]:
    """Draw a figure for print. The PDF has no date, so the same figure is the same file."""
    pdf = io.BytesIO()
    with matplotlib.rc_context(STYLE):
        # `savefig` would lay the figure out again for each file, and draw it once more for that.
        if layout := figure.get_layout_engine():
            layout.execute(figure)
            figure.set_layout_engine(None)
        metadata = dict.fromkeys(("CreationDate", "Creator", "Producer"))
        figure.savefig(pdf, format="pdf", dpi=PRINT_DPI, metadata=metadata)
    return as_png(figure, PRINT_DPI), pdf.getvalue()


def tensorboard_dpi(figure: Figure) -> float:
    """Return the resolution at which a figure has the width that TensorBoard shows."""
    return _TENSORBOARD_PIXELS / figure.get_figwidth()


def as_pixels(figure: Figure) -> NDArray[np.uint8]:
    """Render a figure as pixels [row, column, RGBA] for TensorBoard."""
    return np.array(Image.open(io.BytesIO(as_png(figure, tensorboard_dpi(figure)))))
