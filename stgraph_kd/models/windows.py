"""Two ways in which a network of short sequences covers a whole night."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def sliding_windows(x: Tensor, context: int) -> Tensor:
    """[sequence, epoch, ...] to [sequence × epoch, 2 × context + 1, ...], zero beyond the ends."""
    padded = pad(x, (0, 0) * (x.dim() - 2) + (context, context))
    shifted = [padded[:, shift : shift + x.size(1)] for shift in range(2 * context + 1)]
    return torch.stack(shifted, 2).flatten(0, 1)


def cut_into_pieces(x: Tensor, length: int) -> Tensor:
    """[sequence, epoch, ...] to [piece, `length`, ...]. Each sequence's last piece is padded."""
    spare = (length - x.size(1) % length) % length
    return pad(x, (0, 0) * (x.dim() - 2) + (0, spare)).reshape(-1, length, *x.shape[2:])


def join_pieces(pieces: Tensor, like: Tensor) -> Tensor:
    """Undo `cut_into_pieces`, to the sequences and epochs of `like`."""
    return pieces.reshape(like.size(0), -1, *pieces.shape[2:])[:, : like.size(1)]
