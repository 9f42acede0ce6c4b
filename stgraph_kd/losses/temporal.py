"""The paper's loss on similarities between epochs."""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from stgraph_kd.errors import InputError
from stgraph_kd.losses.masking import distinct_pairs, masked_mean
from stgraph_kd.shapes import at_least_float32, check_axes, check_mask, check_same_items


def temporal_loss(teacher: Tensor, student: Tensor, mask: Tensor | None = None) -> Tensor:
    r"""The Huber loss between two networks' relative distances of the epochs in a sequence.

    .. math:: \mathcal{L} = \mathrm{mean}_{t \ne u}\, \mathrm{Huber}(d^T_{tu} - d^S_{tu}),
        \qquad d_{tu} = \|\mathbf{h}_t - \mathbf{h}_u\| / \mathrm{mean}\, \|\cdot\|

    Our reconstruction of the temporal loss of Jia et al. (KDD 2024). It is also the distance
    term of "Relational Knowledge Distillation" (Park et al., CVPR 2019).

    Args:
        teacher: Features [sequence, epoch, any width], or [epoch, any width] for one sequence.
        student: The student's features for the same epochs. Its width may differ.
        mask: [sequence, epoch], false for padding.
    """
    check_axes("teacher", teacher, "[sequence, epoch, width]", 2)
    check_same_items(teacher, student)
    check_mask("mask", mask, list(teacher.shape[:-1]))
    if teacher.size(-2) < 2:
        raise InputError(
            f"features {list(teacher.shape)} have one epoch in a sequence, and so no distance. "
            "To compare the items of a batch, give them as [item, width]."
        )
    counts = distinct_pairs(teacher.size(-2), mask, teacher.device).sum((-1, -2))
    errors = huber_loss(
        relative_distances(student, mask), relative_distances(teacher, mask), reduction="none"
    )
    return masked_mean(errors.sum((-1, -2)) / counts.clamp_min(1), counts > 0)


def relative_distances(features: Tensor, mask: Tensor | None = None) -> Tensor:
    """Distances [..., epoch, epoch] divided by their mean; zero where an epoch is masked.

    Args:
        features: [..., epoch, width].
        mask: [..., epoch], false for padding.
    """
    features = at_least_float32(features)
    pairs = distinct_pairs(features.size(-2), mask, features.device).to(features.dtype)
    # Distances come from products, which lose precision far from the origin.
    if mask is None:
        features = features - features[..., :1, :].detach()
    else:
        features = _centred(features, mask)
    distances = torch.cdist(features, features) * pairs
    mean = distances.sum((-1, -2), keepdim=True) / pairs.sum((-1, -2), keepdim=True).clamp_min(1)
    return distances * mean.clamp_min(1e-5).reciprocal()


def _centred(values: Tensor, keep: Tensor) -> Tensor:
    keep = keep.unsqueeze(-1)
    mean = values.where(keep, 0).sum(-2, keepdim=True) / keep.sum(-2, keepdim=True).clamp_min(1)
    return (values - mean.detach()).where(keep, 0)
