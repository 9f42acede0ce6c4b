"""`Run`, which reads and writes the files of a run folder.

A folder belongs to one piece of *work*: a dict of the options and data that decide its results. The
work is stored in `run.json`, and a command may resume a folder only for the same work.
"""

import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stgraph_kd.errors import InputError, as_input_error, listing, printable
from stgraph_kd.files import PARTIAL_SUFFIX, atomic_write, write_file
from stgraph_kd.ownership import rewriting
from stgraph_kd.pretrained import PACKAGED_STUDENTS, resolve_model
from stgraph_kd.runs.results import Results
from stgraph_kd.runs.upgrade import upgrade

if TYPE_CHECKING:
    from stgraph_kd.io.cohorts.source import NightSource

FORMAT = 4
#: The subfolder for the tested networks of a refitted run, and for their `seen.json`.
BEFORE_REFIT = "before_refit/"
_RECORD = "run.json"
_LOCK = ".lock"
REPORT_FILES = ("report.html", "tables/*.csv", "tables/*.tex", "figures/*")
# What a command writes again when it resumes or extends a run.
_REWRITTEN = (
    "config.toml", "results.json", "curves.json", "seen.json", "graphs.npz", "predictions.npz",
    "student.onnx", "student.safetensors", "teacher.safetensors", "scratch.safetensors",
    "quality.npz", "teacher-*.safetensors", "before_refit/*", "front/*/*", *REPORT_FILES,
)  # fmt: skip


def pareto_front_folder(trial: int) -> str:
    """Return the subfolder for the student of a trial on a study's Pareto front."""
    return f"front/trial-{trial:02d}/"


def describe_nights(nights: Iterable[tuple[NightSource, str, object, Any]]) -> dict[str, str]:
    """Return a hash by name of each night, given as (source, name suffix, facts, stages)."""
    import xxhash

    hashes: dict[str, list[str]] = {}
    for source, suffix, facts, stages in nights:
        name = printable(f"{source.recording.name} of {source.subject}{suffix}")
        content = repr(facts).encode() + stages.tobytes()
        # One person's nights may have the same name, in folders of their own.
        hashes.setdefault(name, []).append(xxhash.xxh3_64_hexdigest(content))
    return {name: " ".join(sorted(digests)) for name, digests in hashes.items()}


def _describe_differences(work: Mapping[str, Any], stored_work: Mapping[str, Any]) -> list[str]:
    """Return a phrase for each setting or night that differs from what the run was started with.

    Both arguments map settings to values, and "nights" to a hash for each night.
    """
    differences = []
    for key, value in work.items():
        before = stored_work.get(key)
        if before == value:
            continue
        if key != "nights":
            differences.append(f"{key} was {json.dumps(before)} and is now {json.dumps(value)}")
            continue
        before = before or {}
        in_both = value.keys() & before.keys()
        changes = {
            "new": value.keys() - before.keys(),
            "missing": before.keys() - value.keys(),
            "changed": {name for name in in_both if value[name] != before[name]},
        }
        differences += [
            f"the data has {change} nights: {listing(sorted(names), 4)}"
            for change, names in changes.items()
            if names
        ]
    return differences


