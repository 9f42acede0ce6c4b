"""The artefact detector, which estimates whether each channel of each epoch is usable."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from stgraph_kd.data.preprocessing import Spectrogram
from stgraph_kd.data.running_means import RunningState, exponential_mean, moving_mean
from stgraph_kd.io.channels import CHANNEL_KINDS
from stgraph_kd.io.positions import KIND_COLUMN
from stgraph_kd.models.scaler import Scaler
from stgraph_kd.nn.softmax import masked_softmax
from stgraph_kd.sleep import MIN_QUALITY, USABLE_QUALITY

#: `describe` gives each epoch and channel a level, a burstiness, a novelty and a noise logit.
DESCRIPTION_SIZE = 4

_BANDS = len(Spectrogram.EDGES) - 1
_GROUP_EDGES = (0, 3, 9, 16, 20, 24)
# From 2 to 23 Hz, which few amplifiers' filters reach into.
_MIDDLE = slice(3, 20)
_HIDDEN = 10
_LOCAL_EPOCHS = 8
# Only epochs that look like EEG count towards this memory, so a long fault cannot use it up.
_MEMORY_EPOCHS = 200
_LIVE_MEMORY_EPOCHS = 100
_EDGE_NATS = 0.5
_FULL_TRUST_QUALITY = 0.95
_MIN_MARGIN = 0.2
_MUSCLE = CHANNEL_KINDS.index("emg")

#: "Loud" and "novel" are relative to the night's own reference, and "local" means within minutes.
EVIDENCE = (
    "loud", "novel", "locally loud", "locally novel", "bursty", "noise", "local noise",
    "louder than others", "more novel than others",
)  # fmt: skip
#: A channel is unusable if any rule holds. Each weighs a few kinds of evidence, with fixed signs.
#: An unconstrained network on the same evidence rejected several times as much of the good EEG
#: from an unfamiliar device.
RULES = {
    "long and loud": {"loud": 1, "locally loud": 1, "locally novel": 1},
    "long and quiet": {"loud": -1, "locally loud": -1, "locally novel": 1},
    "brief and loud": {"loud": 1, "novel": 1, "bursty": -1, "noise": 1},
    "brief and quiet": {"loud": -1, "novel": 1, "noise": 1},
    "brief noise": {"novel": 1, "noise": 1},
    "no EEG at all": {"bursty": -1, "noise": 1, "local noise": 1},
    "outvoted": {"louder than others": 1, "more novel than others": 1},
}


class ChannelAssessment(NamedTuple):
    """The verdict on the signal, as two tensors [..., epoch, channel]."""

    #: The probability that the channel is usable. It is zero where the channel is flat.
    quality: Tensor
    #: The share of a stage's confidence that the channel supports, or zero if it is left out.
    trust: Tensor


class ArtefactDetector(nn.Module):
    """Describe each epoch by itself, and then compare it with its night and the other channels.

    A loud stretch is a fault if it also looks less like EEG than the rest of the night does.
    Otherwise the gain has changed. No decision depends on a gain that all of a recording shares.
    """

    groups: Tensor
    log_widths: Tensor
    signs: Tensor

    def __init__(self, channels: int, *, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.scaler = Scaler(channels, _BANDS)
        inputs = _BANDS + len(_GROUP_EDGES) - 1 + 3
        self.describer = nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, 2))
        self.rule_weights = nn.Parameter(torch.full((len(RULES), len(EVIDENCE)), 1.5))
        self.rule_biases = nn.Parameter(torch.full((len(RULES),), -6.0))
        bands = torch.arange(_BANDS)
        groups = [
            ((bands >= first) & (bands < stop)) / (stop - first)
            for first, stop in pairwise(_GROUP_EDGES)
        ]
        signs = [[float(rule.get(name, 0)) for name in EVIDENCE] for rule in RULES.values()]
        constants = {
            "groups": torch.stack(groups, 1),
            "log_widths": torch.tensor(Spectrogram.EDGES).diff().log(),
            "signs": torch.tensor(signs),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)

    @property
    def running_state_size(self) -> int:
        """The number of values for each channel that a causal detector carries between calls."""
        return (_LOCAL_EPOCHS - 1) * (4 + 3) + 3

    def measure(self, spectrograms: Tensor, montage: Tensor) -> tuple[Tensor, Tensor]:
        """Return the level and burstiness [..., channel, 2], and the input of `describer`."""
        usual_level, _ = self.scaler.statistics(montage)
        spectrum = spectrograms[..., 0, :]
        excess = spectrum - usual_level
        loudness = excess[..., _MIDDLE].mean(-1, keepdim=True)
        # The more the frames differ, the further their geometric mean lies below their mean.
        gaps = (spectrum - spectrograms[..., 1:, :].mean(-2)) @ self.groups
        burstiness = (gaps.relu() + 0.02).log() + 1
        density = (spectrum - self.log_widths)[..., 2:20]
        from_mean = density - density.mean(-1, keepdim=True)
        from_neighbours = density[..., 1:-1] - (density[..., :-2] + density[..., 2:]) / 2
        spreads = [(error * error).mean(-1, keepdim=True) for error in (from_mean, from_neighbours)]
        inputs = [
            2 * torch.tanh((excess - loudness) / 4),
            burstiness,
            (torch.cat(spreads, -1) + 0.005).log() / 2,
            _is_muscle(montage).expand_as(loudness),
        ]
        # Without the gaps, a movement of a few seconds would count as a loud epoch.
        level = loudness - gaps[..., 1:4].mean(-1, keepdim=True)
        measures = [level, burstiness[..., 1:4].mean(-1, keepdim=True)]
        return torch.cat(measures, -1), torch.cat(inputs, -1)

    def describe(self, spectrograms: Tensor, montage: Tensor) -> Tensor:
        """Reduce spectrograms [..., channel, frame, band] to [..., channel, `DESCRIPTION_SIZE`].

        The values are level, burstiness, novelty and noise. Novelty is the logit that an epoch is
        unlike the training set, because of a fault or of another device. Noise is the logit that it
        holds no EEG of any device.
        """
        measures, inputs = self.measure(spectrograms, montage)
        return torch.cat([measures, self.describer(inputs)], -1)

    def evidence(
        self,
        descriptions: Tensor,
        present: Tensor,
        montage: Tensor,
        running_state: RunningState | None = None,
        memory: float | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Compare each epoch's description with the rest of its night and with the other channels.

        Returns:
            The values of `EVIDENCE` [sequence, epoch, channel, evidence], and the moving mean of
            the level [sequence, epoch, channel, 1].
        """
        weights = present.unsqueeze(-1).to(descriptions.dtype)
        level = descriptions[..., :1]
        logits = 4 * torch.tanh(descriptions[..., 2:] / 6)
        features = torch.cat([level, logits], -1)
        local = moving_mean(features, weights, _LOCAL_EPOCHS, self.causal, running_state)
        local_noise = local[..., 2:]

        # The night's reference averages the epochs that look like the training set. On another
        # device none does, and all epochs that are not noise count instead.
        is_familiar = torch.sigmoid(-2.1 * local[..., 1:2] - 0.9 * logits[..., :1] - 3)
        eeg_weights = weights * (is_familiar + 0.03 * torch.sigmoid(-2 * local_noise) + 1e-4)
        memory = memory or (_LIVE_MEMORY_EPOCHS if self.causal else _MEMORY_EPOCHS)
        reference = exponential_mean(
            features[..., :2], eeg_weights, eeg_weights / memory, self.causal, running_state
        )
        changes = 3 * torch.tanh((features[..., :2] - reference) / 3)
        local_changes = moving_mean(changes, weights, _LOCAL_EPOCHS, self.causal, running_state)

        # Bounded by an epoch's own change, the local mean does not condemn a fault's neighbours.
        lower_bound = (changes[..., :1] - _EDGE_NATS).clamp_max(0)
        upper_bound = (changes[..., :1] + _EDGE_NATS).clamp_min(0)
        locally_loud = local_changes[..., :1].maximum(lower_bound).minimum(upper_bound)

        evidence = [
            changes,
            locally_loud,
            local_changes[..., 1:],
            descriptions[..., 1:2],
            logits[..., 1:],
            local_noise,
            _excess_over_other_channels(local[..., :2], present, montage),
        ]
        return torch.cat(evidence, -1), local[..., :1]

    def rule_logits(self, evidence: Tensor) -> Tensor:
        """Return each rule's logit [..., rule] that the channel is unusable."""
        return evidence @ (self.signs * self.rule_weights.abs()).T + self.rule_biases

    def forward(
        self,
        descriptions: Tensor,
        present: Tensor,
        montage: Tensor,
        running_state: RunningState | None = None,
    ) -> ChannelAssessment:
        """Assess each channel from the output [sequence, epoch, channel, ...] of `describe`."""
        evidence, level = self.evidence(descriptions, present, montage, running_state)
        worst_logit = self.rule_logits(evidence).amax(-1)
        by_rules = torch.sigmoid(-worst_logit).clamp_min(MIN_QUALITY) * present
        # Far above the training set's level a fault is likelier, but so is another gain. So this
        # never takes the quality below a half, and changes no probability.
        by_level = 1 - 0.49 * torch.sigmoid(1.2 * level[..., 0] - 4.5)
        margin = (by_rules - USABLE_QUALITY) / (_FULL_TRUST_QUALITY - USABLE_QUALITY)
        trust = margin.clamp(_MIN_MARGIN, 1)
        trust = trust * trust * _usable_channels(by_rules, montage)
        return ChannelAssessment(torch.minimum(by_rules, by_level), trust)


