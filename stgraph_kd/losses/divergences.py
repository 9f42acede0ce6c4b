"""Divergences between the rows of two adjacencies.

Each takes log-probabilities [..., N, N] and a cost [N, N] or [..., N, N] between channels in
units of its median, and returns [..., N].
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

BLUR = 0.1
_SYMMETRIC_STEPS = 6
_STEPS = 50


def kl(log_p: Tensor, log_q: Tensor, _: Tensor) -> Tensor:
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def total_variation(log_p: Tensor, log_q: Tensor, _: Tensor) -> Tensor:
    return (log_p.exp() - log_q.exp()).abs().sum(-1) / 2


def mmd(log_p: Tensor, log_q: Tensor, cost: Tensor) -> Tensor:
    """Squared maximum mean discrepancy, with a Gaussian kernel as wide as the median cost."""
    difference = log_p.exp() - log_q.exp()
    return (difference @ torch.exp(-cost.square() / 2) * difference).sum(-1)


def wasserstein(log_p: Tensor, log_q: Tensor, cost: Tensor) -> Tensor:
    """The debiased Sinkhorn divergence OT(p, q) - OT(p, p)/2 - OT(q, q)/2.

    At the fixed point the potentials are the gradient, so the iterations need no autograd.
    """
    p = log_p.exp()
    q = log_q.exp()
    with torch.no_grad():
        # The bound keeps the scalings within float32.
        kernel = torch.exp(-(cost / BLUR).clamp_max(40))
        both = torch.stack([p, q])
        own = both.clamp_min(1e-20).rsqrt()
        for _ in range(_SYMMETRIC_STEPS):
            own = (own / ((both * own) @ kernel)).sqrt()
        # From here the dual starts at or above zero and only rises, wherever it is stopped.
        v = q * own[1]
        for _ in range(_STEPS):
            v = q / ((p / (v @ kernel)) @ kernel)
        a = 1 / (v @ kernel)
        b = 1 / ((p * a) @ kernel)
        f = BLUR * (a / own[0]).log()
        g = BLUR * (b / own[1]).log()
    return (p * f + q * g).sum(-1)


class Divergence(NamedTuple):
    function: Callable[[Tensor, Tensor, Tensor], Tensor]
    needs_cost: bool
    #: Its rough size beside KL for unrelated standardised graphs, by which a study scales beta.
    size: float


DIVERGENCES = {
    "kl": Divergence(kl, needs_cost=False, size=1.0),
    "tv": Divergence(total_variation, needs_cost=False, size=0.6),
    "mmd": Divergence(mmd, needs_cost=True, size=0.2),
    "wasserstein": Divergence(wasserstein, needs_cost=True, size=0.5),
}
