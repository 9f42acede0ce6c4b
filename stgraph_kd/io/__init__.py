"""Read recordings, hypnograms and whole cohorts as nights. Nothing here imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stgraph_kd.io.night import Night, read_night
from stgraph_kd.io.positions import channel_distances, channel_positions

if TYPE_CHECKING:
    from stgraph_kd.io.cohorts.discovery import find_nights
    from stgraph_kd.io.hypnograms.formats import read_hypnogram

__all__ = [
    "Night",
    "channel_distances",
    "channel_positions",
    "find_nights",
    "read_hypnogram",
    "read_night",
]

# Staging needs neither, and would spend a tenth of its time importing them.
_LAZY = {"find_nights": "cohorts.discovery", "read_hypnogram": "hypnograms.formats"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
