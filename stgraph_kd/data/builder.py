"""From windows of prepared nights to PyG graphs and batches."""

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
    """What one network sees of a night: one preprocessing's output, on one channel graph.

    A channel that a night lacks is a node all the same, with `present` false.
    """

    preprocessing: str
    channel_graph: ChannelGraph

    @property
    def channels(self) -> tuple[str, ...]:
        return self.channel_graph.channels

    def graph(self, window: Window) -> SleepGraph:
        return self.channel_graph.sequence_graph(len(window.epochs)).update(self._values([window]))

    def batch(self, windows: Sequence[Window]) -> Batch:
        """Return what `Batch.from_data_list` of the windows' graphs would, but far faster."""
        lengths = tuple(len(window.epochs) for window in windows)
        # The clone is the caller's to change.
        return _template(self.channel_graph, lengths).clone().update(self._values(windows))

    def _values(self, windows: Sequence[Window]) -> dict[str, Tensor]:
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
def _template(channel_graph: ChannelGraph, lengths: tuple[int, ...]) -> Batch:
    """A collated batch whose values are yet to come."""
    graphs = {}
    for length in set(lengths):
        graphs[length] = channel_graph.sequence_graph(length)
        graphs[length].x = torch.empty(length * len(channel_graph.channels), 0)
    return Batch.from_data_list([graphs[length] for length in lengths])


@lru_cache(maxsize=64)
def shared_columns(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[list[int], list[int]]:
    shared = [name for name in first if name in second]
    return [first.index(name) for name in shared], [second.index(name) for name in shared]
