"""`statistics`: the sleep table for any hypnograms, whoever made them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stgraph_kd.errors import InputError, printable, warn
from stgraph_kd.files import as_csv
from stgraph_kd.io.alignment import align, clock_offset
from stgraph_kd.io.cohorts.manifest import HYPNOGRAM_HEADINGS, manifest_records, unread_columns
from stgraph_kd.io.external.folders import night_key
from stgraph_kd.io.external.predictions import is_staging_edf, read_prediction
from stgraph_kd.io.external.tables import is_staging_table
from stgraph_kd.io.hypnograms.events import Event
from stgraph_kd.io.hypnograms.formats import HYPNOGRAM_SUFFIXES, open_hypnogram
from stgraph_kd.io.hypnograms.hypnogram import Hypnogram, Stages, refuse_blank_lines
from stgraph_kd.io.hypnograms.labels import normalise_text
from stgraph_kd.io.montage import Montage
from stgraph_kd.io.night import OpenNight, open_night
from stgraph_kd.io.recordings.formats import (
    DataPaths,
    PathOrName,
    as_paths,
    files_under,
    is_recording,
)
from stgraph_kd.io.recordings.recording import UNKNOWN_DATE, Recording
from stgraph_kd.io.tables import read_records, read_rows, read_text
from stgraph_kd.metrics import sleep_statistics
from stgraph_kd.ownership import write_new
from stgraph_kd.progress import log
from stgraph_kd.report.cells import as_text
from stgraph_kd.sleep import FOUR_STAGES, UNSCORED, as_four_stages
from stgraph_kd.staging.folders import STATISTICS_TABLE
from stgraph_kd.staging.lights import LightsTime, lights_columns, time_in_bed

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_MANIFEST_HEADINGS = tuple(
    word + ending for word in HYPNOGRAM_HEADINGS for ending in ("", "1", "file", "path")
)
_BIDS_TABLES = ("participants.tsv", "_channels.tsv", "_electrodes.tsv", "_scans.tsv")
# For a hypnogram that has four stages already.
_FOUR_STAGE_CODING = "light=N2,deep=N3"
_SHOWN = (
    "night", "source", "time_in_bed", "total_sleep", "efficiency", "sleep_latency", "rem_latency",
    "waso_aasm", "awakenings",
)  # fmt: skip


@dataclass
class SleepTable:
    #: A row for each hypnogram: its name, whose stages it holds, and its figures.
    nights: list[dict[str, str | float | None]] = field(default_factory=list)
    #: Why each of the other files gave no row.
    failed: dict[Path, str] = field(default_factory=dict)

    def as_csv(self) -> str:
        headings = list(self.nights[0]) if self.nights else []
        return as_csv([headings, *([_rounded(n[key], 2) for key in headings] for n in self.nights)])

    def __str__(self) -> str:
        rows = ([_rounded(night[key], 1) for key in _SHOWN] for night in self.nights)
        return as_text([list(_SHOWN), *rows], left=2)


class _Night(NamedTuple):
    #: One file, or the forms in which `stage` wrote one night.
    files: list[Path]
    name: str
    coding: str | None
    lights_off: LightsTime
    lights_on: LightsTime
    recording: Path | None = None


def statistics(
    hypnograms: DataPaths,
    out: PathOrName | None = None,
    *,
    coding: str | None = None,
    lights_off: LightsTime = None,
    lights_on: LightsTime = None,
    four_stages: bool = False,
) -> SleepTable:
    """Compute the sleep statistics of hypnograms: a scorer's, a model's, or corrected ones.

    A file that cannot be read is listed in the result and does not stop the others.

    Args:
        hypnograms: Files, folders of them, or manifests. A manifest has a column `hypnogram`, and
            may have `lights_off`, `lights_on`, `recording` and `coding`.
        out: A CSV file to write.
        coding: What integer labels mean.
        lights_off: For all nights: a clock time, or seconds from the start. By default, from a
            manifest, from the hypnogram's own events, or from the table that `stage` wrote.
        lights_on: Likewise.
        four_stages: Give wake, light sleep, deep sleep and REM.
    """
    if out is not None and Path(out).suffix.lower() != ".csv":
        raise InputError(f"--out names the table to write, and ends in .csv. It is {out}.")
    given = _Night([], "", coding, lights_off, lights_on)
    nights = {
        # A manifest may list one hypnogram twice, such as for each half of the night.
        (*(file.resolve() for file in night.files), night.lights_off, night.lights_on): night
        for path in as_paths(hypnograms)
        for night in _nights_in(path, given)
    }
    table = SleepTable()
    for night in _with_distinct_names(list(nights.values())):
        try:
            table.nights.append(_row(night, four_stages))
        except InputError as error:
            table.failed[night.files[0]] = str(error)
    if out is not None and table.nights:
        write_new(Path(out), printable(table.as_csv()).encode())
    return table


def _nights_in(path: Path, given: _Night) -> Iterator[_Night]:
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder.")
    if path.is_file():
        yield from _listed_in(path, given) if _is_manifest(path) else [_night_of([path], given)]
        return
    own = (file for file in sorted(path.iterdir()) if file.stem.lower() == "manifest")
    if manifest := next(filter(_is_manifest, own), None):
        yield from _listed_in(manifest, given)
        return
    files = [file for file in files_under(path) if file.suffix.lower() in HYPNOGRAM_SUFFIXES]
    files = [file for file in files if not (is_recording(file) or _is_no_hypnogram(file))]
    if not files:
        raise InputError(f"{path} holds no hypnograms ({', '.join(HYPNOGRAM_SUFFIXES)}).")
    forms: dict[Path, list[Path]] = {}
    for file in files:
        of_stage = file.with_name(night_key(file))
        forms.setdefault(of_stage if _is_of_stage(file) else file, []).append(file)
    for each in forms.values():
        yield _night_of(sorted(each, key=lambda file: len(file.name)), given)


def _is_of_stage(path: Path) -> bool:
    try:
        return is_staging_edf(path) or is_staging_table(path)
    except InputError:  # Reading it will say why.
        return False


def _first_cells(path: Path) -> list[list[str]]:
    try:
        return [row.cells for row in read_rows(path)[:20]] if path.suffix in _TABLE_SUFFIXES else []
    except InputError:
        return []


def _is_manifest(path: Path) -> bool:
    rows = _first_cells(path)
    has_heading = any(normalise_text(cell) in _MANIFEST_HEADINGS for row in rows for cell in row)
    names = (cell.lower() for row in rows for cell in row)
    return has_heading and any(name.endswith(HYPNOGRAM_SUFFIXES) for name in names)


def _is_no_hypnogram(path: Path) -> bool:
    """Of a folder's files: a manifest, a sidecar, or a table of statistics such as this one."""
    if path.suffix.lower() == ".json":
        return read_text(path).lstrip().startswith("{")
    if path.name.endswith(_BIDS_TABLES):
        return True
    return _is_manifest(path) or any("total_sleep" in row for row in _first_cells(path))


