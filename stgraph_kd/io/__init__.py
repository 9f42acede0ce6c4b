"""Files and folders to nights. Nothing here imports torch."""

from stgraph_kd.io.cohorts.discovery import find_nights
from stgraph_kd.io.hypnograms.formats import read_hypnogram
from stgraph_kd.io.night import Night, read_night
from stgraph_kd.io.positions import channel_distances, channel_positions

__all__ = [
    "Night",
    "channel_distances",
    "channel_positions",
    "find_nights",
    "read_hypnogram",
    "read_night",
]
