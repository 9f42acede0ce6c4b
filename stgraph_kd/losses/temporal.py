"""The paper's temporal loss, which compares the distances between the epochs of a sequence."""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from stgraph_kd.errors import InputError
from stgraph_kd.losses.masking import distinct_pairs, masked_mean
from stgraph_kd.shapes import at_least_float32, check_axes, check_mask, check_same_items


def temporal_loss(teacher: Tensor, student: Tensor, mask: Tensor | None = None) -> Tensor:
    r"""Compute the Huber loss between two networks' relative distances among a sequence's epochs.

    .. math:: \mathcal{L} = \mathrm{mean}_{t \ne u}\, \mathrm{Huber}(d^T_{tu} - d^S_{tu}), \qquad
        d_{tu} = \|\mathbf{h}_t - \mathbf{h}_u\| \,/\, \mathrm{mean}_{v \ne w}\, \|\mathbf{h}_v -
        \mathbf{h}_w\|

    This is our reconstruction of the temporal loss of `"Mutual Distillation Extracting
    Spatial-temporal Knowledge for Lightweight Multi-channel Sleep Stage Classification"
    <https://doi.org/10.1145/3637528.3671981>`_ (Jia et al., KDD 2024). It is also the distance term
    of `"Relational Knowledge Distillation" <https://arxiv.org/abs/1904.05068>`_ (Park et al., CVPR
    2019).

    Args:
        teacher: The teacher's features [sequence, epoch, width], or [epoch, width] for one
            sequence. A sequence needs at least two epochs.
        student: The student's features for the same epochs. Their width may differ.
        mask: [sequence, epoch], false for padding.

    Returns:
        The mean loss of the sequences, as a scalar.
    """
    check_axes("teacher", teacher, "[sequence, epoch, width]", 2)
    check_same_items(teacher, student)
    check_mask("mask", mask, list(teacher.shape[:-1]))
    if teacher.size(-2) < 2:
        raise InputError(
            f"features {list(teacher.shape)} have one epoch in a sequence, and so no distance. "
            "To compare the items of a batch, give them as [item, width]."
        )
    pair_counts = distinct_pairs(teacher.size(-2), mask, teacher.device).sum((-1, -2))
    errors = huber_loss(
        relative_distances(student, mask), relative_distances(teacher, mask), reduction="none"
    )
    return masked_mean(errors.sum((-1, -2)) / pair_counts.clamp_min(1), pair_counts > 0)


def relative_distances(features: Tensor, mask: Tensor | None = None) -> Tensor:
    """Compute the Euclidean distances between a sequence's epochs, divided by their mean.

    Args:
        features: Features [..., epoch, width].
        mask: [..., epoch], false for padding.

    Returns:
        Distances [..., epoch, epoch], which are zero for masked epochs.
    """
    features = at_least_float32(features)
    pairs = distinct_pairs(features.size(-2), mask, features.device).to(features.dtype)
    # cdist works with dot products, which lose precision far from the origin.
    if mask is None:
        features = features - features[..., :1, :].detach()
    else:
        features = _centre_epochs(features, mask)
    distances = torch.cdist(features, features) * pairs
    mean = distances.sum((-1, -2), keepdim=True) / pairs.sum((-1, -2), keepdim=True).clamp_min(1)
    return distances * mean.clamp_min(1e-5).reciprocal()


def _centre_epochs(values: Tensor, keep: Tensor) -> Tensor:
    """Subtract the mean of the kept epochs from [..., epoch, width], and zero the other epochs."""
    keep = keep.unsqueeze(-1)
    mean = values.where(keep, 0).sum(-2, keepdim=True) / keep.sum(-2, keepdim=True).clamp_min(1)
    return (values - mean.detach()).where(keep, 0)
