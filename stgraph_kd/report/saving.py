"""What every kind of run ends with: its predictions, its report and its results."""

import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from stgraph_kd.config import ReadingSettings
from stgraph_kd.errors import printable
from stgraph_kd.io.cohorts.source import ScoredNight
from stgraph_kd.metrics.calibration import reliability
from stgraph_kd.progress import log
from stgraph_kd.runs import FORMAT, Predictions, Results, Run

_PACKAGES = ("stgraph_kd", "torch", "torch-geometric", "mne", "numpy", "optuna", "onnxruntime")


def describe_data(nights: Sequence[ScoredNight], reading: ReadingSettings) -> Results:
    cohorts = {}
    for name in dict.fromkeys(night.source.cohort for night in nights):
        own = [night for night in nights if night.source.cohort == name]
        trimmed = [night.wake_minutes for night in own if night.wake_minutes is not None]
        cohorts[name] = {
            "layout": ", ".join(sorted({night.source.layout for night in own})),
            "nights": len(own),
            "subjects": len({night.source.subject for night in own}),
            "epochs": sum(len(night.stages) for night in own),
            "files_stand_for_subjects": any(not night.source.names for night in own),
            "trimmed_nights": len(trimmed),
            "wake_minutes_kept": trimmed[0] if trimmed else None,
        }
    return {"cohorts": cohorts, "last_epochs_dropped": reading.drop_last}


def without_folders(doubts: Iterable[str], recordings: Iterable[Path]) -> list[str]:
    """Folders are often named after patients, and results are passed around."""
    folders = {printable(str(path)).removesuffix(printable(path.name)) for path in recordings}
    longest_first = sorted(filter(None, folders), key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, longest_first)))
    return [pattern.sub("", printable(doubt)) for doubt in doubts]


def finish_run(
    run: Run, command: str, predictions: Predictions, results: Results, *, report: bool
) -> Results:
    versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    blind = int(((predictions.stages >= 0) & ~predictions.counted).sum())
    calibration = reliability(predictions.probabilities, predictions.stages)
    results = results | {"epochs_not_staged": blind, "calibration_error": calibration.error}
    if results.get("reference"):
        results = _as_agreement(results)
    results = {"format": FORMAT, "command": command, **results, "versions": versions}
    for failure in results["failures"]:
        log.warning(f"warning: {failure}", extra={"is_in_summary": True})
    predictions.save(run)
    if report:
        from stgraph_kd.report.page import write_report

        write_report(run, results)
    else:  # A page from before the study was extended would show other results.
        (run.path / "report.html").unlink(missing_ok=True)
    # This file marks the run as finished, so it comes last.
    run.write_json("results.json", results)
    return run.results


def _as_agreement(value: Any) -> Any:
    """Against another model, nothing is an accuracy."""
    if not isinstance(value, dict):
        return value
    return {"agreement" if k == "accuracy" else k: _as_agreement(v) for k, v in value.items()}
