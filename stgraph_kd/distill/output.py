"""What a network shows of itself to distillation."""

from typing import NamedTuple

from torch import Tensor


class Output(NamedTuple):
    """A network's answer for one batch. A method says which of the optional parts it needs.

    Args:
        logits: [item, class], or [sequence, epoch, class].
        epochs: Features of each item, before the classifier: [sequence, epoch, width], or
            [item, width], which counts as one sequence.
        nodes: Features of each channel: [..., N, width], or [node, width] for an edge list.
        scores: The network's own edge scores, before any softmax: [..., N, N], or [edge]. For
            weights that are normalised already, give their logarithm. Without scores, channels
            count as strongly joined where their `nodes` are close.
        penalty: A number that the network adds to its own loss.
    """

    logits: Tensor
    epochs: Tensor | None = None
    nodes: Tensor | None = None
    scores: Tensor | None = None
    penalty: Tensor | None = None

    def detach(self) -> Output:
        return Output._make(None if part is None else part.detach() for part in self)
