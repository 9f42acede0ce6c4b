"""Sliding windows and consecutive pieces, by which a network of short sequences covers a night."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def sliding_windows(x: Tensor, context: int) -> Tensor:
    """Return the window around each epoch of `x` [sequence, epoch, ...], with zeros past the ends.

    The result is [sequence × epoch, 2 × `context` + 1, ...].
    """
    padded = pad(x, (0, 0) * (x.dim() - 2) + (context, context))
    shifted = [padded[:, shift : shift + x.size(1)] for shift in range(2 * context + 1)]
    return torch.stack(shifted, 2).flatten(0, 1)


def cut_into_pieces(x: Tensor, length: int) -> Tensor:
    """Cut [sequence, epoch, ...] into [piece, `length`, ...], padding each last piece."""
    padding = (length - x.size(1) % length) % length
    return pad(x, (0, 0) * (x.dim() - 2) + (0, padding)).reshape(-1, length, *x.shape[2:])


def join_pieces(pieces: Tensor, like: Tensor) -> Tensor:
    """Undo `cut_into_pieces`, and return as many sequences and epochs as `like` has."""
    return pieces.reshape(like.size(0), -1, *pieces.shape[2:])[:, : like.size(1)]
