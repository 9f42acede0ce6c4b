"""Artefact rejection by fixed signal tests, which networks of run format 3 use."""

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
# Noise sometimes passes by chance, so its limits are raised in an epoch where most channels fail.
_STRICTER_AMONG_FAILURES = 1.4
_MUSCLE = CHANNEL_KINDS.index("emg")


class ArtefactRejection(nn.Module):
    """Reject a channel in each epoch where a score of `SignalQuality` is below its limit.

    The limits have a row for each training channel and then for each kind of channel, as a `Scaler`
    has. They are 1, or lower for a channel whose scored training epochs would fail. A scorer could
    read those epochs, so they show how that channel normally looks.
    """

    limits: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("limits", torch.ones(channels + len(CHANNEL_KINDS), len(SIGNAL_TESTS)))

    def fit(
        self, channels: Sequence[str], montage: Tensor, nights: Sequence[PreparedNight]
    ) -> None:
        """Lower the limits until nearly all scored epochs of a typical training night pass."""
        low_scores: dict[str, list[np.ndarray]] = {name: [] for name in channels}
        for night in nights:
            scores = night.values(SIGNAL_TEST_SCORES)
            for column, name in enumerate(night.channels):
                readable = night.present[:, column] & (night.stages != UNSCORED)
                if name in low_scores and readable.any():
                    low_scores[name].append(
                        np.percentile(scores[readable, column], _PERCENT_FAILED, 0)
                    )
        self.limits.fill_(1)
        kinds = montage[:, KIND_COLUMN].long().tolist()
        for row, (night_lows, kind) in enumerate(zip(low_scores.values(), kinds, strict=True)):
            if night_lows:
                typical = torch.from_numpy(_MARGIN * np.median(night_lows, 0)).to(self.limits)
                self.limits[row].clamp_(max=typical)
                self.limits[len(channels) + kind].clamp_(max=typical)
        is_muscle = torch.tensor([*kinds, *range(len(CHANNEL_KINDS))]) == _MUSCLE
        self.limits[is_muscle, :TESTS_THAT_MUSCLE_FAILS] = -1

    def forward(self, scores: Tensor, present: Tensor, rows: Tensor, montage: Tensor) -> Tensor:
        """Return [epoch, channel], true where a channel is usable.

        Args:
            scores: The test scores [epoch, channel, test].
            present: [epoch, channel], false where a channel is flat.
            rows: [channel, row], each channel's one-hot row of the limits, from `Scaler.rows`.
            montage: The description [channel, 8] of the channels.
        """
        limits = rows @ self.limits
        is_muscle = (montage[:, KIND_COLUMN] == _MUSCLE).float()
        # Muscle tone alone stages nothing, unless the network has no other channel.
        can_stage = present.float() * (1 - is_muscle + is_muscle.amin())
        passed = _passes_all_tests(scores, limits)
        most_fail = ((1 - 2 * passed) * can_stage).sum(1, keepdim=True) > 0
        strict = _STRICTER_AMONG_FAILURES * limits[:, :NOISE_TESTS]
        passed = passed * torch.where(
            most_fail, _passes_all_tests(scores[..., :NOISE_TESTS], strict), 1.0
        )
        any_can_stage = (passed * can_stage).amax(1, keepdim=True)
        return passed * present.float() * any_can_stage > 0


def _passes_all_tests(scores: Tensor, limits: Tensor) -> Tensor:
    """Return 1.0 where all scores on the last axis reach their limits, and otherwise 0.0."""
    return (scores >= limits).float().amin(-1)
