"""The baselines' losses on hidden features."""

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
    r"""The squared error between the teacher's features and a regression on the student's.

    .. math:: \mathcal{L} = \mathrm{mean}\, (\mathbf{h}^T - r(\mathbf{h}^S))^2

    From "FitNets: Hints for Thin Deep Nets" (Romero et al., ICLR 2015).

    Args:
        teacher: Features [..., width].
        regressed: The student's features, mapped to the teacher's width.
        mask: [...], false for padding.
    """
    check_shape("regressed", regressed, list(teacher.shape))
    check_mask("mask", mask, list(teacher.shape[:-1]))
    errors = _counted(teacher, mask) - _counted(regressed, mask)
    return masked_mean(errors.square().mean(-1), mask)


def selectivity_loss(teacher: Tensor, student: Tensor, mask: Tensor | None = None) -> Tensor:
    r"""The squared maximum mean discrepancy between two sets of normalised filter maps.

    .. math:: \mathcal{L} = \overline{k(T, T)} + \overline{k(S, S)} - 2\,\overline{k(T, S)},
        \qquad k(\mathbf{x}, \mathbf{y}) = (\mathbf{x}^\top \mathbf{y})^2

    From "Like What You Like: Knowledge Distill via Neuron Selectivity Transfer" (Huang and
    Wang, 2017).

    Args:
        teacher: Maps [sample, position, filter].
        student: The student's maps over the same positions. It may have fewer filters.
        mask: [sample, position], false for padding.
    """
    _check_features(teacher, student, mask, "[sample, position, filter]", 3, 3)
    samples = None if mask is None else mask.any(-1)
    teacher = normalize(_counted(teacher, mask), dim=1, eps=1e-6)
    student = normalize(_counted(student, mask), dim=1, eps=1e-6)
    within = _mean_kernel(teacher, teacher) + _mean_kernel(student, student)
    return masked_mean(within - 2 * _mean_kernel(teacher, student), samples)


def angle_loss(teacher: Tensor, student: Tensor, mask: Tensor | None = None) -> Tensor:
    r"""The Huber loss on the cosines of all triples of epochs. Its cost grows with their cube.

    .. math:: \mathcal{L} = \mathrm{mean}_{t, u, v}\, \mathrm{Huber}(\cos\angle^T_{utv} -
        \cos\angle^S_{utv})

    From "Relational Knowledge Distillation" (Park et al., CVPR 2019).

    Args:
        teacher: Features [sequence, epoch, any width].
        student: The student's features for the same epochs. Its width may differ.
        mask: [sequence, epoch], false for padding.
    """
    _check_features(teacher, student, mask, "[sequence, epoch, width]", 3, 3)
    if teacher.size(1) < 3:
        raise InputError(f"features {list(teacher.shape)} have no three epochs in a sequence")
    pairs = distinct_pairs(teacher.size(1), mask, teacher.device)
    triples = pairs.unsqueeze(-1) & pairs.unsqueeze(-2) & pairs.unsqueeze(-3)
    expected = _cosines(_counted(teacher, mask))
    errors = huber_loss(_cosines(_counted(student, mask)), expected, reduction="none")
    return masked_mean(errors, triples)


def local_structure_loss(
    teacher: Tensor,
    student: Tensor,
    mask: Tensor | None = None,
    edge_index: Tensor | None = None,
    edge_mask: Tensor | None = None,
) -> Tensor:
    r"""The divergence between each node's two distributions of similarity over its neighbours.

    .. math:: \mathcal{L} = \mathrm{mean}_i\, \mathrm{KL}(\mathrm{softmax}_j\, k^S_{ij} \,\|\,
        \mathrm{softmax}_j\, k^T_{ij}), \qquad k_{ij} = e^{-d_{ij}^2 / 2}

    From "Distilling Knowledge from Graph Convolutional Networks" (Yang et al., CVPR 2020), with
    that paper's RBF kernel. Here d² is the mean over features, so that different widths compare.

    Args:
        teacher: Node features: [..., N, any width], or [node, any width] with `edge_index`.
        student: The student's features for the same nodes. Its width may differ.
        mask: [..., N] or [node], false for a channel that is dead or padding.
        edge_index: [2, edge]. Without it, all N nodes are neighbours.
        edge_mask: [..., N, N] or [edge], false for an edge that is absent.
    """
    if edge_index is None:
        _check_features(teacher, student, mask, "[..., node, width]", 2, 99)
    else:
        _check_features(teacher, student, mask, "[node, width]", 2, 2)
        check_edge_index("edge_index", edge_index)
    return spatial_loss(
        _similarities(_counted(student, mask), edge_index),
        _similarities(_counted(teacher, mask), edge_index),
        mask=mask,
        standardize=False,
        edge_mask=edge_mask,
        edge_index=edge_index,
    )


def _counted(features: Tensor, mask: Tensor | None) -> Tensor:
    return zero_masked(at_least_float32(features), mask)


def _mean_kernel(first: Tensor, second: Tensor) -> Tensor:
    return (first.transpose(-1, -2) @ second).square().mean((1, 2))


def _cosines(features: Tensor) -> Tensor:
    directions = features.unsqueeze(1) - features.unsqueeze(2)
    directions = directions * (directions.square().sum(-1, keepdim=True) + 1e-8).rsqrt()
    return directions @ directions.transpose(-1, -2)


def _similarities(nodes: Tensor, edge_index: Tensor | None) -> Tensor:
    if edge_index is None:
        differences = nodes.unsqueeze(-2) - nodes.unsqueeze(-3)
    else:
        differences = nodes.index_select(0, edge_index[1]) - nodes.index_select(0, edge_index[0])
    return torch.exp(-differences.square().mean(-1) / 2)


def _check_features(
    teacher: Tensor, student: Tensor, mask: Tensor | None, axes: str, least: int, most: int
) -> None:
    check_axes("teacher", teacher, axes, least, most)
    check_same_items(teacher, student)
    check_mask("mask", mask, list(teacher.shape[:-1]))
