"""The last step of every kind of run, which writes its predictions, report and results."""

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
    """Return the entry `data` of the results, with each cohort's size, layout and trimming."""
    cohorts = {}
    for name in dict.fromkeys(night.source.cohort for night in nights):
        cohort = [night for night in nights if night.source.cohort == name]
        trimmed = [night.wake_minutes for night in cohort if night.wake_minutes is not None]
        cohorts[name] = {
            "layout": ", ".join(sorted({night.source.layout for night in cohort})),
            "nights": len(cohort),
            "subjects": len({night.source.subject for night in cohort}),
            "epochs": sum(len(night.stages) for night in cohort),
            "files_stand_for_subjects": any(not night.source.names for night in cohort),
            "trimmed_nights": len(trimmed),
            "wake_minutes_kept": trimmed[0] if trimmed else None,
        }
    return {"cohorts": cohorts, "last_epochs_dropped": reading.drop_last}


def without_folders(doubts: Iterable[str], recordings: Iterable[Path]) -> list[str]:
    """Remove the recordings' folders from warnings, since they are often named after patients."""
    folders = {printable(str(path)).removesuffix(printable(path.name)) for path in recordings}
    longest_first = sorted(filter(None, folders), key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, longest_first)))
    return [pattern.sub("", printable(doubt)) for doubt in doubts]


def finish_run(
    run: Run, command: str, predictions: Predictions, results: Results, *, report: bool
) -> Results:
    """Write the predictions, the report if `report` is set, and `results.json`, and return that."""
    versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    unstaged = int(((predictions.stages >= 0) & ~predictions.counted).sum())
    calibration = reliability(predictions.probabilities, predictions.stages)
    results = results | {"epochs_not_staged": unstaged, "calibration_error": calibration.error}
    if results.get("reference"):
        results = _rename_accuracy_to_agreement(results)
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


def _rename_accuracy_to_agreement(value: Any) -> Any:
    """Rename every key "accuracy" in nested dicts, for a run whose labels are another model's."""
    if not isinstance(value, dict):
        return value
    return {
        ("agreement" if key == "accuracy" else key): _rename_accuracy_to_agreement(item)
        for key, item in value.items()
    }
