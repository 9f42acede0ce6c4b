"""The baselines' losses on hidden features."""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss, normalize

from stgraph_kd.losses.masking import distinct_pairs, masked_mean
from stgraph_kd.losses.relations import spatial_loss


def hint_loss(teacher: Tensor, regressed: Tensor, mask: Tensor | None = None) -> Tensor:
    """FitNets: squared error between the teacher's features and a regression on the student's."""
    return masked_mean((teacher - regressed).square().mean(-1), mask)


def selectivity_loss(teacher: Tensor, student: Tensor, mask: Tensor | None = None) -> Tensor:
    """NST: MMD² with the kernel (x·y)² between two sets of maps [sample, position, filter]."""
    t, s = (
        normalize(maps if mask is None else maps * mask.unsqueeze(-1), dim=1, eps=1e-6)
        for maps in (teacher, student)
    )

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        return (a.mT @ b).square().mean((1, 2))

    return masked_mean(
        kernel(t, t) + kernel(s, s) - 2 * kernel(t, s), None if mask is None else mask.any(-1)
    )


def angle_loss(teacher: Tensor, student: Tensor, mask: Tensor | None = None) -> Tensor:
    """RKD: Huber loss on the cosines of all triples in each of [sequence, epoch, any width]."""

    def cosines(features: Tensor) -> Tensor:
        directions = features.unsqueeze(1) - features.unsqueeze(2)
        directions = directions * (directions.square().sum(-1, keepdim=True) + 1e-8).rsqrt()
        return directions @ directions.mT

    pairs = distinct_pairs(teacher.size(1), mask, teacher.device)
    triples = pairs.unsqueeze(-1) & pairs.unsqueeze(-2) & pairs.unsqueeze(-3)
    return masked_mean(huber_loss(cosines(student), cosines(teacher), reduction="none"), triples)


def local_structure_loss(teacher: Tensor, student: Tensor, mask: Tensor | None = None) -> Tensor:
    """LSP: KL(student ‖ teacher) of each node's softmax over its neighbours, for [..., N, F].

    The similarity is the paper's RBF kernel exp(-d²/2), with d² the mean over features, so that
    networks of different widths compare.
    """

    def similarities(nodes: Tensor) -> Tensor:
        return torch.exp(-(nodes.unsqueeze(-2) - nodes.unsqueeze(-3)).square().mean(-1) / 2)

    return spatial_loss(similarities(student), similarities(teacher), mask=mask, standardize=False)
