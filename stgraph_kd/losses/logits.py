"""Losses on logits [..., class]. A negative label marks an item that has no label."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from stgraph_kd.errors import InputError
from stgraph_kd.losses.divergences import kl, log_softmax
from stgraph_kd.losses.masking import masked_mean
from stgraph_kd.shapes import at_least_float32, check_mask, check_shape, is_eager, zero_masked


def stage_loss(logits: Tensor, stages: Tensor, weight: Tensor | None = None) -> Tensor:
    r"""Compute the cross-entropy, as a mean over the items that have a label.

    .. math:: \mathcal{L} = -\mathrm{mean}_{t:\, y_t \ge 0}\, w_{y_t} \log p_t(y_t)

    Unlike in torch's `cross_entropy`, the mean divides by the number of labelled items, and not by
    the sum of their class weights.

    Args:
        logits: Logits [..., class].
        stages: [...], each item's class. Any negative number marks an item without a label. It may
            also hold probabilities [..., class], with a row of zeros for such an item.
        weight: [class], a weight for each class.

    Returns:
        The loss, as a scalar. It is zero if no item has a label.
    """
    _check_classes(logits)
    logits = at_least_float32(logits)
    if stages.is_floating_point() and stages.dim() == logits.dim():
        _check_probabilities(stages, logits)
        rows = zero_masked(logits, stages.sum(-1) > 0).reshape(-1, logits.size(-1))
        total = cross_entropy(rows, stages.reshape(rows.shape), weight, reduction="sum")
        return total / stages.sum().clamp_min(1)
    labels = _checked_labels(stages, logits)
    rows = zero_masked(logits, labels >= 0).reshape(-1, logits.size(-1))
    total = cross_entropy(rows, labels.flatten(), weight, ignore_index=-1, reduction="sum")
    return total / (labels >= 0).sum().clamp_min(1)


def logit_loss(
    teacher: Tensor, student: Tensor, mask: Tensor | None = None, temperature: float = 1.0
) -> Tensor:
    r"""Compute the KL divergence between the teacher's and the student's softened predictions.

    .. math:: \mathcal{L} = \tau^2\, \mathrm{KL}(\mathrm{softmax}(\mathbf{z}^T / \tau) \,\|\,
        \mathrm{softmax}(\mathbf{z}^S / \tau))

    The loss is from `"Distilling the Knowledge in a Neural Network"
    <https://arxiv.org/abs/1503.02531>`_ (Hinton et al., 2015).

    Args:
        teacher: The teacher's logits [..., class].
        student: The student's logits, of the same shape.
        mask: [...], false for padding.
        temperature: τ. A higher temperature gives more weight to the unlikely classes.

    Returns:
        The mean loss of the items, as a scalar.
    """
    _check_logits_and_temperature(teacher, student, temperature)
    check_mask("mask", mask, list(teacher.shape[:-1]))
    teacher = _soften(teacher, mask, temperature)
    student = _soften(student, mask, temperature)
    return temperature**2 * masked_mean(_kl_from_logits(teacher, student), mask)


def decoupled_loss(
    teacher: Tensor, student: Tensor, stages: Tensor, temperature: float = 4.0
) -> tuple[Tensor, Tensor]:
    r"""Split `logit_loss` into a target-class term and a non-target-class term.

    .. math:: \mathrm{KD} = \mathrm{TCKD} + (1 - p^T_y)\, \mathrm{NCKD}

    TCKD compares the probability of the labelled class y, and NCKD compares the distribution over
    the other classes. Both are from `"Decoupled Knowledge Distillation"
    <https://arxiv.org/abs/2203.08679>`_ (Zhao et al., CVPR 2022).

    Args:
        teacher: The teacher's logits [..., class].
        student: The student's logits, of the same shape.
        stages: [...], each item's class. An item with a negative class counts in neither term.
        temperature: The logits are divided by this, and both terms are multiplied by its square.

    Returns:
        TCKD and NCKD, as scalars.
    """
    _check_logits_and_temperature(teacher, student, temperature)
    labels = _checked_labels(stages, teacher)
    labelled = labels >= 0
    is_target = one_hot(labels.clamp_min(0), teacher.size(-1)) > 0
    teacher_odds, teacher_rest = _decouple(_soften(teacher, labelled, temperature), is_target)
    student_odds, student_rest = _decouple(_soften(student, labelled, temperature), is_target)
    target = masked_mean(_kl_from_logits(teacher_odds, student_odds), labelled)
    rest = masked_mean(_kl_from_logits(teacher_rest, student_rest), labelled)
    return temperature**2 * target, temperature**2 * rest


def _soften(logits: Tensor, mask: Tensor | None, temperature: float) -> Tensor:
    """Return the logits divided by the temperature, with zeros where `mask` is false."""
    return zero_masked(at_least_float32(logits), mask) / temperature


def _decouple(logits: Tensor, is_target: Tensor) -> tuple[Tensor, Tensor]:
    """Return logits [..., 2] of the target against the rest, and the logits among the rest."""
    rest = logits.masked_fill(is_target, -1e9)
    log_odds = logits.where(is_target, 0).sum(-1) - rest.logsumexp(-1)
    return torch.stack([log_odds, torch.zeros_like(log_odds)], -1), rest


def _kl_from_logits(teacher: Tensor, student: Tensor) -> Tensor:
    return kl(log_softmax(teacher), log_softmax(student))


def _checked_labels(stages: Tensor, logits: Tensor) -> Tensor:
    """Check the labels against the logits, and return them as int64 with -1 for no label."""
    check_shape("the labels", stages, list(logits.shape[:-1]))
    labels = stages.long()
    if is_eager() and stages.is_floating_point() and bool((labels != stages).any()):
        raise InputError("Labels must be whole numbers. These losses are not for regression.")
    if is_eager() and bool((labels >= logits.size(-1)).any()):
        raise InputError(
            f"A label is {int(labels.max())}, and the model has {logits.size(-1)} classes. "
            "Number the classes from 0."
        )
    return labels.clamp_min(-1)


def _check_probabilities(stages: Tensor, logits: Tensor) -> None:
    """Check that soft labels have the logits' shape, and that each row sums to 1 or to 0."""
    check_shape("the probabilities", stages, list(logits.shape))
    sums = stages.sum(-1)
    # The tolerance is wide because probabilities that were read from a table are rounded.
    is_distribution = ((sums - 1).abs() < 0.05) | (sums == 0)
    if is_eager() and not bool(is_distribution.all() & (stages >= 0).all()):
        raise InputError(
            "Labels with a value for each class must be probabilities, whose rows sum to 1, or to "
            "0 for no label. These losses are not for regression or for several labels at once."
        )


def _check_classes(logits: Tensor) -> None:
    if logits.dim() == 0 or logits.size(-1) < 2:
        raise InputError(
            f"logits must be [..., class] with two classes or more, not {list(logits.shape)}. "
            "For one logit z, give torch.cat([torch.zeros_like(z), z], -1)."
        )


def _check_logits_and_temperature(teacher: Tensor, student: Tensor, temperature: float) -> None:
    _check_classes(teacher)
    check_shape("student", student, list(teacher.shape))
    if temperature <= 0:
        raise InputError(f"temperature must be above zero, not {temperature}")
