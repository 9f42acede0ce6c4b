"""The paper's CNN+GCN, with the structure of GraphSleepNet (Jia et al. 2020)."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from stgraph_kd.data import Sequences
from stgraph_kd.losses.masking import masked_mean
from stgraph_kd.models.network import Network, Output, Spec
from stgraph_kd.nn import DenseAdaptiveAdjacency, DenseChebConv, DenseTemporalConv, masked_softmax
from stgraph_kd.sleep import STAGES

CONTEXT = 5
PENALTY = 1e-4
SPARSITY = 1e-3


class _Attention(nn.Module):
    """ASTGCN's attention among the `items` of [window, item, other axis, feature]."""

    def __init__(self, items: int, others: int, features: int) -> None:
        super().__init__()
        self.over_others = nn.Linear(others, 1, bias=False)
        self.across = nn.Linear(features, others, bias=False)
        self.over_features = nn.Linear(features, 1, bias=False)
        self.bias = nn.Parameter(torch.zeros(items, items))
        self.mix = nn.Linear(items, items, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        queries = self.across(self.over_others(x.transpose(-1, -2))[..., 0])
        keys = self.over_features(x)[..., 0]
        weights = masked_softmax(
            self.mix(torch.sigmoid(queries @ keys.transpose(-1, -2) + self.bias)), None
        )
        return x + (weights @ x.flatten(2)).reshape(x.shape)


class GraphSleepNet(Network):
    """Stages the middle of five epochs. Windows slide over a padded night, so none is lost."""

    FRONTS: ClassVar = {"entropy": "entropy", "features": "features"}
    TEACHER_WIDTH = 32
    STUDENT_WIDTH = 15
    LEARNING_RATE = 5e-3

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        channels = len(spec.channels)
        self.adjacency = DenseAdaptiveAdjacency(spec.features)
        self.temporal_attention = _Attention(CONTEXT, channels, spec.features)
        self.spatial_attention = _Attention(channels, CONTEXT, spec.features)
        self.spatial = DenseChebConv(spec.features, spec.width, K=3)
        self.temporal = DenseTemporalConv(spec.width, spec.width)
        self.shortcut = nn.Linear(spec.features, spec.width)
        self.head = nn.Linear(CONTEXT * channels * spec.width, len(STAGES))

    def encode(self, x: Tensor, batch: Sequences) -> Tensor:
        return x

    def relate(self, nodes: Tensor, batch: Sequences) -> Output:
        scores = self.adjacency.scores(nodes)
        adj = self.adjacency.normalize(scores, batch.mask, batch.edge_mask)
        padded = functional.pad(nodes, (0, 0, 0, 0, CONTEXT // 2, CONTEXT // 2))
        windows = torch.stack(
            [padded[:, k : k - CONTEXT + 1 or None] for k in range(CONTEXT)], 2
        ).flatten(0, 1)

        h = self.spatial_attention(self.temporal_attention(windows).transpose(1, 2)).transpose(1, 2)
        h = self.spatial(h, adj.flatten(0, 1).unsqueeze(1)).relu()
        h = (self.temporal(h) + self.shortcut(windows)).relu()
        h = h.reshape(*batch.mask.shape[:2], CONTEXT, len(self.spec.channels), self.spec.width)
        epochs = h.flatten(2)

        distances = (nodes.unsqueeze(-2) - nodes.unsqueeze(-3)).square().sum(-1)
        penalty = masked_mean(
            (distances * adj + SPARSITY * adj.square()).sum((-1, -2)), batch.unpadded
        )
        logits = self.head(functional.dropout(epochs, 0.2, self.training))
        return Output(logits, epochs, h[:, :, CONTEXT // 2], scores, PENALTY * penalty)
