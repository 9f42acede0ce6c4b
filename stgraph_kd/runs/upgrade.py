"""Converts the files of earlier run formats to the current format as they are read.

`Run` passes each file that it reads through `upgrade`, so no other module needs to know earlier
formats. The files on disk are not changed.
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
    "teacher_share": 1.0,
    "study_batch_factor": 1,
    "final_passes_factor": 4,
    "detects_artefacts": False,
}


def upgrade(run: Run, name: str, content: Content) -> Content:
    """Return the content of the run's file `name` in the current format."""
    step = _STEPS.get(Path(name).name)
    return step(run, content) if step else content


def _upgrade_record(run: Run, record: Content) -> Content:
    """Add the keys that an earlier `run.json` lacks, such as its release's defaults.

    `work` holds the settings and nights of the run, and `unknown_work` those that it did not store.
    """
    stored_format = record.get("format")
    if not isinstance(stored_format, int) or stored_format >= 4 or "work" not in record:
        return record
    # Format 3 could resume a folder of an earlier format, and then stored that as `first_format`.
    first_format = record.get("first_format", stored_format)
    work = {"consensus": False} | record["work"]
    upgraded: Content = record | {
        "work": work,
        "unknown_work": ["the transform's code", "the pretrained teacher"],
        "defaults": _DEFAULTS_OF_FORMAT_3,
    }
    if first_format < 3:
        upgraded["needs_release"] = _RELEASES[first_format]
        upgraded["defaults"] = {"trials": 10}
        # These two options had other defaults then. The nights' hashes cover the channels anyway.
        upgraded["unknown_work"] += ["channels", "refit"]
    if "splits" not in record and run.finished:
        results = run.stored_json("results.json")
        upgraded["splits"] = results.get("folds") or [results["split"]]
    return upgraded


def _upgrade_results(run: Run, results: Content) -> Content:
    """Bring an earlier `results.json` up to date, recomputing the intervals of format 1."""
    stored_format = results["format"]
    # Format 1 left the variance between seeds out of its intervals, and listed no failures.
    if stored_format == 1 and (run.path / "predictions.npz").exists():
        for name, row in Predictions.load(run).scores("scratch").items():
            results["methods"][name] |= {k: row[k] for k in ("intervals", "difference") if k in row}
        results["student"] |= results["methods"][results["method"]]
        results["failures"] = find_failures(results["student"])
    if stored_format < 3:
        results["calibrated"] = False
        if "refit" in results:
            results["refit"]["with_baseline"] = False
    return results


def _upgrade_predictions(run: Run, arrays: Content) -> Content:
    """Add the arrays that a `predictions.npz` before format 4 lacks.

    `by_scorer` flags epochs with a human's label, and `is_outside` methods that are external
    stagers.
    """
    if "by_scorer" in arrays:
        return arrays
    # Before format 4, either all of a run's labels were a scorer's or none were.
    has_scorer = not run.stored_json("results.json").get("reference")
    return arrays | {
        "by_scorer": (arrays["stages"] >= 0) & has_scorer,
        "is_outside": np.zeros(len(arrays["methods"]), bool),
    }


def _upgrade_seen(run: Run, seen: Content) -> Content:
    """Bring an earlier `seen.json`, the list of the subjects a run has seen, up to date."""
    if "subject_patterns" not in seen:
        return _convert_seen_from_format_1(run, seen["nights"])
    return seen if "stager_files" in seen else seen | {"stager_files": _stager_file_digests(run)}


def _stager_file_digests(run: Run) -> list[str]:
    """Return the hashes of the external stagers' files that the run's `config.toml` names."""
    from stgraph_kd.cache import file_digest
    from stgraph_kd.config.parsing import read_config
    from stgraph_kd.io.external.folders import stager_files

    folders = read_config(run.file("config.toml")).get("teacher_outputs", ())
    files = (file for folder in folders for file in stager_files(Path(folder)))
    # Before format 4, annotation files were never read as a stager's output.
    return [file_digest(file) for file in files if file.suffix.lower() not in (".edf", ".xml")]


def _convert_seen_from_format_1(run: Run, stored: list[dict[str, str]]) -> Content:
    """Build the current `seen.json`, the nights that a run has seen, from format 1's list.

    That had no split and no signatures (signal fingerprints). A scope is a name's data set.
    """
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
        # Where each file counted as a subject, the scope was its folder, and the name is no real
        # subject name. ISRUC and BIDS have a scope too, so their names are recognised by form.
        is_named = not night["scope"] or re.fullmatch(r"[1-9]\d{0,2}|(sub|pid)-[^_]+", text)
        names = [(night["scope"], text)] if is_named else []
        validated = subject in results["split"]["validation"] and "refit" not in results
        part = "validation" if validated else "train"
        nights.append(entry(subject, part, names, f"{text}.edf", night["content"]))
    tested = set(results["split"]["test"]) - {night["subject"] for night in stored}
    pattern = work.get("subject_pattern")
    return {
        "nights": nights,
        "test_nights": [entry(name, "test", [("", name)], name, "") for name in sorted(tested)],
        "subject_patterns": [pattern] if pattern else [],
        "stager_files": [],
    }


_STEPS: dict[str, Callable[[Run, Content], Content]] = {
    "run.json": _upgrade_record,
    "results.json": _upgrade_results,
    "predictions.npz": _upgrade_predictions,
    "seen.json": _upgrade_seen,
}
