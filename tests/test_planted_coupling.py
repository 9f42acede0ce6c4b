"""Where the class lies in which channels are coupled, the teacher's graph is worth teaching."""

import numpy as np
import pytest
import torch
from torch import nn

from stgraph_kd.distill import Distiller, Output, channel_graphs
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


@pytest.mark.slow
def test_the_spatial_term_brings_the_students_graph_closer_and_raises_its_accuracy():
    torch.manual_seed(0)
    teacher = train(Coupling(32), Distiller("scratch"), *trials(4000))
    test_x, test_y = trials(2000)
    taught = channel_graphs(teacher(test_x))

    def outcome(seed, beta):
        torch.manual_seed(seed)
        distiller = Distiller("mutual", beta=beta, gamma=0, logit=0, freeze_teacher=True)
        answer = train(Coupling(4), distiller, *trials(60), teacher)(test_x)
        distance = (channel_graphs(answer) - taught).abs().sum(-1).mean() / 2
        return distance.item(), (answer.logits.argmax(1) == test_y).float().mean().item()

    without, with_term = (np.array([outcome(s, beta) for s in range(3)]) for beta in (0, 5))
    print(without.mean(0), with_term.mean(0))
    assert (with_term[:, 0] < 0.7 * without[:, 0]).all()
    assert (with_term[:, 1] > without[:, 1] + 0.1).all()
