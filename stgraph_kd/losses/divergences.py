"""Divergences between two distributions over a node's neighbours.

Each takes the log-probabilities `log_p` and `log_q` [..., row, N], and returns [..., row]. Some
also take a `cost` [N, N] or [..., N, N], which holds the distances between the neighbours divided
by their median.
"""

import torch
from torch import Tensor

from stgraph_kd.errors import InputError

#: The names that `spatial_loss` takes as its `divergence`.
DIVERGENCES = ("kl", "tv", "mmd", "wasserstein")


def kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    """Return the Kullback-Leibler divergence KL(p ‖ q) of each row."""
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def total_variation(log_p: Tensor, log_q: Tensor) -> Tensor:
    """Return half of the L1 distance between p and q, for each row."""
    return (log_p.exp() - log_q.exp()).abs().sum(-1) / 2


def mmd(log_p: Tensor, log_q: Tensor, cost: Tensor) -> Tensor:
    """Return the squared maximum mean discrepancy of each row, for a Gaussian kernel of `cost`."""
    difference = log_p.exp() - log_q.exp()
    return (difference @ torch.exp(-cost.square() / 2) * difference).sum(-1)


def wasserstein(
    log_p: Tensor, log_q: Tensor, cost: Tensor, blur: float = 0.1, steps: int = 50
) -> Tensor:
    """Return the debiased Sinkhorn divergence OT(p, q) - OT(p, p)/2 - OT(q, q)/2 of each row.

    `blur` is the entropic regularisation, and `steps` is the number of Sinkhorn iterations. At
    their fixed point the dual potentials are the gradient, so the iterations need no autograd.
    """
    # The bound keeps the scalings within float32.
    kernel = torch.exp(-(cost.detach() / blur).clamp_max(40)).transpose(-1, -2)
    p = _as_columns(log_p.detach().exp(), kernel)
    q = _as_columns(log_q.detach().exp(), kernel)
    p_self = _self_transport_scaling(p, kernel)
    q_self = _self_transport_scaling(q, kernel)
    # With this start the dual value is at least zero, and each step raises it. So the result is
    # not negative, even if the iterations have not converged.
    v = q * q_self
    for _ in range(steps):
        v = q / (kernel @ (p / (kernel @ v)))
    a = 1 / (kernel @ v)
    b = 1 / (kernel @ (p * a))
    p_potential = blur * (a / p_self).log().transpose(-1, -2).reshape(log_p.shape)
    q_potential = blur * (b / q_self).log().transpose(-1, -2).reshape(log_q.shape)
    return (log_p.exp() * p_potential + log_q.exp() * q_potential).sum(-1)


def _as_columns(rows: Tensor, kernel: Tensor) -> Tensor:
    """Transpose distributions [..., row, N] into columns, which `kernel` multiplies faster.

    If all rows share one kernel [N, N], they become a single matrix [N, all rows].
    """
    if kernel.dim() == 2:
        rows = rows.reshape(-1, rows.size(-1))
    return rows.transpose(-1, -2).contiguous()


def _self_transport_scaling(p: Tensor, kernel: Tensor) -> Tensor:
    """Return the Sinkhorn scaling of the transport from `p` to itself, which converges quickly."""
    scaling = p.clamp_min(1e-20).rsqrt()
    for _ in range(6):
        scaling = (scaling / (kernel @ (p * scaling))).sqrt()
    return scaling


def needs_cost(name: str) -> bool:
    """Return whether the divergence of this name reads the distances between neighbours."""
    return name in ["mmd", "wasserstein"]


def compute_divergence(name: str, log_p: Tensor, log_q: Tensor, cost: Tensor) -> Tensor:
    """Return the divergence [..., row] that `name` chooses from `DIVERGENCES`."""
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
    """Return the log-softmax over the last axis, by way of the first, where a CPU is faster."""
    return scores.transpose(0, -1).log_softmax(0).transpose(0, -1)
