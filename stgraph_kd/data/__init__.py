"""EEG as PyG graphs, with datasets, loaders and transforms.

`SleepDataset` makes graphs of a cohort's nights, and `epochs_to_graphs` makes graphs of the trials
of any task in `mne.Epochs`.
"""

from stgraph_kd.data.connectivity import Connectivity
from stgraph_kd.data.corruption import CorruptChannels
from stgraph_kd.data.dataset import SleepDataset, night_graphs
from stgraph_kd.data.graph import SleepGraph
from stgraph_kd.data.loader import SleepLoader
from stgraph_kd.data.sequences import Sequences, to_dense
from stgraph_kd.data.transforms import NearestChannels, PickChannels
from stgraph_kd.data.trials import epochs_to_graphs

__all__ = [
    "Connectivity",
    "CorruptChannels",
    "NearestChannels",
    "PickChannels",
    "Sequences",
    "SleepDataset",
    "SleepGraph",
    "SleepLoader",
    "epochs_to_graphs",
    "night_graphs",
    "to_dense",
]
