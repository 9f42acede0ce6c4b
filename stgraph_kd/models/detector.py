"""The artefact detector: the chance that a channel of an epoch can be staged."""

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

#: What `describe` says of each epoch and channel: its level, burstiness, novelty and noise.
DESCRIPTION_SIZE = 4

_BANDS = len(Spectrogram.EDGES) - 1
_GROUP_EDGES = (0, 3, 9, 16, 20, 24)
# From 2 to 23 Hz, which few amplifiers' filters reach into.
_MIDDLE = slice(3, 20)
_HIDDEN = 10
_LOCAL_EPOCHS = 8
# In epochs that look like EEG. A fault of any length does not wear the reference out.
_MEMORY_EPOCHS = 200
_LIVE_MEMORY_EPOCHS = 100
_EDGE_NATS = 0.5
_SURE_QUALITY = 0.95
_LEAST_MARGIN = 0.2
_MUSCLE = CHANNEL_KINDS.index("emg")

#: "Loud" and "novel" are against the night's own reference, and "local" means within minutes.
EVIDENCE = (
    "loud", "novel", "locally loud", "locally novel", "bursty", "noise", "local noise",
    "louder than others", "more novel than others",
)  # fmt: skip
#: A channel is unusable if any rule holds. Each weighs a few kinds of evidence, with fixed signs.
#: A free network on the same evidence called several times as much of a strange device's EEG bad.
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
    """For each epoch and channel."""

    #: The chance that it is usable, and zero where it is flat.
    quality: Tensor
    #: Zero where it is left out. Otherwise, the share of a stage's confidence that it can carry.
    trust: Tensor


class ArtefactDetector(nn.Module):
    """Describe each epoch by itself, then set it against its night and the other channels.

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
        groups = [((bands >= a) & (bands < b)) / (b - a) for a, b in pairwise(_GROUP_EDGES)]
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
        """The values for each channel that a causal detector carries from epoch to epoch."""
        return (_LOCAL_EPOCHS - 1) * (4 + 3) + 3

    def measure(self, spectrograms: Tensor, montage: Tensor) -> tuple[Tensor, Tensor]:
        """Return the level and burstiness [..., channel, 2], and the input of `describer`."""
        usual_level, _ = self.scaler.statistics(montage)
        spectrum = spectrograms[..., 0, :]
        excess = spectrum - usual_level
        loudness = excess[..., _MIDDLE].mean(-1, keepdim=True)
        # The frames' geometric mean lies the further below their mean, the more they differ.
        gaps = (spectrum - spectrograms[..., 1:, :].mean(-2)) @ self.groups
        burstiness = (gaps.relu() + 0.02).log() + 1
        density = (spectrum - self.log_widths)[..., 2:20]
        from_level = density - density.mean(-1, keepdim=True)
        from_curve = density[..., 1:-1] - (density[..., :-2] + density[..., 2:]) / 2
        spreads = [(each * each).mean(-1, keepdim=True) for each in (from_level, from_curve)]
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
        """From [..., channel, frame, band] to [..., channel, `DESCRIPTION_SIZE`].

        Novelty is the logit that an epoch is unlike the training set, for a fault or for another
        device. Noise is the logit that it holds no EEG of any device.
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
        """Return `EVIDENCE` and the local level, for [sequence, epoch, channel]."""
        weights = present.unsqueeze(-1).to(descriptions.dtype)
        level = descriptions[..., :1]
        logits = 4 * torch.tanh(descriptions[..., 2:] / 6)
        own = torch.cat([level, logits], -1)
        local = moving_mean(own, weights, _LOCAL_EPOCHS, self.causal, running_state)
        local_noise = local[..., 2:]

        # The reference is what looks like the training set, or on another device all but noise.
        is_familiar = torch.sigmoid(-2.1 * local[..., 1:2] - 0.9 * logits[..., :1] - 3)
        trust = weights * (is_familiar + 0.03 * torch.sigmoid(-2 * local_noise) + 1e-4)
        memory = memory or (_LIVE_MEMORY_EPOCHS if self.causal else _MEMORY_EPOCHS)
        reference = exponential_mean(
            own[..., :2], trust, trust / memory, self.causal, running_state
        )
        changes = 3 * torch.tanh((own[..., :2] - reference) / 3)
        local_changes = moving_mean(changes, weights, _LOCAL_EPOCHS, self.causal, running_state)

        # An epoch beside a fault is not at fault itself.
        least = (changes[..., :1] - _EDGE_NATS).clamp_max(0)
        most = (changes[..., :1] + _EDGE_NATS).clamp_min(0)
        locally_loud = local_changes[..., :1].maximum(least).minimum(most)

        evidence = [
            changes,
            locally_loud,
            local_changes[..., 1:],
            descriptions[..., 1:2],
            logits[..., 1:],
            local_noise,
        ]
        evidence.append(_against_other_channels(local[..., :2], present, montage))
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
        """Judge descriptions [sequence, epoch, channel, `DESCRIPTION_SIZE`]."""
        evidence, level = self.evidence(descriptions, present, montage, running_state)
        by_rules = (
            torch.sigmoid(-self.rule_logits(evidence).amax(-1)).clamp_min(MIN_QUALITY) * present
        )
        # Far above the training set's level a fault is likelier, but so is another gain. So this
        # never takes the quality below a half, and changes no probability.
        by_level = 1 - 0.49 * torch.sigmoid(1.2 * level[..., 0] - 4.5)
        margin = (by_rules - USABLE_QUALITY) / (_SURE_QUALITY - USABLE_QUALITY)
        trust = margin.clamp(_LEAST_MARGIN, 1)
        trust = trust * trust * _usable(by_rules, montage)
        return ChannelAssessment(torch.minimum(by_rules, by_level), trust)


def _usable(quality: Tensor, montage: Tensor) -> Tensor:
    """Muscle tone alone stages nothing, unless there is no other channel."""
    passed = (quality >= USABLE_QUALITY).float()
    if _has_one_channel(montage):
        return passed
    is_muscle = _is_muscle(montage)[..., 0]
    can_stage = passed * (1 - is_muscle + is_muscle.amin())
    return passed * can_stage.amax(-1, keepdim=True)


def _has_one_channel(montage: Tensor) -> bool:
    """This spares work. A file that takes any montage is traced with several channels."""
    return int(montage.size(-2)) == 1


def _is_muscle(montage: Tensor) -> Tensor:
    return (montage[..., KIND_COLUMN : KIND_COLUMN + 1] == _MUSCLE).float()


def _against_other_channels(local: Tensor, present: Tensor, montage: Tensor) -> Tensor:
    """Each channel's level and novelty, beside those of the channels that are lowest in both."""
    if _has_one_channel(montage):
        return torch.zeros_like(local)
    is_compared = 1 - _is_muscle(montage)
    votes = masked_softmax(-local.sum(-1), present * is_compared[..., 0] > 0)
    consensus = (votes.unsqueeze(-1) * local).sum(-2, keepdim=True)
    return 3 * torch.tanh((local - consensus) / 3) * is_compared
