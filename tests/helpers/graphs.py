"""Small channel graphs, dense or as edge lists, for the tests of layers and losses."""

import numpy as np
import pytest
import torch
from scipy.special import softmax

from stgraph_kd.losses import DIVERGENCES

EDGES = torch.tensor([[0, 1, 2, 2, 1], [1, 0, 0, 1, 2]])
each_divergence = pytest.mark.parametrize("divergence", DIVERGENCES)


def edges_of(adj):
    return adj.T.nonzero().T


def twins(edge_list, dense, *sizes):
    """Build a layer in both its forms, with the same weights."""
    first, second = edge_list(*sizes), dense(*sizes)
    second.load_state_dict(first.state_dict())
    return first, second


def edge_shares(scores):
    """Return each row's softmax without its self edge, as [row, channel]."""
    channels = scores.shape[-1]
    masked = np.where(np.eye(channels), -np.inf, np.float64(scores))
    return softmax(masked, -1).reshape(-1, channels)
