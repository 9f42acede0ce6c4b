"""Made-up faults of electrodes, as an augmentation."""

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
# Of the noise's amplitude against frequency: from white noise to a smooth drift.
_STEEPEST_SLOPE = 2.0
# Of the noise, against the trial's median channel.
_SIZES = (0.5, 50.0)


class CorruptChannels(BaseTransform):
    """Spoil random channels of a trial's signals, so that a model learns to do without them.

    A spoilt channel goes flat, or gets noise of any colour from hiss to slow drift, of half to
    fifty times the size of the trial's median channel. The graph's `x` must hold signals. Random
    numbers come from torch's generator.

    Args:
        p: The chance that a trial has faults.
        max_share: In such a trial, each channel is spoilt with one chance, drawn from 0 to this.
    """

    takes_batches = True

    def __init__(self, p: float = 0.5, max_share: float = 0.4) -> None:
        if not (0 <= p <= 1 and 0 <= max_share <= 1):
            raise InputError(f"p and max_share must be from 0 to 1, not {p} and {max_share}.")
        self.p = p
        self.max_share = max_share

    def forward(self, data: Data) -> Data:
        check_signals(data)
        x = data.x
        trial = data.get("epoch_index", data.batch)
        if trial is None:
            trial = torch.zeros(len(x), dtype=torch.long, device=x.device)
        layout = lay_out(x, trial)
        has_faults = torch.rand(layout.graphs, device=x.device) < self.p
        shares = self.max_share * has_faults * torch.rand(layout.graphs, device=x.device)
        (spoilt,) = torch.where(torch.rand(len(x), device=x.device) < shares[trial])
        if not len(spoilt):
            return data

        sizes = (x - x.mean(1, keepdim=True)).norm(dim=1, keepdim=True)
        sizes = to_dense_nodes(sizes, layout)
        typical = masked_median(sizes, sizes[..., 0] > 0).flatten()
        noise = typical[trial[spoilt]].unsqueeze(1) * _coloured_noise(len(spoilt), x)
        is_live = torch.rand(len(spoilt), 1, device=x.device) >= _FLAT_SHARE
        data.x = x.index_copy(0, spoilt, is_live * (x.index_select(0, spoilt) + noise))
        return data

    def __repr__(self) -> str:
        return f"CorruptChannels(p={self.p}, max_share={self.max_share})"


def _coloured_noise(count: int, like: Tensor) -> Tensor:
    """Return [count, sample], each row with a random slope of its spectrum and a random norm."""
    samples = like.size(1)
    frequencies = torch.arange(1, samples // 2 + 1, device=like.device)
    slopes = _STEEPEST_SLOPE * torch.rand(count, 1, device=like.device)
    spectra = torch.randn(count, len(frequencies), dtype=torch.cfloat, device=like.device)
    spectra = spectra * (-slopes * frequencies.log()).exp()
    noise = torch.fft.irfft(torch.nn.functional.pad(spectra, (1, 0)), samples)
    sizes = torch.empty_like(slopes).uniform_(*map(math.log, _SIZES)).exp()
    return (noise * (sizes / noise.norm(dim=1, keepdim=True))).to(like.dtype)
