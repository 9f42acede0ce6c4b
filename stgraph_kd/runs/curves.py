"""`curves.json`: the learning curves of a run's networks, by the name of their method."""

import json
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from safetensors import safe_open

from stgraph_kd.errors import as_input_error
from stgraph_kd.runs.folder import Run

CURVES = "curves.json"
TrainingHistory = Sequence[Mapping[str, Any]]


def as_curves(histories: Mapping[str, TrainingHistory]) -> dict[str, dict[str, Any]]:
    """Return the learning curve of each network whose training history is not empty."""
    return {name: _learning_curve(history) for name, history in histories.items() if history}


def load_curves(run: Run, results: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return a run's learning curves, which in formats 1 and 2 are only in `work/`, if kept."""
    if (run.path / CURVES).exists():
        return run.read_json(CURVES)
    files = {name: name for name in results["methods"]}
    if results["command"] == "compare":
        files = {name: f"fold-0/seed-0/{name}" for name in files if name.isalnum()}
    elif results["command"] == "tune":
        files[results["method"]] = f"trial-{results['winner']:02d}"
    else:
        files[results["method"]] = "student"
    histories = {}
    for name, file in files.items():
        path = run.path / "work" / f"{file}.safetensors"
        if path.exists():
            with as_input_error(path, "weights"), safe_open(path, "numpy") as stored:
                histories[name] = json.loads(stored.metadata()["history"])
    return as_curves(histories)


def _learning_curve(history: TrainingHistory) -> dict[str, Any]:
    """Return the numbers and scores of the validated training passes, and every pass's loss terms.

    A pass is one sweep over the training data. Its "student" entry is the validation macro-F1.
    """
    validated = {number: record for number, record in enumerate(history, 1) if "student" in record}
    curve: dict[str, Any] = {
        "passes": list(validated),
        "macro_f1": [record["student"] for record in validated.values()],
    }
    if all(record.get("log_losses") for record in validated.values()):
        curve["log_loss"] = [fmean(record["log_losses"]) for record in validated.values()]
    names = dict.fromkeys(name for record in history for name in record["terms"])
    return curve | {
        "terms": {name: [record["terms"].get(name) for record in history] for name in names}
    }
