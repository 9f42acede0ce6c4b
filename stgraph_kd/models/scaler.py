import torch
from torch import Tensor, nn

from stgraph_kd.data.moments import Moments
from stgraph_kd.io.channels import CHANNEL_KINDS
from stgraph_kd.io.positions import IDENTITY_COLUMN, KIND_COLUMN

# In deviations. The bound keeps an artefact from saturating all that follows it.
MAX_Z_SCORE = 20


class Scaler(nn.Module):
    """Standardises by the training set's statistics. An unseen channel takes those of its kind.

    For a network that reads the night's background, the mean is the training set's background.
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
        seen = moments.has_data
        kinds = (montage[:, KIND_COLUMN] == torch.arange(len(CHANNEL_KINDS)).unsqueeze(1)) & seen
        kinds = torch.where(kinds.any(1, keepdim=True), kinds, seen).float()
        groups = torch.cat([torch.eye(len(seen)), kinds / kinds.sum(1, keepdim=True).clamp_min(1)])
        mean = groups @ moments.mean
        deviation = (groups @ moments.variance).sqrt()
        self.identities.copy_(montage[:, IDENTITY_COLUMN].where(seen, -1))
        self.mean.copy_(mean)
        self.deviation.copy_(deviation.where(deviation > 1e-6 * mean.abs(), 1))

    def rows(self, montage: Tensor) -> Tensor:
        """[..., channel, row]: one for each channel's own row, or else for that of its kind."""
        known = (montage[..., IDENTITY_COLUMN : IDENTITY_COLUMN + 1] == self.identities).float()
        return torch.cat([known, one_hot_kind(montage) * (1 - known.sum(-1, keepdim=True))], -1)

    def statistics(self, montage: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and deviation [..., channel, feature] for a montage [..., channel, 8]."""
        rows = self.rows(montage)
        return rows @ self.mean, rows @ self.deviation

    def forward(self, x: Tensor, montage: Tensor, mask: Tensor) -> Tensor:
        mean, deviation = self.statistics(montage)
        mean = x.mean(-1, keepdim=True) if self.centred else mean.unsqueeze(1)
        gain = mask.unsqueeze(-1) / deviation.unsqueeze(1)
        if x.dim() == 5:  # A spectrogram's frames share their bands' statistics.
            mean = mean.unsqueeze(-2)
            gain = gain.unsqueeze(-2)
        return (x - mean).mul_(gain).clamp_(-MAX_Z_SCORE, MAX_Z_SCORE)


def one_hot_kind(montage: Tensor) -> Tensor:
    kinds = torch.arange(len(CHANNEL_KINDS), device=montage.device)
    return (montage[..., KIND_COLUMN : KIND_COLUMN + 1] == kinds).float()
