"""Which channels of which epochs a network is given."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from stgraph_kd.data.prepare import SIGNAL_TEST_SCORES, PreparedNight
from stgraph_kd.data.quality import NOISE_TESTS, SIGNAL_TESTS, TESTS_THAT_MUSCLE_FAILS
from stgraph_kd.io.channels import CHANNEL_KINDS
from stgraph_kd.io.positions import KIND_COLUMN
from stgraph_kd.sleep import UNSCORED

# A test may fail about this percentage of the scored epochs of a typical training night.
_PERCENT_FAILED = 0.3
_MARGIN = 0.95
# Noise passes a test by chance now and then, and of many channels one often would.
_STRICTER_AMONG_FAILURES = 1.4
_MUSCLE = CHANNEL_KINDS.index("emg")


class ArtefactRejection(nn.Module):
    """Limits on the scores of `SignalQuality`, in the rows of a `Scaler`.

    They are 1, or lower for a channel whose scored training epochs would fail: a scorer could
    read those, so that is how this channel looks.
    """

    limits: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("limits", torch.ones(channels + len(CHANNEL_KINDS), len(SIGNAL_TESTS)))

    def fit(
        self, channels: Sequence[str], montage: Tensor, nights: Sequence[PreparedNight]
    ) -> None:
        lows: dict[str, list[np.ndarray]] = {name: [] for name in channels}
        for night in nights:
            scores = night.values(SIGNAL_TEST_SCORES)
            for column, name in enumerate(night.channels):
                readable = night.present[:, column] & (night.stages != UNSCORED)
                if name in lows and readable.any():
                    lows[name].append(np.percentile(scores[readable, column], _PERCENT_FAILED, 0))
        self.limits.fill_(1)
        kinds = montage[:, KIND_COLUMN].long().tolist()
        for row, (found, kind) in enumerate(zip(lows.values(), kinds, strict=True)):
            if found:
                typical = torch.from_numpy(_MARGIN * np.median(found, 0)).to(self.limits)
                self.limits[row].clamp_(max=typical)
                self.limits[len(channels) + kind].clamp_(max=typical)
        is_muscle = torch.tensor([*kinds, *range(len(CHANNEL_KINDS))]) == _MUSCLE
        self.limits[is_muscle, :TESTS_THAT_MUSCLE_FAILS] = -1

    def forward(self, scores: Tensor, present: Tensor, rows: Tensor, montage: Tensor) -> Tensor:
        """[epoch, channel]: true where a channel is usable.

        Args:
            scores: [epoch, channel, test].
            present: [epoch, channel], false where a channel is flat.
            rows: Of `Scaler.rows`.
            montage: [channel, 8].
        """
        limits = rows @ self.limits
        is_muscle = (montage[:, KIND_COLUMN] == _MUSCLE).float()
        # Muscle tone alone stages nothing, unless the network has no other channel.
        judges = present.float() * (1 - is_muscle + is_muscle.amin())
        passed = _passes(scores, limits)
        most_fail = ((1 - 2 * passed) * judges).sum(1, keepdim=True) > 0
        strict = _STRICTER_AMONG_FAILURES * limits[:, :NOISE_TESTS]
        passed = passed * torch.where(most_fail, _passes(scores[..., :NOISE_TESTS], strict), 1.0)
        return passed * present.float() * (passed * judges).amax(1, keepdim=True) > 0


def _passes(scores: Tensor, limits: Tensor) -> Tensor:
    return (scores >= limits).float().amin(-1)