def _usable_channels(quality: Tensor, montage: Tensor) -> Tensor:
    """Return 1.0 where a channel's quality suffices, and otherwise 0.0.

    An epoch in which only EMG channels pass has no usable channel, unless the montage is all EMG.
    """
    passed = (quality >= USABLE_QUALITY).float()
    if _has_one_channel(montage):
        return passed
    is_muscle = _is_muscle(montage)[..., 0]
    can_stage = passed * (1 - is_muscle + is_muscle.amin())
    return passed * can_stage.amax(-1, keepdim=True)


def _has_one_channel(montage: Tensor) -> bool:
    """Return whether the montage has one channel, so that comparing channels can be skipped.

    The branch is safe to trace, since a file for any montage is traced with several channels.
    """
    return int(montage.size(-2)) == 1


def _is_muscle(montage: Tensor) -> Tensor:
    """Return [..., channel, 1], which is 1.0 for an EMG channel and otherwise 0.0."""
    return (montage[..., KIND_COLUMN : KIND_COLUMN + 1] == _MUSCLE).float()


def _excess_over_other_channels(local: Tensor, present: Tensor, montage: Tensor) -> Tensor:
    """Return how much louder and less like EEG each channel is than the cleanest channels.

    `local` and the result are [..., channel, 2]: the loudness and a logit of being unlike EEG,
    which `local` averages over a few minutes. EMG channels are left out, as zero.
    """
    if _has_one_channel(montage):
        return torch.zeros_like(local)
    is_compared = 1 - _is_muscle(montage)
    votes = masked_softmax(-local.sum(-1), present * is_compared[..., 0] > 0)
    consensus = (votes.unsqueeze(-1) * local).sum(-2, keepdim=True)
    return 3 * torch.tanh((local - consensus) / 3) * is_compared
