"""Distil a large multi-channel sleep-staging network into a tiny one.

Each command of `stgraph-kd` is a function here, whose keywords are the command's flags. The
functions are imported on first use, so that `stgraph_kd.nn` needs neither MNE nor Optuna, and
`stgraph_kd.staging` does not need torch. `stgraph_kd.__version__` is the installed version.

Progress goes to the logger `stgraph_kd`, which is silent at the level `WARNING`.
"""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from stgraph_kd.errors import InputError, InputWarning, TrainingError

if TYPE_CHECKING:
    from stgraph_kd.exporting.graph_model import export_model
    from stgraph_kd.models import Adapter
    from stgraph_kd.simulation import simulate
    from stgraph_kd.tuning.tune_models import tune_models
    from stgraph_kd.workflows.compare import compare
    from stgraph_kd.workflows.evaluate import evaluate
    from stgraph_kd.workflows.export import export
    from stgraph_kd.workflows.inspect import inspect
    from stgraph_kd.workflows.stage import stage
    from stgraph_kd.workflows.statistics import statistics
    from stgraph_kd.workflows.train import train
    from stgraph_kd.workflows.tune import study

__all__ = [
    "Adapter", "InputError", "InputWarning", "TrainingError",
    "compare", "evaluate", "export", "export_model", "inspect", "simulate", "stage", "statistics",
    "study", "train", "tune_models",
]  # fmt: skip

# PyG scripts a few classes as it is imported. On Python 3.14 torch warns of that, in every command
# and worker, and no user can do anything about it.
warnings.filterwarnings("ignore", "`torch.jit.script` is not supported", FutureWarning)

_MODULE_BY_NAME = {
    "Adapter": "models",
    "compare": "workflows.compare",
    "evaluate": "workflows.evaluate",
    "export": "workflows.export",
    "export_model": "exporting.graph_model",
    "inspect": "workflows.inspect",
    "simulate": "simulation",
    "stage": "workflows.stage",
    "statistics": "workflows.statistics",
    "study": "workflows.tune",
    "train": "workflows.train",
    "tune_models": "tuning.tune_models",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name == "report":
        return import_module(f"{__name__}.report")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
