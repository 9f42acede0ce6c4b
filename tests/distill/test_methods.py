"""Where the class lies in which channels are coupled, the teacher's graph is worth teaching."""

import numpy as np
import pytest
import torch

from stgraph_kd.distill import Distiller, channel_graphs
from tests.helpers.coupling import Coupling, train, trials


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
