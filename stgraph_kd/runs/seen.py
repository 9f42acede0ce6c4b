"""`seen.json`: a run's `SubjectHistory`, which keeps its training subjects out of later tests."""

from pathlib import Path
from typing import Any

from stgraph_kd.io.cohorts.history import SubjectHistory
from stgraph_kd.io.cohorts.signature import Signature
from stgraph_kd.io.cohorts.source import SubjectName
from stgraph_kd.io.cohorts.subjects import NightIdentity
from stgraph_kd.runs.folder import Run

_FILE = "seen.json"


def save_history(run: Run, history: SubjectHistory, folder: str = "") -> None:
    content: dict[str, list[Any]] = {"nights": [], "test_nights": []}
    for night in sorted(history.identities, key=lambda night: (night.known_as, night.path)):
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


def load_history(run: Run, folder: str = "") -> SubjectHistory:
    content = run.read_json(folder + _FILE)
    nights = content["nights"] + content["test_nights"]
    identities = [
        NightIdentity(
            names=tuple(SubjectName(*name) for name in night["names"]),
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
    files = frozenset(content["stager_files"])
    return SubjectHistory(identities, parts, tuple(content["subject_patterns"]), files)
