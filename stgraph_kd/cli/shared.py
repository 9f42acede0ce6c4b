"""Checks and output that several commands share."""

import atexit
import gc
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import stgraph_kd
from stgraph_kd import InputError
from stgraph_kd.pretrained import resolve_model


def show_results(results: dict[str, Any], folder: Path) -> None:
    """Print the summary of a run's results, and where its report is."""
    from stgraph_kd.report.summary import summary

    page = folder / "report.html"
    report = page if page.exists() else f"none. To draw it: stgraph-kd report {folder}"
    print(f"\n{summary(results)}\n\nReport: {report}")


def require_paths(paths: Sequence[Path], model: Path | None = None) -> Sequence[Path]:
    """Return the paths of the nights, or raise if the command was given none."""
    if paths:
        return paths
    # A user who forgets the model has given the nights in its place.
    if model and model.suffix != ".onnx" and not (resolve_model(model) / "run.json").exists():
        raise InputError(
            f"Name a model before {model}: a run folder, an .onnx file, or sleep-edf, which comes "
            "with the package."
        )
    raise InputError("Name the nights to read. See --help.")


def stop_for_failures(failed: Mapping[Path, str], succeeded: int, outcome: str) -> None:
    """Raise one error that lists why each file failed, if any did."""
    if failed:
        total = len(failed) + succeeded
        heading = [f"{len(failed)} of {total} files {outcome}:"] if total > 1 else []
        raise InputError("\n  ".join([*heading, *failed.values()]))


def import_workflow(function: str) -> Any:
    """Return a function of `stgraph_kd`, imported with the garbage collector paused.

    Importing torch creates very many lasting objects, and searching them for garbage takes seconds.
    """
    gc.disable()
    try:
        return getattr(stgraph_kd, function)
    finally:
        gc.freeze()
        # Triton, which comes with torch, would otherwise list its objects as leaked.
        atexit.register(gc.unfreeze)
        gc.enable()
