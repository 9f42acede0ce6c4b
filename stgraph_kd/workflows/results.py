"""What the results of every kind of run have in common."""

import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from stgraph_kd.config import Reading
from stgraph_kd.io.cohorts.source import Source
from stgraph_kd.runs import FORMAT, Predictions, Run

_PACKAGES = ("stgraph_kd", "torch", "torch-geometric", "mne", "numpy", "optuna", "onnxruntime")


def describe_data(
    nights: Sequence[tuple[Source, float | None, int]], reading: Reading
) -> dict[str, Any]:
    """From each night's source, the minutes of wake kept around its sleep, and its epochs."""
    cohorts = {}
    for name in dict.fromkeys(source.cohort for source, _, _ in nights):
        sources, minutes, epochs = zip(
            *(night for night in nights if night[0].cohort == name), strict=True
        )
        cohorts[name] = {
            "layout": ", ".join(sorted({source.layout for source in sources})),
            "nights": len(sources),
            "subjects": len({source.subject for source in sources}),
            "epochs": sum(epochs),
            "files_stand_for_subjects": any(source.file_is_subject for source in sources),
            "trimmed_nights": sum(each is not None for each in minutes),
            "wake_minutes_kept": next((each for each in minutes if each is not None), None),
        }
    return {"cohorts": cohorts, "last_epochs_dropped": reading.drop_last}


def finish(
    run: Run, command: str, predictions: Predictions, results: dict[str, Any]
) -> dict[str, Any]:
    from stgraph_kd.report.page import write_report

    versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    results = {"format": FORMAT, "command": command, **results, "versions": versions}
    predictions.save(run)
    write_report(run, results)
    # This file marks the run as finished, so it comes last.
    run.write_json("results.json", results)
    return run.results
