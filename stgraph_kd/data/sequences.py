from typing import NamedTuple

import torch
from torch import Tensor


class Sequences(NamedTuple):
    """A batch in the dense form that the models compute on."""

    #: [sequence, epoch, channel, ...]
    x: Tensor
    #: [sequence, epoch, channel]: false for padding and for a channel that is absent or flat.
    mask: Tensor
    #: [sequence or 1, channel, 8]: see `stgraph_kd.io.positions.describe_montage`.
    montage: Tensor
    #: [sequence]: epochs before the padding.
    lengths: Tensor
    #: [sequence, epoch]: stages, -1 where unscored.
    y: Tensor
    #: [sequence, epoch, channel, channel]: the candidate edges. None where all are.
    edge_mask: Tensor | None = None

    @property
    def unpadded(self) -> Tensor:
        """[sequence, epoch]: false for padding."""
        return torch.arange(self.x.size(1), device=self.x.device) < self.lengths.unsqueeze(1)

    def to(self, device: torch.device) -> "Sequences":
        return Sequences._make(None if part is None else part.to(device) for part in self)
