"""Our reconstruction of BSTT, from the description in its paper.

Liu and Jia, "BSTT: A Bayesian Spatial-Temporal Transformer for Sleep Staging", ICLR 2023. We had
no code of it. Widths, norms and activations are our choices.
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
_TINY = 1e-4


class _Edges(NamedTuple):
    """Distributions of the edges [..., N, N, head]."""

    #: The mean m of an edge's presence, a Binomial that is taken as Normal(m, m(1 - m)).
    presence: Tensor
    #: Of the Gaussian transform that weighs an edge which is present.
    mean: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, raw: Tensor) -> _Edges:
        presence, mean, deviation = raw.split(_HEADS, -1)
        return cls(
            presence.sigmoid().clamp(_TINY, 1 - _TINY),
            functional.softplus(mean) + _TINY,
            functional.softplus(deviation) + _TINY,
        )

    def typical(self) -> Tensor:
        """The weights without their noise."""
        return self.presence.square() * self.mean

    def sample(self) -> Tensor:
        spread = (self.presence * (1 - self.presence)).sqrt()
        presence = (self.presence + spread * torch.randn_like(spread)).clamp_min(_TINY)
        noise = presence.sqrt() * self.deviation * torch.randn_like(spread)
        return (presence * (presence * self.mean + noise)).relu()

    def divergence_from(self, prior: _Edges) -> Tensor:
        """KL of the presence, and of the Gaussian transform where the edge is present."""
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

    def infer(self, x: Tensor) -> _Edges:
        pairs = self.as_target(x).unsqueeze(-2) + self.as_source(x).unsqueeze(-3)
        return _Edges.of(self.posterior(functional.silu(pairs)))

    def forward(self, x: Tensor, edges: _Edges, keep: Tensor) -> tuple[Tensor, Tensor]:
        """New features, and the KL term. `keep` [..., N, N] says which edges may exist."""
        weights = (edges.sample() if self.training else edges.typical()) * keep.unsqueeze(-1)
        weights = weights / (weights.sum(-2, keepdim=True) + _TINY)
        heard = [weights[..., head] @ x for head in range(_HEADS)]
        x = self.norms[0](x + self._drop(self.convolution(torch.cat(heard, -1))))
        x = self.norms[1](x + self._drop(self.feed_forward(x)))
        return x, masked_mean(edges.divergence_from(_Edges.of(self.prior)).sum(-1), keep)

    def _drop(self, x: Tensor) -> Tensor:
        return functional.dropout(x, _DROPOUT, self.training)


class Bstt(Network):
    """An encoder, a Bayesian block over channels, and one over the five epochs around each."""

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
        return _scores(self.spatial.infer(nodes))

    def classify(self, nodes: Tensor, batch: Sequences) -> Output:
        joined = batch.mask.unsqueeze(-1) & batch.mask.unsqueeze(-2)
        if (edge_mask := self.edge_mask(batch)) is not None:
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
        return Output(self.head(epochs), epochs, nodes, _scores(edges), penalty)


def _scores(edges: _Edges) -> Tensor:
    """Their softmax gives the heads' mean graph."""
    return edges.typical().mean(-1).log()
