"""Prepared nights, splits by subject, and sequences as graphs and as dense tensors."""

from stgraph_kd.data.graph import NearestChannels, SleepGraph, night_graphs, to_dense
from stgraph_kd.data.sequences import Sequences

__all__ = ["NearestChannels", "Sequences", "SleepGraph", "night_graphs", "to_dense"]
