"""The run folder: its format, written atomically and read back. Nothing here imports torch."""

from stgraph_kd.runs.folder import FORMAT, Results, Run, open_run
from stgraph_kd.runs.predictions import Predictions
from stgraph_kd.runs.seen import Seen

__all__ = ["FORMAT", "Predictions", "Results", "Run", "Seen", "open_run"]
