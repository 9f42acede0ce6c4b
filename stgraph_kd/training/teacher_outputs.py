"""A frozen teacher's outputs, computed once for all trials that get the same batches."""

from collections.abc import Callable

from stgraph_kd.distill import Output

_MOST_BYTES = 400 * 2**20


class TeacherOutputs:
    """Keep the outputs for the first batches, up to a limit on memory."""

    def __init__(self) -> None:
        self._by_batch: dict[int, Output] = {}
        self._bytes = 0

    def get(self, batch_seed: int, compute: Callable[[], Output]) -> Output:
        """Return the stored output for a batch, or compute it and store it if there is room."""
        if batch_seed in self._by_batch:
            return self._by_batch[batch_seed]
        output = compute()
        if self._bytes < _MOST_BYTES:
            self._by_batch[batch_seed] = output
            self._bytes += sum(part.nbytes for part in output if part is not None)
        return output
