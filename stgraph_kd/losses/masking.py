import torch
from torch import Tensor


def masked_mean(values: Tensor, keep: Tensor | None) -> Tensor:
    """The mean of the kept values; zero, and still differentiable, if none is kept.

    Args:
        values: Any shape.
        keep: Booleans that broadcast to `values`. None keeps all.
    """
    if keep is None:
        return values.mean()
    keep = keep.expand_as(values)
    return values.where(keep, 0).sum() / keep.sum().clamp_min(1)


def distinct_pairs(size: int, mask: Tensor | None, device: torch.device) -> Tensor:
    """[..., size, size]: true for two different entries that `mask` both keeps."""
    pairs = ~torch.eye(size, dtype=torch.bool, device=device)
    return pairs if mask is None else pairs & mask.unsqueeze(-1) & mask.unsqueeze(-2)