@dataclass(frozen=True)
class Run:
    """The output folder of a command. It may not exist yet, or be unfinished."""

    path: Path

    def read_json(self, name: str) -> dict[str, Any]:
        """Return a JSON file's content, upgraded to the current format."""
        return upgrade(self, name, self.stored_json(name))

    def stored_json(self, name: str) -> dict[str, Any]:
        """Return a JSON file's content as it is on disk, without upgrading it."""
        with as_input_error(self.path / name, "JSON"):
            return dict(json.loads((self.path / name).read_text("utf-8")))

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        write_file(self.path / name, json.dumps(content, indent=1, ensure_ascii=False) + "\n")

    def read_arrays(self, name: str) -> dict[str, Any]:
        with as_input_error(self.path / name, "arrays"), np.load(self.path / name) as arrays:
            content = dict(arrays)
        return upgrade(self, name, content)

    def write_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        with atomic_write(self.path / name) as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)

    @property
    def record(self) -> dict[str, Any]:
        """The content of `run.json`: the format, the run's id, and the work it was started for."""
        record = self.read_json(_RECORD)
        if not isinstance(record.get("format"), int) or "work" not in record:
            raise InputError(
                f"{self.path} holds another program's {_RECORD}. Choose another folder."
            )
        if record["format"] > FORMAT:
            raise InputError(
                f"{self.path} has format {record['format']}, and this version of stgraph_kd reads "
                f"up to {FORMAT}. Upgrade stgraph_kd."
            )
        return record

    @property
    def finished(self) -> bool:
        return (self.path / "results.json").exists()

    @property
    def results(self) -> Results:
        return self.read_json("results.json")

    def file(self, name: str) -> Path:
        """Return the path of one of the run's files, or raise an `InputError` if it is missing."""
        if not (self.path / name).exists():
            raise InputError(
                f"{self.path} has no {name}. Give a finished run of train or tune that made one."
            )
        return self.path / name

    def check_work(self, work: Mapping[str, Any]) -> None:
        """Raise an `InputError` unless the folder is new, empty, or a run of this same work."""
        if printable(str(self.path)) != str(self.path):
            raise InputError("--out is not UTF-8, which weights and studies need. Choose another.")
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Give --out a new or empty folder.")
        file_names = [
            p.name for p in self.path.glob("*") if p.name != _LOCK and p.suffix != PARTIAL_SUFFIX
        ]
        if file_names and _RECORD not in file_names:
            raise InputError(
                f"{self.path} already holds {listing(file_names, 3)}. Give --out a new or empty "
                "folder."
            )
        if not file_names:
            return
        record = self.record
        unknown = record.get("unknown_work", ())
        known = {key: value for key, value in work.items() if key not in unknown}
        differences = _describe_differences(json.loads(json.dumps(known)), record["work"])
        if differences or not self.finished:
            self.check_can_resume()
        if differences:
            raise InputError(
                f"{self.path} holds other work: {'; '.join(differences[:5])}. "
                "Repeat its command to resume it, or give --out a new folder."
            )

    @property
    def can_resume(self) -> bool:
        """False if the run was begun by an earlier release that trained differently."""
        return "needs_release" not in self._record_or_empty

    def check_can_resume(self) -> None:
        if self.can_resume:
            return
        release = self.record["needs_release"]
        start = f"{self.path} was begun by stgraph_kd {release}, and this version trains otherwise."
        if self.finished:
            raise InputError(
                f"{start} It still stages, evaluates and exports. To go on from its weights, give "
                f"a new --out, and --init {self.path} or --teacher {self.path}."
            )
        raise InputError(
            f"{start} Its trials stay in study.db, and its weights in work/. To go on from them, "
            f"finish it with stgraph_kd {release}, and then give it to this version as --init. Or "
            "start again with a new --out."
        )

    def lock(self) -> Any:
        """Return the lock for changing the folder's shared files. A killed process releases it."""
        from filelock import FileLock

        return FileLock(self.path / _LOCK)

    def claim(
        self,
        work: Mapping[str, Any],
        splits: Sequence[Mapping[str, Any]] = (),
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        """Store the work, splits and defaults in `run.json`, or check that it holds this work."""
        self.check_work(work)
        self.check_can_resume()
        self.path.mkdir(parents=True, exist_ok=True)
        with self.lock():
            self.check_work(work)
            record = self._record_or_empty or {"id": uuid.uuid4().hex, "work": work}
            splits = json.loads(json.dumps(splits))
            if record.get("splits", splits) != splits:
                raise InputError(f"Another command has just begun other work in {self.path}.")
            if record.get("format") != FORMAT:
                fields = {"format": FORMAT, "splits": splits, "defaults": defaults or {}}
                self.write_json(_RECORD, record | fields)

    def holds_work(self, work: Mapping[str, Any]) -> bool:
        return self.stored_work == json.loads(json.dumps(work))

    def replace_work(self, work: Mapping[str, Any]) -> None:
        """Write a new `run.json` for this work, replacing any earlier one."""
        self.write_json(_RECORD, {"id": uuid.uuid4().hex, "work": work, "format": FORMAT})

    @property
    def splits(self) -> list[dict[str, list[str]]] | None:
        """The splits of subjects that the run was started with, or None if none are stored."""
        return self._record_or_empty.get("splits")

    @property
    def stored_work(self) -> dict[str, Any]:
        """The settings and the hashes of the inputs that the run was started with."""
        return dict(self._record_or_empty.get("work", {}))

    @property
    def stored_defaults(self) -> dict[str, Any]:
        return dict(self._record_or_empty.get("defaults", {}))

    @property
    def _record_or_empty(self) -> dict[str, Any]:
        """The content of `run.json`, or {} if the run has not begun."""
        return self.record if (self.path / _RECORD).exists() else {}

    def rewriting(self, files: Iterable[str] = _REWRITTEN) -> AbstractContextManager[None]:
        """Return a context for overwriting `files`, which first backs up any that were edited."""
        return rewriting(self.path, files)


def open_run(path: str | PathLike[str]) -> Run:
    """Open a finished run, or a packaged student by its name."""
    run = Run(resolve_model(path))
    if not (run.path / _RECORD).is_file():
        raise InputError(
            f"{path} is no run folder: it has no {_RECORD}. Give what --out named, or a student "
            f"that comes with the package: {' or '.join(PACKAGED_STUDENTS)}."
        )
    if run.record and not run.finished:
        run.check_can_resume()
        raise InputError(f"{path} is not finished. Repeat its command to resume it.")
    return run
