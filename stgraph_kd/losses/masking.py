"""Helpers that keep padding and dead channels out of a loss."""

import torch
from torch import Tensor


def masked_mean(values: Tensor, keep: Tensor | None) -> Tensor:
    """Average the values that are kept.

    Args:
        values: Values of any shape. Those that are not kept may be NaN.
        keep: Booleans that broadcast to `values`. None keeps all values.

    Returns:
        The mean, as a scalar. If no value is kept, it is zero and still differentiable.
    """
    if keep is None:
        return values.mean()
    keep = keep.expand_as(values)
    return values.where(keep, 0).sum() / keep.sum().clamp_min(1)


def distinct_pairs(size: int, mask: Tensor | None, device: torch.device) -> Tensor:
    """Return [..., size, size], true at [i, j] if i ≠ j and `mask` [..., size] keeps both."""
    pairs = ~torch.eye(size, dtype=torch.bool, device=device)
    return pairs if mask is None else pairs & mask.unsqueeze(-1) & mask.unsqueeze(-2)
