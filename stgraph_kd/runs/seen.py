"""`seen.json`: a run's `History`, by which nobody is tested on weights that have seen them."""

import re
from pathlib import Path
from typing import Any

from stgraph_kd.io.cohorts.history import History
from stgraph_kd.io.cohorts.signature import Signature
from stgraph_kd.io.cohorts.source import Name, Part
from stgraph_kd.io.cohorts.subjects import NightIdentity
from stgraph_kd.runs.folder import Run

_FILE = "seen.json"


def save_history(run: Run, history: History, folder: str = "") -> None:
    content: dict[str, list[Any]] = {"nights": [], "test_nights": []}
    for night in sorted(history.identities, key=lambda each: (each.known_as, each.path)):
        part = history.parts[night.known_as]
        content["test_nights" if part == "test" else "nights"].append(
            {
                "subject": night.known_as,
                "part": part,
                "names": night.names,
                "file": night.path.name,
                "content": night.content,
                "signature": night.signature._asdict(),
            }
        )
    content["subject_patterns"] = list(history.patterns)
    content["stager_files"] = sorted(history.stager_files)
    run.write_json(folder + _FILE, content)


def load_history(run: Run, folder: str = "") -> History:
    content = run.read_json(folder + _FILE)
    if "subject_patterns" not in content:
        return _from_format_1(run, content["nights"])
    nights = content["nights"] + content["test_nights"]
    identities = [
        NightIdentity(
            names=tuple(Name(*name) for name in night["names"]),
            path=Path(night["file"]),
            content=night["content"],
            signature=Signature(
                night["signature"]["samples"], tuple(night["signature"]["channels"])
            ),
            known_as=night["subject"],
        )
        for night in nights
    ]
    parts = {night["subject"]: night["part"] for night in nights}
    files = content["stager_files"] if "stager_files" in content else _stager_files(run)
    return History(identities, parts, tuple(content["subject_patterns"]), frozenset(files))


def _stager_files(run: Run) -> list[str]:
    """Before format 4, only the config names them."""
    from stgraph_kd.cache import file_digest
    from stgraph_kd.config.parsing import read_config
    from stgraph_kd.io.outside.folders import stager_files

    folders = read_config(run.file("config.toml")).get("teacher_outputs", ())
    files = (file for folder in folders for file in stager_files(Path(folder)))
    # Those formats read no annotations as a stager's.
    return [file_digest(file) for file in files if file.suffix.lower() not in (".edf", ".xml")]


def _from_format_1(run: Run, nights: list[dict[str, str]]) -> History:
    """It kept names and hashes of bytes, but no signatures. Its split is in its results."""
    work = run.record["work"]
    results = run.results
    files = {}
    for key in work["nights"]:
        file, _, subject = key.removesuffix(", unlabelled").rpartition(" of ")
        files[subject] = file

    identities = []
    parts: dict[str, Part] = {}
    for night in nights:
        subject = night["subject"]
        text = subject.removeprefix(f"{night['scope']}/")
        # Where a file stood for a person, its folder was the scope. ISRUC and BIDS have one too.
        is_named = not night["scope"] or re.fullmatch(r"[1-9]\d{0,2}|(sub|pid)-[^_]+", text)
        identities.append(
            NightIdentity(
                names=(Name(night["scope"], text),) if is_named else (),
                path=Path(files.get(subject, f"{text}.edf")),
                content=night["content"],
                known_as=subject,
            )
        )
        validated = subject in results["split"]["validation"] and "refit" not in results
        parts[subject] = "validation" if validated else "train"
    for subject in set(results["split"]["test"]) - parts.keys():
        path = Path(files.get(subject, subject))
        identities.append(NightIdentity(names=(Name("", subject),), path=path, known_as=subject))
        parts[subject] = "test"
    pattern = work.get("subject_pattern")
    return History(identities, parts, (pattern,) if pattern else ())
