"""The options of every command, and how they are read and checked."""

from stgraph_kd.config.options import (
    CompareSettings,
    Hardware,
    Inheritance,
    LossSettings,
    ModelSettings,
    Optimisation,
    OutsideSettings,
    Reading,
    Settings,
    Sharing,
    Splitting,
    TrainSettings,
    TuneSettings,
)

__all__ = [
    "CompareSettings",
    "Hardware",
    "Inheritance",
    "LossSettings",
    "ModelSettings",
    "Optimisation",
    "OutsideSettings",
    "Reading",
    "Settings",
    "Sharing",
    "Splitting",
    "TrainSettings",
    "TuneSettings",
]
