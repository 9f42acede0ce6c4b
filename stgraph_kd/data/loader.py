"""PyG batches of a `SleepDataset`, without the cost of collating each one."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch_geometric.data import Batch

from stgraph_kd.data.dataset import SleepDataset
from stgraph_kd.data.windows import Window
from stgraph_kd.errors import InputError


class SleepLoader:
    """Yield the same batches as PyG's `DataLoader`, but faster, by reusing their edges.

    A dataset with a transform is collated graph by graph, and so gains no speed.

    Args:
        dataset: The sequences to load.
        batch_size: The number of sequences in a batch.
        shuffle: Whether to draw a new order for each pass, from torch's generator.
        windows: The windows of each batch, in place of the dataset's consecutive ones. Training
            draws them at random offsets. `batch_size` and `shuffle` then have no effect.

    Yields:
        A `Batch` of `SleepGraph` objects.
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
        return math.ceil(len(self.dataset) / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        windows = self._windows_by_batch() if self.windows is None else self.windows
        return map(self.dataset.collate, windows)

    def _windows_by_batch(self) -> list[list[Window]]:
        """Return the dataset's windows in batches for one pass, shuffled if that was asked."""
        windows = self.dataset.windows
        if self.shuffle:
            windows = [windows[index] for index in torch.randperm(len(windows)).tolist()]
        size = self.batch_size
        return [windows[first : first + size] for first in range(0, len(windows), size)]
