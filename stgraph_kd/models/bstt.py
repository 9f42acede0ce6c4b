"""Our reconstruction of BSTT, from the description in its paper.

The paper is Liu and Jia, "BSTT: A Bayesian Spatial-Temporal Transformer for Sleep Staging", ICLR
2023. We had no code for it. The widths, norms and activations are our choices, and so is the use of
weights without noise outside training.
"""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from stgraph_kd.data import Sequences
from stgraph_kd.distill import Output
from stgraph_kd.losses import masked_mean
from stgraph_kd.models.cnn import CnnEncoder
from stgraph_kd.models.network import Network
from stgraph_kd.models.spec import Spec
from stgraph_kd.models.windows import sliding_windows
from stgraph_kd.sleep import STAGES

_HEADS = 3
_PRIOR_WEIGHT = 5e-5
_DROPOUT = 0.1
_EPSILON = 1e-4


class _EdgeDistribution(NamedTuple):
    """The distribution of each edge's weight. All fields are [..., N, N, head]."""

    #: The mean m of an edge's presence, a Binomial that is taken as Normal(m, m(1 - m)).
    presence: Tensor
    #: The mean and standard deviation of the Gaussian that weighs an edge which is present.
    mean: Tensor
    deviation: Tensor

    @classmethod
    def from_raw(cls, raw: Tensor) -> _EdgeDistribution:
        """Map unconstrained values [..., 3 × head] to valid parameters of the distribution."""
        presence, mean, deviation = raw.split(_HEADS, -1)
        return cls(
            presence.sigmoid().clamp(_EPSILON, 1 - _EPSILON),
            functional.softplus(mean) + _EPSILON,
            functional.softplus(deviation) + _EPSILON,
        )

    def typical(self) -> Tensor:
        """Return the edge weights without their noise."""
        return self.presence.square() * self.mean

    def sample(self) -> Tensor:
        """Draw edge weights, which are not negative, by the reparameterisation trick."""
        presence_deviation = (self.presence * (1 - self.presence)).sqrt()
        presence = (
            self.presence + presence_deviation * torch.randn_like(presence_deviation)
        ).clamp_min(_EPSILON)
        noise = presence.sqrt() * self.deviation * torch.randn_like(presence_deviation)
        return (presence * (presence * self.mean + noise)).relu()

    def divergence_from(self, prior: _EdgeDistribution) -> Tensor:
        """Return each edge's KL divergence from the prior, for its presence and its Gaussian."""
        absence = 1 - self.presence
        binomial = self.presence * (self.presence / prior.presence).log()
        binomial = binomial + absence * (absence / (1 - prior.presence)).log()
        ratio = (self.deviation / prior.deviation).square()
        shift = ((self.mean - prior.mean) / prior.deviation).square()
        return binomial + self.presence * (ratio - ratio.log() - 1 + shift) / 2


class _BayesianBlock(nn.Module):
    """A transformer block over [..., N, width], in which each head infers a graph."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = max(4, width // 4)
        # The first layer of an MLP on a pair is the sum of one product for each of its nodes.
        self.as_target = nn.Linear(width, hidden)
        self.as_source = nn.Linear(width, hidden, bias=False)
        self.posterior = nn.Linear(hidden, 3 * _HEADS)
        self.prior = nn.Parameter(torch.zeros(3 * _HEADS))
        self.convolution = nn.Linear(_HEADS * width, width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def infer(self, x: Tensor) -> _EdgeDistribution:
        """Return the posterior distribution of the edges between all nodes `x` [..., N, width]."""
        pairs = self.as_target(x).unsqueeze(-2) + self.as_source(x).unsqueeze(-3)
        return _EdgeDistribution.from_raw(self.posterior(functional.silu(pairs)))

    def forward(self, x: Tensor, edges: _EdgeDistribution, keep: Tensor) -> tuple[Tensor, Tensor]:
        """Return the new features and the KL penalty. `keep` [..., N, N] is false for no edge."""
        weights = edges.sample() if self.training else edges.typical()
        weights = weights * keep.unsqueeze(-1)
        weights = weights / (weights.sum(-2, keepdim=True) + _EPSILON)
        messages = [weights[..., head] @ x for head in range(_HEADS)]
        x = self.norms[0](x + self._dropout(self.convolution(torch.cat(messages, -1))))
        x = self.norms[1](x + self._dropout(self.feed_forward(x)))
        prior = _EdgeDistribution.from_raw(self.prior)
        return x, masked_mean(edges.divergence_from(prior).sum(-1), keep)

    def _dropout(self, x: Tensor) -> Tensor:
        return functional.dropout(x, _DROPOUT, self.training)


class Bstt(Network):
    """A Bayesian transformer over the channels, and then over the five epochs around each epoch."""

    ENCODERS: ClassVar = {"cnn": "signals", "features": "features"}
    TEACHER_WIDTH = 64
    STUDENT_WIDTH = 16
    CONTEXT = 2

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        channels = len(spec.channels)
        self.cnn = CnnEncoder(spec.width, paper=spec.paper) if spec.front == "signals" else None
        self.project = nn.Linear(self.cnn.features if self.cnn else spec.features, spec.width)
        self.channel_embedding = nn.Parameter(0.1 * torch.randn(channels, spec.width))
        self.spatial = _BayesianBlock(spec.width)
        self.merge = nn.Linear(channels * spec.width, spec.width)
        self.time_embedding = nn.Parameter(0.1 * torch.randn(2 * self.CONTEXT + 1, spec.width))
        self.temporal = _BayesianBlock(spec.width)
        self.head = nn.Linear(spec.width, len(STAGES))

    def encode(self, x: Tensor, batch: Sequences) -> Tensor:
        return self.project(self.cnn(x, batch.mask) if self.cnn else x) + self.channel_embedding

    def score_edges(self, nodes: Tensor, batch: Sequences) -> Tensor:
        return _edge_scores(self.spatial.infer(nodes))

    def classify(self, nodes: Tensor, batch: Sequences) -> Output:
        joined = batch.mask.unsqueeze(-1) & batch.mask.unsqueeze(-2)
        edge_mask = self.edge_mask(batch)
        if edge_mask is not None:
            joined = joined & edge_mask
        edges = self.spatial.infer(nodes)
        nodes, spatial_penalty = self.spatial(nodes, edges, joined)
        nodes = nodes * batch.mask.unsqueeze(-1)

        exists = batch.unpadded.unsqueeze(-1).to(nodes.dtype)
        windows = sliding_windows(self.merge(nodes.flatten(2)) * exists, self.CONTEXT)
        windows = windows + self.time_embedding
        inside = sliding_windows(exists, self.CONTEXT) > 0
        windows, temporal_penalty = self.temporal(
            windows, self.temporal.infer(windows), inside & inside.transpose(-1, -2)
        )
        epochs = windows[:, self.CONTEXT].reshape(nodes.size(0), nodes.size(1), self.spec.width)
        penalty = _PRIOR_WEIGHT * (spatial_penalty + temporal_penalty)
        return Output(self.head(epochs), epochs, nodes, _edge_scores(edges), penalty)


def _edge_scores(edges: _EdgeDistribution) -> Tensor:
    """Return scores [..., N, N], the logarithm of the heads' mean edge weight without noise."""
    return edges.typical().mean(-1).log()
