"""Many files staged into one folder."""

import csv
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stgraph_kd.errors import InputError
from stgraph_kd.files import as_csv, inert, write_file
from stgraph_kd.io.cohorts.discovery import Data, as_paths
from stgraph_kd.io.hypnograms.formats import is_staging_output
from stgraph_kd.io.recordings.formats import PathOrName, files_under, is_recording, outside_runs
from stgraph_kd.progress import bar
from stgraph_kd.staging.lights import Moment
from stgraph_kd.staging.stager import Stager

STATISTICS = "sleep_statistics"


@dataclass
class Staged:
    #: The CSV written for each recording.
    written: dict[Path, Path] = field(default_factory=dict)
    #: Why each of the others could not be staged.
    failed: dict[Path, str] = field(default_factory=dict)
    statistics: dict[Path, dict[str, float | None]] = field(default_factory=dict)


def _recordings(files: Data) -> list[Path]:
    found: dict[Path, Path] = {}
    for path in as_paths(files):
        inside = (
            list(filter(is_recording, outside_runs(files_under(path)))) if path.is_dir() else [path]
        )
        if not inside:
            raise InputError(f"{path} holds no recordings.")
        found |= {each.resolve(): each for each in inside}
    return list(found.values())


def _earlier_rows(table: Path) -> dict[str, dict[str, object]]:
    if not table.exists():
        return {}
    reader = csv.DictReader(table.read_text("utf-8-sig", "replace").splitlines())
    if not {"night", "source"} <= set(reader.fieldnames or ()):
        raise InputError(
            f"{table} is not a table that stage wrote. Move it, or choose another --out."
        )
    return {row["source"]: {key: _as_read(value) for key, value in row.items()} for row in reader}


def _as_read(cell: str) -> str:
    return cell[1:] if cell and inert(cell[1:]) == cell else cell


def _name(path: Path, taken: set[str], out: Path) -> str:
    """The stem, or a longer name if another recording or another program's file has that."""
    digest = hashlib.sha256(bytes(path)).hexdigest()[:8]
    for name in (path.stem, f"{path.parent.name}_{path.stem}"):
        target = out / f"{name}.csv"
        if name.casefold() not in taken and (not target.exists() or is_staging_output(target)):
            return name
    return f"{path.stem}_{digest}"


def stage(
    model: PathOrName,
    files: Data,
    out: PathOrName,
    *,
    channels: Sequence[str] = (),
    edf: bool = False,
    picture: bool = False,
    lights_off: Moment = None,
    lights_on: Moment = None,
) -> Staged:
    """Stage files and folders into `out`: a CSV a night, and one table of sleep statistics.

    A file that cannot be staged is listed in the result and does not stop the others.
    """
    stager = Stager(model, channels=channels)
    out = Path(out)
    staged = Staged()
    if out.is_file():
        raise InputError(f"{out} is a file. Give --out a folder.")
    table = out / f"{STATISTICS}.csv"
    # The table remembers which recording has which name, from one call to the next.
    rows = _earlier_rows(table)
    taken = {STATISTICS, *(str(row["night"]).casefold() for row in rows.values())}
    recordings = _recordings(files)
    try:
        with bar(len(recordings), "staging", "night", shown=len(recordings) > 1) as progress:
            for path in recordings:
                progress.update()
                try:
                    night = stager.stage(path, lights_off=lights_off, lights_on=lights_on)
                except InputError as error:
                    staged.failed[path] = str(error)
                    continue
                source = str(path.resolve())
                name = (
                    str(rows[source]["night"])
                    if source in rows
                    else _name(Path(source), taken, out)
                )
                taken.add(name.casefold())
                staged.written[path] = out / f"{name}.csv"
                staged.statistics[path] = night.statistics
                figures = {
                    key: value and round(value, 2) for key, value in night.statistics.items()
                }
                rows[source] = {
                    "night": name,
                    **figures,
                    "doubts": " ".join(night.doubts),
                    "source": source,
                }
                night.to_csv(staged.written[path])
                if edf:
                    night.to_edf(out / f"{name}.predicted.edf")
                if picture:
                    night.to_picture(out / f"{name}.predicted.png")
    finally:
        if staged.written:
            headings = list(dict.fromkeys(key for row in rows.values() for key in row))
            write_file(
                table,
                as_csv([headings, *([row.get(key) for key in headings] for row in rows.values())]),
                durable=False,
            )
    return staged
