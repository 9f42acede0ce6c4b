"""The one place that knows earlier formats of a run folder.

`Run` passes each file that it reads through `upgrade`, so every other reader sees today's format.
The files themselves stay as they are.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stgraph_kd.runs.failures import find_failures
from stgraph_kd.runs.predictions import Predictions

if TYPE_CHECKING:
    from stgraph_kd.runs.folder import Run

Content = dict[str, Any]

_RELEASES = {1: "0.1", 2: "0.2"}
_DEFAULTS_OF_FORMAT_3 = {
    "trials": 20,
    "trial_share": 0.5,
    "trial_steps": (500, 800),
    "freezes_teacher_in_trials": False,
    "searches_rate_in_short_trials": True,
    "study_teachers": 4,
    "final_passes_factor": 4,
    "detects_artefacts": False,
}


def upgrade(run: Run, name: str, content: Content) -> Content:
    step = _STEPS.get(Path(name).name)
    return step(run, content) if step else content


def _record(run: Run, record: Content) -> Content:
    stored = record.get("format")
    if not isinstance(stored, int) or stored >= 4 or "work" not in record:
        return record
    # Format 3 went on with a folder of an earlier one, and noted that.
    begun = record.get("first_format", stored)
    work = {"consensus": False} | record["work"]
    upgraded: Content = record | {
        "work": work,
        "unknown_work": ["the transform's code", "the pretrained teacher"],
        "defaults": _DEFAULTS_OF_FORMAT_3,
    }
    if begun < 3:
        upgraded["needs_release"] = _RELEASES[begun]
        upgraded["defaults"] = {"trials": 10}
        # Their defaults were others. The nights' own hashes hold their channels too.
        upgraded["unknown_work"] += ["channels", "refit"]
    if "splits" not in record and run.finished:
        results = run.stored_json("results.json")
        upgraded["splits"] = results.get("folds") or [results["split"]]
    return upgraded


def _results(run: Run, results: Content) -> Content:
    stored = results["format"]
    # Format 1 counted no luck of training in its intervals, and looked for no failures.
    if stored == 1 and (run.path / "predictions.npz").exists():
        for name, row in Predictions.load(run).scores("scratch").items():
            results["methods"][name] |= {k: row[k] for k in ("intervals", "difference") if k in row}
        results["student"] |= results["methods"][results["method"]]
        results["failures"] = find_failures(results["student"])
    if stored < 3:
        results["calibrated"] = False
        if "refit" in results:
            results["refit"]["with_baseline"] = False
    return results


def _predictions(run: Run, arrays: Content) -> Content:
    if "by_scorer" in arrays:
        return arrays
    # Before format 4, all of a run's stages had one source.
    has_scorer = not run.stored_json("results.json").get("reference")
    return arrays | {
        "by_scorer": (arrays["stages"] >= 0) & has_scorer,
        "is_outside": np.zeros(len(arrays["methods"]), bool),
    }


def _seen(run: Run, seen: Content) -> Content:
    if "subject_patterns" not in seen:
        return _seen_in_format_1(run, seen["nights"])
    return seen if "stager_files" in seen else seen | {"stager_files": _stager_files(run)}


def _stager_files(run: Run) -> list[str]:
    """Before format 4, only the config names them."""
    from stgraph_kd.cache import file_digest
    from stgraph_kd.config.parsing import read_config
    from stgraph_kd.io.external.folders import stager_files

    folders = read_config(run.file("config.toml")).get("teacher_outputs", ())
    files = (file for folder in folders for file in stager_files(Path(folder)))
    # Those formats read no annotations as a stager's.
    return [file_digest(file) for file in files if file.suffix.lower() not in (".edf", ".xml")]


def _seen_in_format_1(run: Run, stored: list[dict[str, str]]) -> Content:
    """It kept names and hashes of bytes, but no signatures. Its split is in its results."""
    work = run.record["work"]
    results = run.stored_json("results.json")
    files = {}
    for key in work["nights"]:
        file, _, subject = key.removesuffix(", unlabelled").rpartition(" of ")
        files[subject] = file

    def entry(subject: str, part: str, names: list[Any], file: str, content: str) -> Content:
        return {
            "subject": subject,
            "part": part,
            "names": names,
            "file": files.get(subject, file),
            "content": content,
            "signature": {"samples": "", "channels": []},
        }

    nights = []
    for night in stored:
        subject = night["subject"]
        text = subject.removeprefix(f"{night['scope']}/")
        # Where a file stood for a person, its folder was the scope. ISRUC and BIDS have one too.
        is_named = not night["scope"] or re.fullmatch(r"[1-9]\d{0,2}|(sub|pid)-[^_]+", text)
        names = [(night["scope"], text)] if is_named else []
        validated = subject in results["split"]["validation"] and "refit" not in results
        part = "validation" if validated else "train"
        nights.append(entry(subject, part, names, f"{text}.edf", night["content"]))
    tested = set(results["split"]["test"]) - {night["subject"] for night in stored}
    pattern = work.get("subject_pattern")
    return {
        "nights": nights,
        "test_nights": [entry(each, "test", [("", each)], each, "") for each in sorted(tested)],
        "subject_patterns": [pattern] if pattern else [],
        "stager_files": [],
    }


_STEPS: dict[str, Callable[[Run, Content], Content]] = {
    "run.json": _record,
    "results.json": _results,
    "predictions.npz": _predictions,
    "seen.json": _seen,
}
