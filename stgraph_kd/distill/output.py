"""The logits and features that a network returns for distillation."""

from typing import NamedTuple

from torch import Tensor


class Output(NamedTuple):
    """A network's logits and features for one batch.

    Only `logits` is required. A method's terms say which of the other fields they need.

    Attributes:
        logits: Logits [item, class], or [sequence, epoch, class].
        epochs: The features of each item before the classifier, as [sequence, epoch, width] or as
            [item, width], which counts as one sequence. The temporal term, `fitnets`, `nst` and
            `rkd` read them.
        nodes: The features of each channel, as [..., N, width] or, for an edge list, [node, width].
            `lsp`, `nst` and the joint term read them.
        scores: The network's own edge scores before any softmax, as [..., N, N] or [edge]. For
            weights that are normalised already, give their logarithm. The spatial term reads them.
            Without scores, it takes channels as strongly joined where their `nodes` are close.
        penalty: A scalar that the network adds to its own loss, such as a regulariser.
    """

    logits: Tensor
    epochs: Tensor | None = None
    nodes: Tensor | None = None
    scores: Tensor | None = None
    penalty: Tensor | None = None

    def detach(self) -> Output:
        """Return an `Output` with the same values, through which no gradient flows."""
        return Output._make(None if part is None else part.detach() for part in self)
