"""A transform that simulates bad electrodes, as an augmentation of trials."""

import math

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from stgraph_kd.data.trials import check_signals
from stgraph_kd.errors import InputError
from stgraph_kd.nn.measured_edges import masked_median
from stgraph_kd.nn.pairs import lay_out, to_dense_nodes

_FLAT_SHARE = 0.15
# The noise's amplitude falls as frequency ** -slope, so 0 is white noise and 2 is a smooth drift.
_STEEPEST_SLOPE = 2.0
# These are multiples of the amplitude of the trial's median channel.
_NOISE_SIZES = (0.5, 50.0)


class CorruptChannels(BaseTransform):
    """Corrupt random channels of a trial's signals, so that a model learns to do without them.

    A corrupted channel goes flat, or gets noise of any colour from hiss to slow drift. The noise
    has 0.5 to 50 times the amplitude of the trial's median channel. Random numbers come from
    torch's generator.

    Args:
        p: The probability that a trial is chosen for corruption.
        max_share: The largest expected share of corrupted channels. Each chosen trial draws a
            probability between 0 and this, with which each of its channels is corrupted.
    """

    takes_batches = True

    def __init__(self, p: float = 0.5, max_share: float = 0.4) -> None:
        if not (0 <= p <= 1 and 0 <= max_share <= 1):
            raise InputError(f"p and max_share must be from 0 to 1, not {p} and {max_share}.")
        self.p = p
        self.max_share = max_share

    def forward(self, data: Data) -> Data:
        """Draw new faults for each trial. In a `SleepGraph`, each epoch counts as a trial.

        Args:
            data: A graph or a `Batch` whose `x` holds signals [node, sample].

        Returns:
            The graph with the corrupted signals as its `x`. The original tensor is not changed.
        """
        check_signals(data)
        x = data.x
        trial = data.get("epoch_index", data.batch)
        if trial is None:
            trial = torch.zeros(len(x), dtype=torch.long, device=x.device)
        layout = lay_out(x, trial)
        has_faults = torch.rand(layout.graphs, device=x.device) < self.p
        shares = self.max_share * torch.rand(layout.graphs, device=x.device).where(has_faults, 0)
        is_corrupted = torch.rand(len(x), device=x.device) < shares[trial]
        corrupted = is_corrupted.nonzero().flatten()
        if not len(corrupted):
            return data

        sizes = (x - x.mean(1, keepdim=True)).norm(dim=1, keepdim=True)
        sizes = to_dense_nodes(sizes, layout)
        median_size = masked_median(sizes, sizes[..., 0] > 0).flatten()
        noise = _draw_coloured_noise(len(corrupted), x) * median_size[trial[corrupted]].unsqueeze(1)
        is_live = torch.rand(len(corrupted), 1, device=x.device) >= _FLAT_SHARE
        data.x = x.index_copy(0, corrupted, is_live * (x.index_select(0, corrupted) + noise))
        return data

    def __repr__(self) -> str:
        return f"CorruptChannels(p={self.p}, max_share={self.max_share})"


def _draw_coloured_noise(count: int, like: Tensor) -> Tensor:
    """Return noise [count, sample], each row with a random spectral slope and a random norm."""
    samples = like.size(1)
    frequencies = torch.arange(1, samples // 2 + 1, device=like.device)
    slopes = _STEEPEST_SLOPE * torch.rand(count, 1, device=like.device)
    spectra = torch.randn(count, len(frequencies), dtype=torch.cfloat, device=like.device)
    spectra = spectra * (-slopes * frequencies.log()).exp()
    noise = torch.fft.irfft(torch.nn.functional.pad(spectra, (1, 0)), samples)
    sizes = torch.empty_like(slopes).uniform_(*map(math.log, _NOISE_SIZES)).exp()
    return (noise * (sizes / noise.norm(dim=1, keepdim=True))).to(like.dtype)
