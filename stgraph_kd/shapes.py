"""Shape checks and numerical guards that the layers and losses share.

Without them, broadcasting, NaN or overflow would turn a mistake into a plausible number. They are
written so that TorchScript compiles them. Each check raises an `InputError`, in which `name` stands
for the tensor.
"""

import torch
from torch import Tensor

from stgraph_kd.errors import InputError


def is_eager() -> bool:
    """Return whether code may branch on a tensor's values.

    That is so in eager mode and in TorchScript, but not while torch traces or compiles a graph.
    """
    if torch.jit.is_scripting():
        return True
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing())


def zero_masked(values: Tensor, mask: Tensor | None) -> Tensor:
    """Set `values` [..., feature] to zero where `mask` [...] is false, even if they are NaN."""
    if mask is None:
        return values
    return torch.where(mask.unsqueeze(-1) if values.dim() > 1 else mask, values, 0.0)


def at_least_float32(values: Tensor) -> Tensor:
    """Cast to float32 unless `values` is float64, since small constants underflow in float16."""
    return values if values.dtype == torch.float64 else values.float()


def check_axes(name: str, tensor: Tensor, axes: str, min_axes: int, max_axes: int = 99) -> None:
    """Check the number of axes. `axes` names them in the message, as in "[node, feature]"."""
    if tensor.dim() < min_axes or tensor.dim() > max_axes:
        raise InputError(f"{name} must be {axes}, not {list(tensor.shape)}")


def check_shape(name: str, tensor: Tensor, shape: list[int]) -> None:
    """Check that `tensor` has exactly this shape."""
    if list(tensor.shape) != shape:
        raise InputError(f"{name} must have the shape {shape}, not {list(tensor.shape)}")


def check_features(x: Tensor, features: int, axes: str, min_axes: int, max_axes: int = 99) -> None:
    """Check the number of axes as `check_axes` does, and that the last has the size `features`."""
    check_axes("x", x, axes, min_axes, max_axes)
    if x.size(-1) != features:
        raise InputError(f"x must be {axes} with {features} features, not {list(x.shape)}")


def check_fits(name: str, tensor: Tensor, shape: list[int], exact_axes: int = 1) -> None:
    """Check that `tensor` broadcasts to `shape`, and that its last `exact_axes` match exactly."""
    fits = tensor.dim() >= min(exact_axes, len(shape)) and tensor.dim() <= len(shape)
    for axis in range(1, min(tensor.dim(), len(shape)) + 1):
        broadcasts = axis > exact_axes and tensor.size(-axis) == 1
        if tensor.size(-axis) != shape[-axis] and not broadcasts:
            fits = False
    if not fits:
        raise InputError(f"{name} must broadcast to {shape}, and has {list(tensor.shape)}")


def check_mask(name: str, mask: Tensor | None, shape: list[int], exact_axes: int = 1) -> None:
    """Check that `mask`, if there is one, is boolean and passes `check_fits`."""
    if mask is not None:
        if mask.dtype != torch.bool:
            raise InputError(f"{name} must be boolean")
        check_fits(name, mask, shape, exact_axes)


def check_edge_index(name: str, edge_index: Tensor) -> None:
    """Check that `edge_index` holds integers [2, edge]."""
    if edge_index.dim() != 2 or edge_index.size(0) != 2 or edge_index.is_floating_point():
        raise InputError(f"{name} must be integers [2, edge], not {list(edge_index.shape)}")


def check_same_items(teacher: Tensor, student: Tensor) -> None:
    """Check that two networks' features have the same shape, apart from the last axis."""
    if list(teacher.shape[:-1]) != list(student.shape[:-1]):
        raise InputError(
            f"the teacher's features {list(teacher.shape)} and the student's "
            f"{list(student.shape)} may differ in their last axis only"
        )
