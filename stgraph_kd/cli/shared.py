"""What several commands check and print."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stgraph_kd import InputError
from stgraph_kd.pretrained import resolve_model


def show_results(results: dict[str, Any], folder: Path) -> None:
    from stgraph_kd.report.summary import summary

    page = folder / "report.html"
    report = page if page.exists() else f"none. To draw it: stgraph-kd report {folder}"
    print(f"\n{summary(results)}\n\nReport: {report}")


def require_paths(paths: Sequence[Path], model: Path | None = None) -> Sequence[Path]:
    is_model = model and (model.suffix == ".onnx" or (resolve_model(model) / "run.json").exists())
    if not paths and model and not is_model:
        raise InputError(
            f"Name a model before {model}: a run folder, an .onnx file, or sleep-edf, which comes "
            "with the package."
        )
    if not paths:
        raise InputError("Name the nights to read. See --help.")
    return paths


def stop_for_failures(failed: Mapping[Path, str], others: int, outcome: str) -> None:
    if failed:
        total = len(failed) + others
        heading = [f"{len(failed)} of {total} files {outcome}:"] if total > 1 else []
        raise InputError("\n  ".join([*heading, *failed.values()]))
