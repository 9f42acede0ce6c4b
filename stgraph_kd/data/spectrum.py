"""The power in bands of one frame of two seconds."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stgraph_kd.sleep import FRAME_SAMPLES, SFREQ

# These factors of a frame's length are coprime, so the transform needs no twiddle factors.
_ROWS = 8
_COLUMNS = 25
# A real signal's spectrum is mirrored, so about half of the columns are enough.
_KEPT_COLUMNS = _COLUMNS // 2 + 1
_HERTZ_IN_A_BIN = SFREQ / FRAME_SAMPLES


class BandPower(nn.Module):
    """Compute the power [frame, band] in square microvolts of frames [frame, sample].

    The Fourier transform is factored after Good and Thomas, into two products whose constants
    take 4 kB. A whole basis would take 126 kB.
    """

    order: Tensor
    window: Tensor
    along_rows: Tensor
    along_columns: Tensor
    places: Tensor
    band_places: Tensor
    band_weights: Tensor
    bins: Tensor
    edges: Tensor

    def __init__(self, bands: Sequence[tuple[float, float]]) -> None:
        super().__init__()
        rows = torch.arange(_ROWS).unsqueeze(1)
        order = (_COLUMNS * rows + _ROWS * torch.arange(_COLUMNS)) % FRAME_SAMPLES
        window = _tukey_window()
        self.scale = 2 / (FRAME_SAMPLES * float(window.square().sum()))
        cosine, sine = _fourier_basis(_ROWS, _ROWS)
        complex_product = [torch.stack([cosine, -sine], -1), torch.stack([sine, cosine], -1)]

        edges = (torch.tensor(bands) / _HERTZ_IN_A_BIN).round().long()
        bins = torch.arange(1, int(edges.max()))
        widest = int(edges.diff().max())
        band_bins = edges[:, :1] + torch.arange(widest)
        constants = {
            "order": order.flatten().int(),
            "window": window[order],
            "along_rows": torch.cat(_fourier_basis(_COLUMNS, _KEPT_COLUMNS), 1),
            "along_columns": torch.cat(complex_product).flatten(1),
            "places": _output_index(bins),
            "band_places": _output_index(band_bins).flatten().int(),
            "band_weights": self.scale * (band_bins < edges[:, 1:]),
            "bins": bins.repeat(2).unsqueeze(1),
            "edges": edges.T,
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        """Return the band power by one product with the whole basis, which suits many frames."""
        samples = self.order.sort().values
        identity = (samples.unsqueeze(1) == samples).to(frames.dtype)
        basis = self._factored_transform(identity).index_select(2, self.places).flatten(1)
        inside = (self.bins >= self.edges[0]) & (self.bins < self.edges[1])
        spectrum = frames @ basis
        return (spectrum * spectrum) @ (self.scale * inside.to(frames.dtype))

    def factored(self, frames: Tensor) -> Tensor:
        """Return the same band power as `forward` in little memory, for a microcontroller."""
        spectrum = self._factored_transform(frames)
        power = (spectrum * spectrum).sum(1).index_select(1, self.band_places)
        return (power.reshape(-1, *self.band_weights.shape) * self.band_weights).sum(-1)

    def _factored_transform(self, frames: Tensor) -> Tensor:
        """Return the cosine and sine parts [frame, 2, bin] of the centred, windowed frames.

        The bins are not in order of frequency: `_output_index` finds them.
        """
        grid = frames.index_select(1, self.order).reshape(-1, _ROWS, _COLUMNS)
        grid = (grid - grid.mean((1, 2), keepdim=True)) * self.window
        halfway = (grid @ self.along_rows).reshape(-1, 2 * _ROWS, _KEPT_COLUMNS)
        return (self.along_columns @ halfway).reshape(-1, 2, _ROWS * _KEPT_COLUMNS)


def _tukey_window() -> Tensor:
    """Return a window that tapers only a quarter at each end, since frames do not overlap."""
    times = torch.arange(FRAME_SAMPLES) + 0.5
    to_nearer_end = torch.minimum(times, FRAME_SAMPLES - times)
    return torch.sin(math.pi / 2 * (to_nearer_end / (FRAME_SAMPLES / 4)).clamp_max(1)).square()


def _fourier_basis(length: int, count: int) -> tuple[Tensor, Tensor]:
    """Return the cosines and sines [sample, frequency] of a DFT's first `count` frequencies."""
    steps = torch.outer(torch.arange(length), torch.arange(count)) % length
    phases = 2 * math.pi / length * steps
    return phases.cos(), phases.sin()


def _output_index(bins: Tensor) -> Tensor:
    """Return where the factored Fourier transform puts each frequency bin, or its mirror image."""
    bins = bins.where(bins % _COLUMNS < _KEPT_COLUMNS, -bins)
    return bins % _ROWS * _KEPT_COLUMNS + bins % _COLUMNS
