"""How long a sequence, a step and a training are."""

from dataclasses import dataclass

_STEPS_IN_A_PASS = 36
_SMALLEST_STEP = 256
_SEQUENCES_IN_A_STEP = 8
_SHORTEST_SEQUENCE = 64
MIN_STEPS = 500
_MOST_EPOCHS_SEEN = 5_000_000


@dataclass(frozen=True)
class Schedule:
    #: Epochs in a sequence.
    sequence: int
    #: Sequences in a step.
    batch: int
    #: Steps in a pass.
    steps: int
    passes: int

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
    ) -> Schedule:
        """Small cohorts get smaller steps, so that they get enough; large ones, fewer passes.

        Args:
            epochs: Those of the training set.
            largest_step: The most epochs that the networks take at once.
            longest_sequence: The model's own length.
            usual_passes: The model's own number.
            sequence: The user's choice, which holds whatever the cohort.
            passes: Likewise.
        """
        step = min(max(epochs // _STEPS_IN_A_PASS, _SMALLEST_STEP), largest_step)
        if sequence is None:
            sequence = max(step // _SEQUENCES_IN_A_STEP, _SHORTEST_SEQUENCE)
            sequence = min(sequence, longest_sequence)
        batch = max(2, step // sequence)
        steps = -(-epochs // (batch * sequence))
        if passes is None:
            passes = min(usual_passes, max(4, _MOST_EPOCHS_SEEN // epochs))
            passes = max(passes, MIN_STEPS // steps)
        return cls(sequence, batch, steps, passes)
