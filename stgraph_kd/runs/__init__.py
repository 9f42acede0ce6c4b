"""Writes run folders, and reads those of every released format. Nothing here imports torch."""

from stgraph_kd.runs.folder import FORMAT, Run, open_run
from stgraph_kd.runs.predictions import Predictions
from stgraph_kd.runs.results import Results
from stgraph_kd.runs.seen import load_history, save_history

__all__ = ["FORMAT", "Predictions", "Results", "Run", "load_history", "open_run", "save_history"]
