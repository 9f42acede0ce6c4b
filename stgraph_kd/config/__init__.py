"""The options of every command, and how they are read and checked."""

from stgraph_kd.config.options import (
    CompareSettings,
    ExternalTeacherSettings,
    HardwareSettings,
    LossSettings,
    ModelSettings,
    OptimisationSettings,
    ReadingSettings,
    Settings,
    SplitSettings,
    StudySettings,
    TrainSettings,
    TuneSettings,
    WarmStartSettings,
)

__all__ = [
    "CompareSettings",
    "ExternalTeacherSettings",
    "HardwareSettings",
    "LossSettings",
    "ModelSettings",
    "OptimisationSettings",
    "ReadingSettings",
    "Settings",
    "SplitSettings",
    "StudySettings",
    "TrainSettings",
    "TuneSettings",
    "WarmStartSettings",
]
