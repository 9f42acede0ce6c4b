"""Losses on hidden features, from the methods FitNets, NST, RKD and LSP."""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss, normalize

from stgraph_kd.errors import InputError
from stgraph_kd.losses.masking import distinct_pairs, masked_mean
from stgraph_kd.losses.spatial import spatial_loss
from stgraph_kd.shapes import (
    at_least_float32,
    check_axes,
    check_edge_index,
    check_mask,
    check_same_items,
    check_shape,
    zero_masked,
)


def hint_loss(teacher: Tensor, regressed: Tensor, mask: Tensor | None = None) -> Tensor:
    r"""Compute the squared error between the teacher's features and a regression on the student's.

    .. math:: \mathcal{L} = \mathrm{mean}\, (\mathbf{h}^T - r(\mathbf{h}^S))^2

    The loss is from `"FitNets: Hints for Thin Deep Nets" <https://arxiv.org/abs/1412.6550>`_
    (Romero et al., ICLR 2015).

    Args:
        teacher: The teacher's features [..., width].
        regressed: The student's features, which a regressor r has mapped to the teacher's width.
        mask: [...], false for padding.

    Returns:
        The loss, as a scalar.
    """
    check_shape("regressed", regressed, list(teacher.shape))
    check_mask("mask", mask, list(teacher.shape[:-1]))
    errors = _masked_float(teacher, mask) - _masked_float(regressed, mask)
    return masked_mean(errors.square().mean(-1), mask)


def selectivity_loss(teacher: Tensor, student: Tensor, mask: Tensor | None = None) -> Tensor:
    r"""Compute the squared maximum mean discrepancy between two sets of normalised filter maps.

    .. math:: \mathcal{L} = \overline{k(T, T)} + \overline{k(S, S)} - 2\,\overline{k(T, S)}, \qquad
        k(\mathbf{x}, \mathbf{y}) = (\mathbf{x}^\top \mathbf{y})^2

    A map is one filter's response at all positions, and a bar is the mean over pairs of maps. The
    loss is from `"Like What You Like: Knowledge Distill via Neuron Selectivity Transfer"
    <https://arxiv.org/abs/1707.01219>`_ (Huang and Wang, 2017).

    Args:
        teacher: The teacher's maps [sample, position, filter].
        student: The student's maps over the same positions. It may have fewer filters.
        mask: [sample, position], false for padding.

    Returns:
        The mean loss of the samples, as a scalar.
    """
    _check_features(teacher, student, mask, "[sample, position, filter]", 3, 3)
    samples = None if mask is None else mask.any(-1)
    teacher = normalize(_masked_float(teacher, mask), dim=1, eps=1e-6)
    student = normalize(_masked_float(student, mask), dim=1, eps=1e-6)
    within = _mean_polynomial_kernel(teacher, teacher) + _mean_polynomial_kernel(student, student)
    return masked_mean(within - 2 * _mean_polynomial_kernel(teacher, student), samples)


def angle_loss(teacher: Tensor, student: Tensor, mask: Tensor | None = None) -> Tensor:
    r"""Compute the Huber loss between two networks' angles within all triples of epochs.

    .. math:: \mathcal{L} = \mathrm{mean}_{t, u, v}\, \mathrm{Huber}(\cos\angle^T_{utv} -
        \cos\angle^S_{utv})

    The loss is from `"Relational Knowledge Distillation" <https://arxiv.org/abs/1904.05068>`_ (Park
    et al., CVPR 2019). Its time and memory grow with the cube of the number of epochs.

    Args:
        teacher: The teacher's features [sequence, epoch, width], of at least three epochs.
        student: The student's features for the same epochs. Their width may differ.
        mask: [sequence, epoch], false for padding.

    Returns:
        The loss, as a scalar.
    """
    _check_features(teacher, student, mask, "[sequence, epoch, width]", 3, 3)
    if teacher.size(1) < 3:
        raise InputError(f"features {list(teacher.shape)} have no three epochs in a sequence")
    pairs = distinct_pairs(teacher.size(1), mask, teacher.device)
    triples = pairs.unsqueeze(-1) & pairs.unsqueeze(-2) & pairs.unsqueeze(-3)
    teacher_cosines = _triple_cosines(_masked_float(teacher, mask))
    student_cosines = _triple_cosines(_masked_float(student, mask))
    errors = huber_loss(student_cosines, teacher_cosines, reduction="none")
    return masked_mean(errors, triples)


