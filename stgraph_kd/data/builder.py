"""Build PyG graphs and batches from windows of prepared nights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from stgraph_kd.data.graph import ChannelGraph, SleepGraph
from stgraph_kd.data.windows import Window
from stgraph_kd.sleep import UNSCORED


@dataclass(frozen=True)
class GraphBuilder:
    """Build one network's input graphs, from one preprocessing's output and one channel graph.

    A channel that a night lacks is still a node, with `present` false.
    """

    preprocessing: str
    channel_graph: ChannelGraph

    @property
    def channels(self) -> tuple[str, ...]:
        return self.channel_graph.channels

    def graph(self, window: Window) -> SleepGraph:
        graph = self.channel_graph.sequence_graph(len(window.epochs))
        return graph.update(self._read_attributes([window]))

    def batch(self, windows: Sequence[Window]) -> Batch:
        """Return what `Batch.from_data_list` of the windows' graphs would, but far faster."""
        lengths = tuple(len(window.epochs) for window in windows)
        # The cached batch is cloned, because the caller may change it.
        batch = _batch_structure(self.channel_graph, lengths).clone()
        return batch.update(self._read_attributes(windows))

    def _read_attributes(self, windows: Sequence[Window]) -> dict[str, Tensor]:
        """Return the windows' `x`, `present`, `y` and `is_context`, concatenated as in a batch.

        `is_context` marks the epochs around a window that the network reads but is not trained on.
        """
        shape = sum(len(window.epochs) for window in windows), len(self.channels)
        features = windows[0].night.values(self.preprocessing).shape[2:]
        x = np.empty(shape + features, np.float32)
        present = np.zeros(shape, bool)
        y = np.full(shape[0], UNSCORED)
        is_context = np.ones(shape[0], bool)
        first = 0
        for window in windows:
            night = window.night
            epochs = slice(window.epochs.start, window.epochs.stop)
            rows = slice(first, first + len(window.epochs))
            values = night.values(self.preprocessing)[epochs]
            if night.channels == self.channels:
                x[rows] = values
                present[rows] = night.present[epochs]
            else:
                columns, night_columns = shared_columns(self.channels, night.channels)
                x[rows] = 0
                x[rows, columns] = values[:, night_columns]
                present[rows, columns] = night.present[epochs, night_columns]
            trained = slice(first + window.start - epochs.start, first + window.stop - epochs.start)
            y[trained] = night.stages[window.start : window.stop]
            is_context[trained] = False
            if window.clip is not None:
                present[rows][window.clip :] = False
            first = rows.stop
        return {
            "x": torch.from_numpy(x).flatten(0, 1),
            "present": torch.from_numpy(present).flatten(),
            "y": torch.from_numpy(y),
            "is_context": torch.from_numpy(is_context),
        }


@lru_cache(maxsize=4)
def _batch_structure(channel_graph: ChannelGraph, lengths: tuple[int, ...]) -> Batch:
    """Return a batch of sequences of these lengths, with all its edges but an empty `x`."""
    graphs = {}
    for length in set(lengths):
        graphs[length] = channel_graph.sequence_graph(length)
        graphs[length].x = torch.empty(length * len(channel_graph.channels), 0)
    return Batch.from_data_list([graphs[length] for length in lengths])


@lru_cache(maxsize=64)
def shared_columns(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[list[int], list[int]]:
    """Return the indices of the channels that both montages have, in `first` and in `second`."""
    shared = [name for name in first if name in second]
    return [first.index(name) for name in shared], [second.index(name) for name in shared]
