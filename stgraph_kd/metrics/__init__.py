"""Scores, their uncertainty, and sleep statistics. Nothing here imports torch."""

from stgraph_kd.metrics import calibration
from stgraph_kd.metrics.graphs import graph_variability, without_self_edges
from stgraph_kd.metrics.scores import confusion_matrix, macro_f1, summarise
from stgraph_kd.metrics.sleep_statistics import sleep_statistics
from stgraph_kd.metrics.uncertainty import compare_methods

__all__ = [
    "calibration",
    "compare_methods",
    "confusion_matrix",
    "graph_variability",
    "macro_f1",
    "sleep_statistics",
    "summarise",
    "without_self_edges",
]
