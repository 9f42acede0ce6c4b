"""PyG batches of a `SleepDataset`, without the cost of collating each one."""

from collections.abc import Iterator, Sequence

import torch
from torch_geometric.data import Batch

from stgraph_kd.data.dataset import SleepDataset
from stgraph_kd.data.windows import Window
from stgraph_kd.errors import InputError


class SleepLoader:
    """Yields the `Batch`es that PyG's `DataLoader` would, but builds them from cached edges.

    Args:
        dataset: The sequences.
        batch_size: Sequences in a batch.
        shuffle: Draw a new order for each pass, from torch's generator.
        windows: Each batch's windows, in place of the dataset's consecutive ones. Training
            draws them at random offsets.
    """

    def __init__(
        self,
        dataset: SleepDataset,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        windows: Sequence[Sequence[Window]] | None = None,
    ) -> None:
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {batch_size}.")
        self.dataset = dataset
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.windows = windows

    def __len__(self) -> int:
        if self.windows is not None:
            return len(self.windows)
        return -(-len(self.dataset) // self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.dataset.collate, self._own() if self.windows is None else self.windows)

    def _own(self) -> list[list[Window]]:
        windows = self.dataset.windows
        if self.shuffle:
            windows = [windows[index] for index in torch.randperm(len(windows)).tolist()]
        size = self.batch_size
        return [windows[first : first + size] for first in range(0, len(windows), size)]