def _listed_in(manifest: Path, given: _Night) -> list[_Night]:
    records = manifest_records(manifest, _MANIFEST_HEADINGS)
    nights = []
    for record in records:
        if not (files := list(filter(None, record.hypnograms().values()))):
            raise InputError(f"{record}: the hypnogram is missing. Fill it in.")
        own = given._replace(
            coding=given.coding or record.text("coding") or None,
            lights_off=record.text("lightsoff", "lightsout") or given.lights_off,
            lights_on=record.text("lightson") or given.lights_on,
            recording=record.path("recording"),
        )
        nights += [_night_of([file], own) for file in files]
    remarks, doubts = unread_columns(manifest, records)
    for remark in remarks + doubts:
        log.info(remark)
    return nights


def _night_of(files: list[Path], given: _Night) -> _Night:
    """With the lights that `stage` had for it, unless others are given."""
    name = printable(files[0].stem.removesuffix(".predicted"))
    staged: dict[str, str] = {}
    if (table := files[0].with_name(STATISTICS_TABLE)).exists():
        rows = (row for _, row in read_records(table, {"night"}))
        staged = next((row for row in rows if row["night"].removeprefix("'") == name), {})
    return given._replace(
        files=files,
        name=name,
        lights_off=staged.get("lightsoff") if given.lights_off is None else given.lights_off,
        lights_on=staged.get("lightson") if given.lights_on is None else given.lights_on,
    )


