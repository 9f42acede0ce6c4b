"""The size of a training: epochs in a sequence, sequences in a step, steps and passes."""

import math
from dataclasses import dataclass

_STEPS_IN_A_PASS = 36
_MIN_EPOCHS_IN_A_STEP = 256
_SEQUENCES_IN_A_STEP = 8
_SHORTEST_SEQUENCE = 64
MIN_STEPS = 500
_MAX_EPOCHS_SEEN = 5_000_000


@dataclass(frozen=True)
class Schedule:
    #: Epochs in a sequence.
    sequence: int
    #: Sequences in a step.
    batch: int
    #: Steps in a pass.
    steps: int
    passes: int
    #: By how much `batch_factor` has enlarged a step. The limits on a step may leave it at 1.
    enlargement: float = 1.0

    @classmethod
    def plan(
        cls,
        epochs: int,
        *,
        largest_step: int,
        longest_sequence: int,
        usual_passes: int,
        sequence: int | None = None,
        passes: int | None = None,
        batch_factor: int = 1,
    ) -> Schedule:
        """Plan smaller batches for a small cohort, and fewer passes for a large one.

        Args:
            epochs: The number of epochs in the training set. A pass draws about as many.
            largest_step: The most epochs that the networks take at once.
            longest_sequence: The model's default number of epochs in a sequence.
            usual_passes: The model's default number of passes.
            sequence: The user's choice of epochs in a sequence, which overrides the plan.
            passes: The user's choice of passes, which overrides the plan.
            batch_factor: A factor on the share of the training set that one step takes.
        """

        def epochs_in_a_step(factor: int) -> int:
            share = factor * epochs // _STEPS_IN_A_PASS
            return min(max(share, _MIN_EPOCHS_IN_A_STEP), largest_step)

        step = epochs_in_a_step(batch_factor)
        if sequence is None:
            sequence = max(step // _SEQUENCES_IN_A_STEP, _SHORTEST_SEQUENCE)
            sequence = min(sequence, longest_sequence)
        batch = max(2, step // sequence)
        steps = math.ceil(epochs / (batch * sequence))
        if passes is None:
            passes = min(usual_passes, max(4, _MAX_EPOCHS_SEEN // epochs))
            passes = max(passes, MIN_STEPS // steps)
        return cls(sequence, batch, steps, passes, step / epochs_in_a_step(1))