def local_structure_loss(
    teacher: Tensor,
    student: Tensor,
    mask: Tensor | None = None,
    edge_index: Tensor | None = None,
    edge_mask: Tensor | None = None,
) -> Tensor:
    r"""Compute the divergence between two networks' similarities of each node to its neighbours.

    .. math:: \mathcal{L} = \mathrm{mean}_i\, \mathrm{KL}(\mathrm{softmax}_j\, k^S_{ij} \,\|\,
        \mathrm{softmax}_j\, k^T_{ij}), \qquad k_{ij} = e^{-d_{ij}^2 / 2}

    The loss and its RBF kernel are from `"Distilling Knowledge from Graph Convolutional Networks"
    <https://arxiv.org/abs/2003.10477>`_ (Yang et al., CVPR 2020). Here d² is the mean squared
    difference of the features, and not their sum, so that networks of different widths compare.

    Args:
        teacher: The teacher's node features [..., N, width], or [node, width] with `edge_index`.
        student: The student's features for the same nodes. Their width may differ.
        mask: [..., N] or [node], false for a channel that is dead or padding.
        edge_index: The edges [2, edge]. Without them, all N nodes are neighbours.
        edge_mask: [..., N, N] or [edge], false for an edge that is absent.

    Returns:
        The loss, as a scalar.
    """
    if edge_index is None:
        _check_features(teacher, student, mask, "[..., node, width]", 2, 99)
    else:
        _check_features(teacher, student, mask, "[node, width]", 2, 2)
        check_edge_index("edge_index", edge_index)
    return spatial_loss(
        _rbf_similarities(_masked_float(student, mask), edge_index),
        _rbf_similarities(_masked_float(teacher, mask), edge_index),
        mask=mask,
        standardize=False,
        edge_mask=edge_mask,
        edge_index=edge_index,
    )


def _masked_float(features: Tensor, mask: Tensor | None) -> Tensor:
    """Return the features in at least float32, with zeros where `mask` is false."""
    return zero_masked(at_least_float32(features), mask)


def _mean_polynomial_kernel(first: Tensor, second: Tensor) -> Tensor:
    """Return each sample's mean of (x · y)² over pairs of maps in [sample, position, filter]."""
    return (first.transpose(-1, -2) @ second).square().mean((1, 2))


def _triple_cosines(features: Tensor) -> Tensor:
    """Return [sequence, t, u, v], the cosine of the angle at epoch t between epochs u and v."""
    directions = features.unsqueeze(1) - features.unsqueeze(2)
    directions = directions * (directions.square().sum(-1, keepdim=True) + 1e-8).rsqrt()
    return directions @ directions.transpose(-1, -2)


def _rbf_similarities(nodes: Tensor, edge_index: Tensor | None) -> Tensor:
    """Return the RBF similarity of all pairs of nodes [..., N, N], or of the given edges [edge]."""
    if edge_index is None:
        differences = nodes.unsqueeze(-2) - nodes.unsqueeze(-3)
    else:
        differences = nodes.index_select(0, edge_index[1]) - nodes.index_select(0, edge_index[0])
    return torch.exp(-differences.square().mean(-1) / 2)


def _check_features(
    teacher: Tensor, student: Tensor, mask: Tensor | None, axes: str, min_axes: int, max_axes: int
) -> None:
    """Check that both networks' features and the mask describe the same items."""
    check_axes("teacher", teacher, axes, min_axes, max_axes)
    check_same_items(teacher, student)
    check_mask("mask", mask, list(teacher.shape[:-1]))
