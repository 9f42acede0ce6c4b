"""Running means along the epochs of [sequence, epoch, channel, value], for nights and streams.

They have no loops, so that they can be exported. A causal mean continues from a `RunningState`.
"""

import torch
from torch import Tensor

# A mean over hours of a whole night is the same for this many epochs in a row.
_BLOCK_EPOCHS = 16


class RunningState:
    """What a causal network carries from call to call. Each mean reads and writes its own part.

    Args:
        values: The state [channel, value] from the last call, or zeros at the start.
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
        """Store the new values of the part that was read last."""
        self._written.append(part[0].transpose(0, 1).flatten(1))

    def next_values(self) -> Tensor:
        """Return the state [channel, value] for the next call."""
        return torch.cat(self._written, 1)


def moving_mean(
    values: Tensor,
    weights: Tensor,
    epochs: int,
    causal: bool,
    running_state: RunningState | None = None,
) -> Tensor:
    """Return the weighted mean of the last `epochs`, or if not causal of as many on each side."""
    terms = torch.cat([values * weights, weights], -1)
    before = epochs - 1 if causal else epochs
    after = 0 if causal else epochs
    if running_state is None:
        terms = torch.nn.functional.pad(terms, (0, 0, 0, 0, before, after))
    else:
        terms = torch.cat([running_state.read(before, int(terms.size(-1))), terms], 1)
        running_state.write(terms[:, -before:])
    if _is_one_epoch(values):
        return _divide_by_weights(terms.sum(1, keepdim=True))
    totals = terms.cumsum(1)
    span = before + after
    return _divide_by_weights(totals[:, span:] - (totals - terms)[:, :-span])


def exponential_mean(
    values: Tensor,
    weights: Tensor,
    ageing: Tensor,
    causal: bool,
    running_state: RunningState | None = None,
) -> Tensor:
    """Return an exponential moving average over the past, or if not causal over both sides.

    Args:
        weights: A weight for each epoch and channel, or for each value.
        ageing: The decay [sequence, epoch, channel, 1]. Each epoch multiplies the weights of the
            more distant ones by exp(-ageing).
    """
    terms = torch.cat([values * weights, weights], -1)
    size = int(values.size(-1))
    if not causal:
        block_means = _divide_by_weights(_two_sided_block_sums(terms, ageing), size)
        return _repeat_for_epochs(block_means, terms)
    earlier = None if running_state is None else running_state.read(1, int(terms.size(-1)))
    sums = _causal_sums(terms, ageing, earlier)
    if running_state is not None:
        running_state.write(sums[:, -1:])
    return _divide_by_weights(sums, size)


def exponential_sums(terms: Tensor, ageing: Tensor) -> Tensor:
    """Return each epoch's sum over both sides, with terms that decay as in `exponential_mean`."""
    return _repeat_for_epochs(_two_sided_block_sums(terms, ageing), terms)


def _causal_sums(terms: Tensor, ageing: Tensor, earlier: Tensor | None = None) -> Tensor:
    """Return `s[t] = exp(-ageing[t]) * s[t - 1] + terms[t]`, where `s[-1]` is `earlier`."""
    if earlier is not None and _is_one_epoch(terms):
        return terms + earlier * torch.exp(-ageing)
    # In double precision, the growth stays finite for a week at a memory of ten minutes.
    age = ageing.double().cumsum(1)
    growth = torch.exp(age - age[:, -1:] / 2)
    sums = ((terms.double() * growth).cumsum(1) / growth).to(terms.dtype)
    return sums if earlier is None else sums + earlier * torch.exp(-age).to(terms.dtype)


def _two_sided_block_sums(terms: Tensor, ageing: Tensor) -> Tensor:
    """Return sums over earlier and later epochs, as [sequence, block, channel, value].

    A block is `_BLOCK_EPOCHS` epochs. `terms` decay by `exp(-ageing)` with each epoch passed.
    """
    terms = _block_sums(terms)
    ageing = _block_sums(ageing)
    later = _causal_sums(terms.flip(1), ageing.flip(1)).flip(1)
    return _causal_sums(terms, ageing) + later - terms


def _block_sums(values: Tensor) -> Tensor:
    """Sum each `_BLOCK_EPOCHS` consecutive epochs, with zeros to fill the last block."""
    sequences, epochs, channels, size = values.shape
    blocks = (epochs + _BLOCK_EPOCHS - 1) // _BLOCK_EPOCHS
    padded = torch.nn.functional.pad(values, (0, 0, 0, 0, 0, _BLOCK_EPOCHS))
    whole = padded[:, : blocks * _BLOCK_EPOCHS]
    return whole.reshape(sequences, -1, _BLOCK_EPOCHS, channels, size).sum(2)


def _repeat_for_epochs(blocks: Tensor, like: Tensor) -> Tensor:
    """Expand [sequence, block, ...] to the epochs of `like` [sequence, epoch, ...].

    A block is `_BLOCK_EPOCHS` consecutive epochs, which all get its value.
    """
    return blocks.index_select(1, torch.arange(like.size(1), device=like.device) // _BLOCK_EPOCHS)


def _divide_by_weights(sums: Tensor, value_count: int = -1) -> Tensor:
    """Return weighted means from a last axis of `value_count` weighted sums, then the weights."""
    return sums[..., :value_count] / (sums[..., value_count:] + 1e-9)


def _is_one_epoch(values: Tensor) -> bool:
    """Return whether a single epoch is given, for which a microcontroller needs no doubles."""
    # An ONNX file is traced with several epochs, so it never takes that shortcut.
    return int(values.size(1)) == 1
