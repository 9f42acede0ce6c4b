"""Divergences between distributions over a node's neighbours.

Each takes log-probabilities [..., row, N] and returns [..., row]. Some take a `cost` [N, N] or
[..., N, N] between the neighbours, in units of its median.
"""

import torch
from torch import Tensor

from stgraph_kd.errors import InputError

DIVERGENCES = ("kl", "tv", "mmd", "wasserstein")


def kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def total_variation(log_p: Tensor, log_q: Tensor) -> Tensor:
    return (log_p.exp() - log_q.exp()).abs().sum(-1) / 2


def mmd(log_p: Tensor, log_q: Tensor, cost: Tensor) -> Tensor:
    """Squared maximum mean discrepancy, with a Gaussian kernel as wide as the median cost."""
    difference = log_p.exp() - log_q.exp()
    return (difference @ torch.exp(-cost.square() / 2) * difference).sum(-1)


def wasserstein(
    log_p: Tensor, log_q: Tensor, cost: Tensor, blur: float = 0.1, steps: int = 50
) -> Tensor:
    """The debiased Sinkhorn divergence OT(p, q) - OT(p, p)/2 - OT(q, q)/2.

    At the fixed point the potentials are the gradient, so the iterations need no autograd.
    """
    # The bound keeps the scalings within float32.
    kernel = torch.exp(-(cost.detach() / blur).clamp_max(40)).transpose(-1, -2)
    p = _as_columns(log_p.detach().exp(), kernel)
    q = _as_columns(log_q.detach().exp(), kernel)
    p_own = _own_scaling(p, kernel)
    q_own = _own_scaling(q, kernel)
    # From here the dual starts at or above zero and only rises, wherever it is stopped.
    v = q * q_own
    for _ in range(steps):
        v = q / (kernel @ (p / (kernel @ v)))
    a = 1 / (kernel @ v)
    b = 1 / (kernel @ (p * a))
    p_potential = blur * (a / p_own).log().transpose(-1, -2).reshape(log_p.shape)
    q_potential = blur * (b / q_own).log().transpose(-1, -2).reshape(log_q.shape)
    return (log_p.exp() * p_potential + log_q.exp() * q_potential).sum(-1)


def _as_columns(rows: Tensor, kernel: Tensor) -> Tensor:
    """All that share a kernel, side by side. Products along a short last axis are slow."""
    if kernel.dim() == 2:
        rows = rows.reshape(-1, rows.size(-1))
    return rows.transpose(-1, -2).contiguous()


def _own_scaling(p: Tensor, kernel: Tensor) -> Tensor:
    """Of a distribution's transport to itself, which settles quickly."""
    scaling = p.clamp_min(1e-20).rsqrt()
    for _ in range(6):
        scaling = (scaling / (kernel @ (p * scaling))).sqrt()
    return scaling


def needs_cost(name: str) -> bool:
    return name in ["mmd", "wasserstein"]


def compute_divergence(name: str, log_p: Tensor, log_q: Tensor, cost: Tensor) -> Tensor:
    """The divergence of this name."""
    if name == "kl":
        return kl(log_p, log_q)
    if name == "tv":
        return total_variation(log_p, log_q)
    if name == "mmd":
        return mmd(log_p, log_q, cost)
    if name == "wasserstein":
        return wasserstein(log_p, log_q, cost)
    raise InputError(f"There is no divergence '{name}'. Choose from kl, tv, mmd, wasserstein.")


def log_softmax(scores: Tensor) -> Tensor:
    """Over the last axis. The CPU kernel for a short one is far slower than that for the first."""
    return scores.transpose(0, -1).log_softmax(0).transpose(0, -1)
