"""Options that could take no effect are refused, before any night is read."""

from stgraph_kd.config import TrainSettings
from stgraph_kd.errors import InputError
from stgraph_kd.training.hyperparameters import Hyperparameters


def check_method(settings: TrainSettings) -> None:
    teacher = Hyperparameters.from_settings(settings).method.teacher
    if teacher in ("none", "fresh") and settings.teacher:
        raise InputError(f"{settings.method} uses no trained teacher. Leave --teacher out.")
