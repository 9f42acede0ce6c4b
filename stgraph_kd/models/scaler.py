"""Standardisation of a network's input, by channel and by kind of channel."""

import torch
from torch import Tensor, nn

from stgraph_kd.data.moments import Moments
from stgraph_kd.io.channels import CHANNEL_KINDS
from stgraph_kd.io.positions import IDENTITY_COLUMN, KIND_COLUMN

# Clipping at this many standard deviations keeps an artefact from saturating the later layers.
MAX_Z_SCORE = 20


class Scaler(nn.Module):
    """Standardise the input by the training set's statistics.

    The statistics have a row for each training channel, and then a row for each kind of channel,
    which an unseen channel takes. For a network that reads the night's background, the mean is the
    training set's background. With `centred`, each epoch's own mean is subtracted instead.
    """

    identities: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int, features: int, *, centred: bool = False) -> None:
        super().__init__()
        self.centred = centred
        self.register_buffer("identities", torch.full((channels,), -1.0))
        self.register_buffer("mean", torch.zeros(channels + len(CHANNEL_KINDS), features))
        self.register_buffer("deviation", torch.ones(channels + len(CHANNEL_KINDS), features))

    def fit(self, montage: Tensor, moments: Moments) -> None:
        """Store the statistics of each channel of the training `montage`, and of each kind."""
        seen = moments.has_data
        is_of_kind = montage[:, KIND_COLUMN] == torch.arange(len(CHANNEL_KINDS)).unsqueeze(1)
        members = is_of_kind & seen
        # A kind without a channel of its own takes the mean of all channels.
        members = torch.where(members.any(1, keepdim=True), members, seen).float()
        kind_weights = members / members.sum(1, keepdim=True).clamp_min(1)
        row_weights = torch.cat([torch.eye(len(seen)), kind_weights])
        mean = row_weights @ moments.mean
        deviation = (row_weights @ moments.variance).sqrt()
        self.identities.copy_(montage[:, IDENTITY_COLUMN].where(seen, -1))
        self.mean.copy_(mean)
        self.deviation.copy_(deviation.where(deviation > 1e-6 * mean.abs(), 1))

    def rows(self, montage: Tensor) -> Tensor:
        """Return one-hot [..., channel, row], for each channel's own row or else its kind's."""
        known = (montage[..., IDENTITY_COLUMN : IDENTITY_COLUMN + 1] == self.identities).float()
        return torch.cat([known, one_hot_kind(montage) * (1 - known.sum(-1, keepdim=True))], -1)

    def statistics(self, montage: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and standard deviation [..., channel, feature] for a montage."""
        rows = self.rows(montage)
        return rows @ self.mean, rows @ self.deviation

    def forward(self, x: Tensor, montage: Tensor, mask: Tensor) -> Tensor:
        """Return clipped z-scores of `x` [sequence, epoch, channel, ...], zero where masked."""
        mean, deviation = self.statistics(montage)
        mean = x.mean(-1, keepdim=True) if self.centred else mean.unsqueeze(1)
        gain = mask.unsqueeze(-1) / deviation.unsqueeze(1)
        if x.dim() == 5:  # A spectrogram's frames share their bands' statistics.
            mean = mean.unsqueeze(-2)
            gain = gain.unsqueeze(-2)
        return (x - mean).mul_(gain).clamp_(-MAX_Z_SCORE, MAX_Z_SCORE)


def one_hot_kind(montage: Tensor) -> Tensor:
    """Return each channel's kind, among `CHANNEL_KINDS`, as one-hot [..., channel, kind]."""
    kinds = torch.arange(len(CHANNEL_KINDS), device=montage.device)
    return (montage[..., KIND_COLUMN : KIND_COLUMN + 1] == kinds).float()