def _with_distinct_names(nights: list[_Night]) -> Iterator[_Night]:
    names = [night.name for night in nights]
    for night in nights:
        longer = printable("/".join(night.files[0].absolute().parts[-2:]))
        yield night if names.count(night.name) == 1 else night._replace(name=longer)


def _row(night: _Night, four_stages: bool) -> dict[str, str | float | None]:
    if four_stages and not night.coding and _has_four_stages(night.files[0]):
        night = night._replace(coding=_FOUR_STAGE_CODING)
    hypnogram = open_hypnogram(night.files[0], night.coding)
    opened = _open(night, hypnogram)
    stages, source = _stages_and_source(night, hypnogram, opened)
    recording = opened.recording
    warn(*recording.notes)
    in_bed = time_in_bed(recording, len(stages), night.lights_off, night.lights_on, opened.start)
    if four_stages:
        figures = sleep_statistics(as_four_stages(stages[in_bed]), FOUR_STAGES)
    else:
        figures = sleep_statistics(stages[in_bed])
    return {"night": night.name, "source": source} | figures | lights_columns(in_bed, opened.start)


def _has_four_stages(path: Path) -> bool:
    rows = read_rows(path) if path.suffix.lower() in _TABLE_SUFFIXES else []
    return any(normalise_text(cell) == "light" for row in rows for cell in row.cells)


def _open(night: _Night, hypnogram: Hypnogram) -> OpenNight:
    """Without a recording, the hypnogram's own times stand for one."""
    if night.recording:
        opened = open_night(night.recording, hypnogram, night.coding)
    elif hypnogram.blank_lines:
        raise refuse_blank_lines(hypnogram)
    else:
        began = hypnogram.began if hypnogram.time_of_day is None else hypnogram.time_of_day
        day = datetime.combine(next(iter(hypnogram.dates), UNKNOWN_DATE), datetime.min.time())
        clock = None if began is None else day + timedelta(seconds=began)
        recording = Recording(hypnogram.name, [], hypnogram.end, clock)
        start, stages = align(replace(hypnogram, time_of_day=None, timed=True), recording)
        opened = OpenNight(recording, Montage(hypnogram.name, ()), start, stages, None)
    # The hypnogram's events count from its own start, which is not always the recording's.
    offset = clock_offset(hypnogram, opened.recording) if night.recording else 0.0
    own = [Event(onset + offset, 0.0, text) for onset, text in hypnogram.events]
    events = [*own, *opened.recording.events()]
    opened.recording.events = lambda: events
    return opened


def _stages_and_source(
    night: _Night, hypnogram: Hypnogram, opened: OpenNight
) -> tuple[Stages, str]:
    if not hypnogram.by_model:
        return opened.stages, "scorer"
    stages = opened.stages
    corrections = opened.align_hypnogram(hypnogram.only_checked())
    if night.coding != _FOUR_STAGE_CODING and any(map(is_staging_table, night.files)):
        prediction = read_prediction(night.files, opened, night.coding)
        corrections = prediction.corrections
        stages = np.where(prediction.probabilities.any(1), stages, UNSCORED)
        stages = np.where(corrections == UNSCORED, stages, corrections)
    count = int((corrections != UNSCORED).sum())
    return stages, f"model, with a scorer in {count} of its epochs" if count else "model"


def _rounded(cell: str | float | None, digits: int) -> str | float | None:
    return round(cell, digits) if isinstance(cell, float) else cell
