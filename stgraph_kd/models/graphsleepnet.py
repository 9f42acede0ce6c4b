"""The paper's CNN+GCN, which has the structure of GraphSleepNet."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from stgraph_kd.data import Sequences
from stgraph_kd.distill import Output
from stgraph_kd.losses import masked_mean
from stgraph_kd.models.network import Network
from stgraph_kd.models.spec import Spec
from stgraph_kd.models.windows import sliding_windows
from stgraph_kd.nn import DenseAdaptiveAdjacency, DenseChebConv, DenseTemporalConv, masked_softmax
from stgraph_kd.sleep import STAGES

_WINDOW = 5
_PENALTY = 1e-4
_SPARSITY = 1e-3


class _Attention(nn.Module):
    """ASTGCN's attention among the `items` of [window, item, other axis, feature], added to it."""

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
        affinities = torch.sigmoid(queries @ keys.transpose(-1, -2) + self.bias)
        weights = masked_softmax(self.mix(affinities), None)
        return x + (weights @ x.flatten(2)).reshape(x.shape)


class GraphSleepNet(Network):
    """Stage the middle of each window of five epochs, with attention and a graph convolution.

    It follows `"GraphSleepNet: Adaptive Spatial-Temporal Graph Convolutional Networks for Sleep
    Stage Classification" <https://doi.org/10.24963/ijcai.2020/184>`_ (Jia et al., IJCAI 2020). The
    window slides over a padded night, so every epoch is staged. The output's `penalty` is that
    paper's graph regulariser, Σ‖xᵢ − xⱼ‖²Aᵢⱼ + λ‖A‖².
    """

    ENCODERS: ClassVar = {"entropy": "entropy", "features": "features"}
    TEACHER_WIDTH = 32
    STUDENT_WIDTH = 15
    CONTEXT = _WINDOW // 2
    LEARNING_RATE = 5e-3

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        channels = len(spec.channels)
        self.adjacency = DenseAdaptiveAdjacency(spec.features)
        self.temporal_attention = _Attention(_WINDOW, channels, spec.features)
        self.spatial_attention = _Attention(channels, _WINDOW, spec.features)
        self.spatial = DenseChebConv(spec.features, spec.width, K=3)
        self.temporal = DenseTemporalConv(spec.width, spec.width)
        self.shortcut = nn.Linear(spec.features, spec.width)
        self.head = nn.Linear(_WINDOW * channels * spec.width, len(STAGES))

    def score_edges(self, nodes: Tensor, batch: Sequences) -> Tensor:
        return self.adjacency.scores(nodes)

    def classify(self, nodes: Tensor, batch: Sequences) -> Output:
        scores = self.score_edges(nodes, batch)
        adj = self.adjacency.normalize(scores, batch.mask, self.edge_mask(batch))
        windows = sliding_windows(nodes, self.CONTEXT)

        h = self.temporal_attention(windows)
        h = self.spatial_attention(h.transpose(1, 2)).transpose(1, 2)
        h = self.spatial(h, adj.flatten(0, 1).unsqueeze(1)).relu()
        h = (self.temporal(h) + self.shortcut(windows)).relu()
        h = h.reshape(*batch.mask.shape[:2], _WINDOW, len(self.spec.channels), self.spec.width)
        epochs = h.flatten(2)
        logits = self.head(functional.dropout(epochs, 0.2, self.training))

        distances = (nodes.unsqueeze(-2) - nodes.unsqueeze(-3)).square().sum(-1)
        roughness = (distances * adj + _SPARSITY * adj.square()).sum((-1, -2))
        penalty = _PENALTY * masked_mean(roughness, batch.unpadded)
        return Output(logits, epochs, h[:, :, self.CONTEXT], scores, penalty)
