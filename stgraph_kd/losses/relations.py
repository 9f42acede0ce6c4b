"""The paper's two losses: on channel graphs, and on similarities between epochs."""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from stgraph_kd.errors import choose
from stgraph_kd.losses.divergences import DIVERGENCES
from stgraph_kd.losses.masking import distinct_pairs, masked_mean


def spatial_loss(
    teacher: Tensor,
    student: Tensor,
    divergence: str = "kl",
    *,
    mask: Tensor | None = None,
    cost: Tensor | None = None,
    standardize: bool = True,
) -> Tensor:
    """The mean divergence between the rows of two channel graphs, without self-edges.

    Args:
        teacher, student: Edge scores [..., N, N], before the softmax.
        divergence: `"kl"` (teacher ‖ student), `"tv"`, `"mmd"` or `"wasserstein"`.
        mask: [..., N], true for the channels that both networks have. A graph of fewer than
            three has nothing to compare, and does not count.
        cost: Symmetric distances [N, N] between channels, for `"mmd"` and `"wasserstein"`.
            Their unit does not matter. By default all are equal.
        standardize: Centre each row and scale each graph to unit deviation first. Without this,
            two networks that both learn can agree by making their graphs flat.
    """
    chosen = choose(DIVERGENCES, divergence, "divergence")
    if teacher.shape != student.shape:
        raise ValueError(f"the graphs differ in shape: {teacher.shape} and {student.shape}")
    edges = distinct_pairs(teacher.size(-1), mask, teacher.device)
    rows = edges.sum(-1) >= 2
    cost = edges.to(teacher.dtype) if cost is None else cost.to(teacher)
    if chosen.needs_cost:
        cost = _in_medians(cost, edges)
    log_p, log_q = (_log_rows(scores, edges, standardize) for scores in (teacher, student))
    return masked_mean(chosen.function(log_p, log_q, cost), rows)


def temporal_loss(teacher: Tensor, student: Tensor, mask: Tensor | None = None) -> Tensor:
    """The Huber loss between two networks' relative distances of the epochs in a sequence.

    Args:
        teacher, student: Features [sequence, epoch, any width].
        mask: [sequence, epoch], false for padding.
    """
    pairs = distinct_pairs(teacher.size(-2), mask, teacher.device)
    counts = pairs.sum((-1, -2))
    errors = huber_loss(
        relative_distances(student, mask), relative_distances(teacher, mask), reduction="none"
    )
    return masked_mean(errors.sum((-1, -2)) / counts.clamp_min(1), counts > 0)


def relative_distances(features: Tensor, mask: Tensor | None = None) -> Tensor:
    """Distances [..., epoch, epoch] divided by their mean; zero where an epoch is masked."""
    pairs = distinct_pairs(features.size(-2), mask, features.device).to(features.dtype)
    # Distances come from products, which lose precision far from the origin.
    features = (
        features - features[..., :1, :].detach() if mask is None else _centred(features, mask)
    )
    distances = torch.cdist(features, features) * pairs
    mean = distances.sum((-1, -2), keepdim=True) / pairs.sum((-1, -2), keepdim=True).clamp_min(1)
    return distances * mean.clamp_min(1e-5).reciprocal()


def _centred(values: Tensor, keep: Tensor) -> Tensor:
    keep = keep.unsqueeze(-1)
    mean = values.where(keep, 0).sum(-2, keepdim=True) / keep.sum(-2, keepdim=True).clamp_min(1)
    return (values - mean.detach()).where(keep, 0)


def _log_rows(scores: Tensor, edges: Tensor, standardize: bool) -> Tensor:
    scores = scores.where(edges, 0)
    if standardize:
        count = edges.sum(-1, keepdim=True)
        scores = (scores - scores.sum(-1, keepdim=True) / count.clamp_min(1)) * edges
        variance = scores.square().sum((-1, -2), keepdim=True) / count.sum(
            -2, keepdim=True
        ).clamp_min(1)
        scores = scores * (variance + 1e-8).rsqrt()
    # A finite floor, so that 0 * log 0 is 0.
    return scores.where(edges, -1e9).transpose(0, -1).log_softmax(0).transpose(0, -1)


def _in_medians(cost: Tensor, edges: Tensor) -> Tensor:
    median = cost.where(edges, torch.nan).flatten(-2).nanquantile(0.5, dim=-1).nan_to_num(1.0)
    return cost / median.clamp_min(1e-6)[..., None, None]
