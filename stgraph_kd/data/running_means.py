"""Means along the epochs of [sequence, epoch, channel, value], for whole nights and for streams.

They have no loops, so that they export. A causal one goes on from what the last call has left.
"""

import torch
from torch import Tensor

# A mean over hours of a whole night is the same for this many epochs in a row.
_BLOCK_EPOCHS = 16


class RunningState:
    """What a causal network carries from call to call. Each mean takes its part in turn.

    Args:
        values: [channel, value], all zero at the start.
    """

    def __init__(self, values: Tensor) -> None:
        self._values = values
        self._read_position = 0
        self._written: list[Tensor] = []

    def read(self, epochs: int, size: int) -> Tensor:
        """Return the next part as [1, epoch, channel, value]."""
        part = self._values[:, self._read_position : self._read_position + epochs * size]
        self._read_position += epochs * size
        return part.reshape(-1, epochs, size).transpose(0, 1).unsqueeze(0)

    def write(self, part: Tensor) -> None:
        """Keep what replaces the part that was taken last."""
        self._written.append(part[0].transpose(0, 1).flatten(1))

    def next_values(self) -> Tensor:
        return torch.cat(self._written, 1)


def moving_mean(
    values: Tensor,
    weights: Tensor,
    epochs: int,
    causal: bool,
    running_state: RunningState | None = None,
) -> Tensor:
    """Average the last `epochs`, or unless causal, that many on each side."""
    terms = torch.cat([values * weights, weights], -1)
    before = epochs - 1 if causal else epochs
    after = 0 if causal else epochs
    if running_state is None:
        terms = torch.nn.functional.pad(terms, (0, 0, 0, 0, before, after))
    else:
        terms = torch.cat([running_state.read(before, int(terms.size(-1))), terms], 1)
        running_state.write(terms[:, -before:])
    if _is_one_epoch(values):
        return _ratio(terms.sum(1, keepdim=True))
    totals = terms.cumsum(1)
    span = before + after
    return _ratio(totals[:, span:] - (totals - terms)[:, :-span])


def exponential_mean(
    values: Tensor,
    weights: Tensor,
    ageing: Tensor,
    causal: bool,
    running_state: RunningState | None = None,
) -> Tensor:
    """Average over the past, or unless causal over both sides, with weights that fade.

    Args:
        weights: One for each epoch and channel, or for each value.
        ageing: [sequence, epoch, channel, 1]. With each epoch, the others fade by exp(-ageing).
    """
    terms = torch.cat([values * weights, weights], -1)
    size = int(values.size(-1))
    if not causal:
        return _for_each_epoch(_ratio(_two_sided_sums(terms, ageing), size), terms)
    earlier = None if running_state is None else running_state.read(1, int(terms.size(-1)))
    sums = _causal_sums(terms, ageing, earlier)
    if running_state is not None:
        running_state.write(sums[:, -1:])
    return _ratio(sums, size)


def exponential_sums(terms: Tensor, ageing: Tensor) -> Tensor:
    """Sum over both sides, with terms that fade as in `exponential_mean`."""
    return _for_each_epoch(_two_sided_sums(terms, ageing), terms)


def _causal_sums(terms: Tensor, ageing: Tensor, earlier: Tensor | None = None) -> Tensor:
    """Return `s[t] = exp(-ageing[t]) * s[t - 1] + terms[t]`, where `s[-1]` is `earlier`."""
    if earlier is not None and _is_one_epoch(terms):
        return terms + earlier * torch.exp(-ageing)
    # In double precision, the growth stays finite for a week at a memory of ten minutes.
    age = ageing.double().cumsum(1)
    growth = torch.exp(age - age[:, -1:] / 2)
    sums = ((terms.double() * growth).cumsum(1) / growth).to(terms.dtype)
    return sums if earlier is None else sums + earlier * torch.exp(-age).to(terms.dtype)


def _two_sided_sums(terms: Tensor, ageing: Tensor) -> Tensor:
    """Return one row for each block of epochs."""
    terms = _block_sums(terms)
    ageing = _block_sums(ageing)
    later = _causal_sums(terms.flip(1), ageing.flip(1)).flip(1)
    return _causal_sums(terms, ageing) + later - terms


def _block_sums(values: Tensor) -> Tensor:
    sequences, epochs, channels, size = values.shape
    blocks = (epochs + _BLOCK_EPOCHS - 1) // _BLOCK_EPOCHS
    padded = torch.nn.functional.pad(values, (0, 0, 0, 0, 0, _BLOCK_EPOCHS))
    whole = padded[:, : blocks * _BLOCK_EPOCHS]
    return whole.reshape(sequences, -1, _BLOCK_EPOCHS, channels, size).sum(2)


def _for_each_epoch(blocks: Tensor, like: Tensor) -> Tensor:
    return blocks.index_select(1, torch.arange(like.size(1), device=like.device) // _BLOCK_EPOCHS)


def _ratio(sums: Tensor, values: int = -1) -> Tensor:
    return sums[..., :values] / (sums[..., values:] + 1e-9)


def _is_one_epoch(values: Tensor) -> bool:
    """This spares a microcontroller the doubles. An ONNX file is traced with several epochs."""
    return int(values.size(1)) == 1
