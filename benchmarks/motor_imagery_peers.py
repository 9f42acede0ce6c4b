"""braindecode's EEGNet, alone and behind dynamic spatial filtering, for motor_imagery.py."""

import torch
from braindecode.models import EEGNet
from torch import Tensor, nn
from torch_geometric.data import Data

_LARGEST_DEVIATIONS = 20
_MOST_CHANNELS_FOR_COVARIANCE = 16


class DynamicSpatialFilter(nn.Module):
    """Our reading of Banville et al. (2022): an MLP makes each trial's spatial filters.

    It reads the matrix logarithm of the covariance. For a wide montage, where that would take
    millions of weights, it reads the log variances, as the paper's other variant does.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reads_covariance = channels <= _MOST_CHANNELS_FOR_COVARIANCE
        inputs = channels * (channels + 1) // 2 if self.reads_covariance else channels
        hidden = min(channels**2, 64)
        self.mlp = nn.Sequential(
            nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, channels * (channels + 1))
        )
        # It starts by passing each channel on as it is.
        nn.init.zeros_(self.mlp[2].weight)
        self.mlp[2].bias.data = torch.eye(channels, channels + 1).flatten()

    def forward(self, x: Tensor) -> Tensor:
        channels = x.size(1)
        if self.reads_covariance:
            values, vectors = torch.linalg.eigh(x @ x.mT / x.size(-1))
            logarithm = vectors * values.clamp_min(1e-3).log().unsqueeze(1) @ vectors.mT
            rows, columns = torch.triu_indices(channels, channels)
            summary = logarithm[:, rows, columns]
        else:
            summary = x.square().mean(-1).clamp_min(1e-3).log()
        filters = self.mlp(summary).unflatten(1, (channels, channels + 1))
        return filters[..., :-1] @ x + filters[..., -1:]


class Peer(nn.Module):
    """Each trial is centred, scaled by its median channel, and clipped against artefacts."""

    takes_arrays = True

    def __init__(self, channels: int, samples: int, *, dynamic: bool) -> None:
        super().__init__()
        self.channels = channels
        self.filter = DynamicSpatialFilter(channels) if dynamic else nn.Identity()
        self.eegnet = EEGNet(n_chans=channels, n_outputs=2, n_times=samples, kernel_length=40)

    def forward(self, batch: Data) -> Tensor:
        x = batch.x.unflatten(0, (-1, self.channels))
        x = x - x.mean(-1, keepdim=True)
        typical = x.norm(dim=-1, keepdim=True).median(1, keepdim=True).values / x.size(-1) ** 0.5
        x = (x / typical.clamp_min(1e-3)).clamp(-_LARGEST_DEVIATIONS, _LARGEST_DEVIATIONS)
        return self.eegnet(self.filter(x))
