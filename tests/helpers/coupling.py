"""Trials whose class lies in which channels are coupled, and a model that can learn it."""

import torch
from torch import nn

from stgraph_kd.distill import Output
from stgraph_kd.nn import DenseAdaptiveAdjacency

CHANNELS, SHARED, NOISE = 6, 4, 20
# Each class pairs the channels in another way.
PARTNERS = torch.tensor([[0, 0, 1, 1, 2, 2], [0, 1, 2, 0, 1, 2], [0, 1, 1, 2, 2, 0]])


def trials(count):
    """Partners share a few features, among many that are noise. No one channel shows the class."""
    y = torch.randint(len(PARTNERS), (count,))
    sources = torch.randn(count, CHANNELS // 2, SHARED)
    shared = sources[torch.arange(count).unsqueeze(1), PARTNERS[y]]
    shared = shared + 0.4 * torch.randn_like(shared)
    return torch.cat([shared, torch.randn(count, CHANNELS, NOISE)], -1), y


class Coupling(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embed = nn.Linear(SHARED + NOISE, width)
        self.adjacency = DenseAdaptiveAdjacency(width)
        self.head = nn.Linear(CHANNELS**2, len(PARTNERS))

    def forward(self, x):
        scores = self.adjacency.scores(self.embed(x))
        graph = self.adjacency.normalize(scores, edge_mask=~torch.eye(CHANNELS, dtype=torch.bool))
        return Output(self.head(graph.flatten(1)), scores=scores)


def train(student, distiller, x, y, teacher=None):
    optimiser = torch.optim.AdamW(student.parameters(), 0.02)
    for _ in range(250):
        rows = torch.randperm(len(x))[:64]
        terms = distiller(teacher and teacher(x[rows]), student(x[rows]), y[rows])
        optimiser.zero_grad()
        sum(terms.values()).backward()
        optimiser.step()
    return student
