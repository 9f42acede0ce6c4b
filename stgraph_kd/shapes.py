"""Guards on tensors, where broadcasting, NaN or overflow would turn a mistake into a number.

They are written so that TorchScript compiles them.
"""

import torch
from torch import Tensor

from stgraph_kd.errors import InputError


def is_eager() -> bool:
    """False while torch records a graph, in which no branch may depend on a tensor's values."""
    if torch.jit.is_scripting():
        return True
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing())


def zero_masked(values: Tensor, mask: Tensor | None) -> Tensor:
    """Set `values` [..., feature] to zero where `mask` [...] is false, even if they are NaN."""
    if mask is None:
        return values
    return torch.where(mask.unsqueeze(-1) if values.dim() > 1 else mask, values, 0.0)


def at_least_float32(values: Tensor) -> Tensor:
    """Widen half precision, in which our floors and small constants would round to zero."""
    return values if values.dtype == torch.float64 else values.float()


def check_axes(name: str, tensor: Tensor, axes: str, least: int, most: int = 99) -> None:
    """`axes` says in words what the `least` to `most` axes are."""
    if tensor.dim() < least or tensor.dim() > most:
        raise InputError(f"{name} must be {axes}, not {list(tensor.shape)}")


def check_shape(name: str, tensor: Tensor, shape: list[int]) -> None:
    if list(tensor.shape) != shape:
        raise InputError(f"{name} must have the shape {shape}, not {list(tensor.shape)}")


def check_features(x: Tensor, features: int, axes: str, least: int, most: int = 99) -> None:
    check_axes("x", x, axes, least, most)
    if x.size(-1) != features:
        raise InputError(f"x must be {axes} with {features} features, not {list(x.shape)}")


def check_fits(name: str, tensor: Tensor, shape: list[int], exact_axes: int = 1) -> None:
    """`tensor` must broadcast to `shape`, and have its last `exact_axes` in full."""
    fits = tensor.dim() >= min(exact_axes, len(shape)) and tensor.dim() <= len(shape)
    for axis in range(1, min(tensor.dim(), len(shape)) + 1):
        stretches = axis > exact_axes and tensor.size(-axis) == 1
        if tensor.size(-axis) != shape[-axis] and not stretches:
            fits = False
    if not fits:
        raise InputError(f"{name} must broadcast to {shape}, and has {list(tensor.shape)}")


def check_mask(name: str, mask: Tensor | None, shape: list[int], exact_axes: int = 1) -> None:
    if mask is not None:
        if mask.dtype != torch.bool:
            raise InputError(f"{name} must be boolean")
        check_fits(name, mask, shape, exact_axes)


def check_edge_index(name: str, edge_index: Tensor) -> None:
    if edge_index.dim() != 2 or edge_index.size(0) != 2 or edge_index.is_floating_point():
        raise InputError(f"{name} must be integers [2, edge], not {list(edge_index.shape)}")


def check_same_items(teacher: Tensor, student: Tensor) -> None:
    """Two networks' features may differ in their width, and in nothing else."""
    if list(teacher.shape[:-1]) != list(student.shape[:-1]):
        raise InputError(
            f"the teacher's features {list(teacher.shape)} and the student's "
            f"{list(student.shape)} may differ in their last axis only"
        )
