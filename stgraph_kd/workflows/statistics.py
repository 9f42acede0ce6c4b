"""The command `statistics`, which computes sleep statistics from anyone's hypnograms."""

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
# The coding with which a hypnogram of four stages is read.
_FOUR_STAGE_CODING = "light=N2,deep=N3"
_PRINTED_COLUMNS = (
    "night", "source", "time_in_bed", "total_sleep", "efficiency", "sleep_latency", "rem_latency",
    "waso_aasm", "awakenings",
)  # fmt: skip


@dataclass
class SleepTable:
    """What `stgraph_kd.statistics` has computed. Printing it gives the main columns."""

    #: A row for each hypnogram: its name, whose stages it holds, and its sleep statistics.
    nights: list[dict[str, str | float | None]] = field(default_factory=list)
    #: Why each of the other files gave no row.
    failed: dict[Path, str] = field(default_factory=dict)

    def as_csv(self) -> str:
        """Return the whole table as CSV text, rounded to two decimals."""
        headings = list(self.nights[0]) if self.nights else []
        rows = ([_rounded(night[key], 2) for key in headings] for night in self.nights)
        return as_csv([headings, *rows])

    def __str__(self) -> str:
        rows = ([_rounded(night[key], 1) for key in _PRINTED_COLUMNS] for night in self.nights)
        return as_text([list(_PRINTED_COLUMNS), *rows], left=2)


class _NightRequest(NamedTuple):
    """A hypnogram to compute statistics for, with the options that apply to it."""

    #: One hypnogram, or the several files that `stage` wrote for one night.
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

    A night's lights times come from the first of these that has them: a manifest, the arguments,
    the table of statistics that `stage` wrote beside the hypnogram, and events such as "Lights
    off". Otherwise the whole hypnogram counts as time in bed.

    Args:
        hypnograms: Files, folders of them, or manifests. A manifest has a column `hypnogram`, and
            may have `lights_off`, `lights_on`, `coding` and `recording`. The recording is needed if
            the lights are clock times and the hypnogram has no clock.
        out: A CSV file to write the table to.
        coding: What integer labels mean: `"aasm"`, `"isruc"`, `"nsrr"`, `"ucddb"`, or pairs such as
            `"0=W,1=N1"`.
        lights_off: When the lights went off, as a clock time or in seconds from the start.
        lights_on: When the lights came on, in the same form.
        four_stages: Whether to report wake, light sleep, deep sleep and REM in place of five
            stages.

    Returns:
        An object whose `nights` has a row for each hypnogram, with the keys of
        `stgraph_kd.metrics.sleep_statistics` and `night`, `source`, `lights_off` and `lights_on`.
        Its `failed` has the reason for each file that gave no row.
    """
    if out is not None and Path(out).suffix.lower() != ".csv":
        raise InputError(f"--out names the table to write, and ends in .csv. It is {out}.")
    template = _NightRequest([], "", coding, lights_off, lights_on)
    nights = {
        # A manifest may list one hypnogram twice, such as for each half of the night.
        (*(file.resolve() for file in night.files), night.lights_off, night.lights_on): night
        for path in as_paths(hypnograms)
        for night in _find_nights(path, template)
    }
    table = SleepTable()
    for night in _with_distinct_names(list(nights.values())):
        try:
            table.nights.append(_statistics_row(night, four_stages))
        except InputError as error:
            table.failed[night.files[0]] = str(error)
    if out is not None and table.nights:
        write_new(Path(out), printable(table.as_csv()).encode())
    return table


def _find_nights(path: Path, template: _NightRequest) -> list[_NightRequest]:
    """Return the nights of a hypnogram, a manifest or a folder, with the options of `template`."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder.")
    if path.is_file():
        if _is_manifest(path):
            return _nights_in_manifest(path, template)
        return [_request_for_files([path], template)]
    for file in sorted(path.iterdir()):
        if file.stem.lower() == "manifest" and _is_manifest(file):
            return _nights_in_manifest(file, template)
    files = [file for file in files_under(path) if file.suffix.lower() in HYPNOGRAM_SUFFIXES]
    files = [file for file in files if not (is_recording(file) or _is_other_table(file))]
    if not files:
        raise InputError(f"{path} holds no hypnograms ({', '.join(HYPNOGRAM_SUFFIXES)}).")
    files_by_night: dict[Path, list[Path]] = {}
    for file in files:
        night = file.with_name(night_key(file)) if _is_written_by_stage(file) else file
        files_by_night.setdefault(night, []).append(file)
    return [
        _request_for_files(sorted(group, key=lambda file: len(file.name)), template)
        for group in files_by_night.values()
    ]


def _is_written_by_stage(path: Path) -> bool:
    """Return whether a file is a table or an EDF+ file that the `stage` command wrote."""
    try:
        return is_staging_edf(path) or is_staging_table(path)
    except InputError:  # The error is reported when the file is read as a hypnogram.
        return False


def _first_rows(path: Path) -> list[list[str]]:
    """Return the cells of a table's first 20 rows, or [] if the file is no readable table."""
    if path.suffix.lower() not in _TABLE_SUFFIXES:
        return []
    try:
        return [row.cells for row in read_rows(path)[:20]]
    except InputError:
        return []


def _is_manifest(path: Path) -> bool:
    """Return whether a table has a heading for hypnograms and names at least one such file."""
    rows = _first_rows(path)
    has_heading = any(normalise_text(cell) in _MANIFEST_HEADINGS for row in rows for cell in row)
    names = (cell.lower() for row in rows for cell in row)
    return has_heading and any(name.endswith(HYPNOGRAM_SUFFIXES) for name in names)


def _is_other_table(path: Path) -> bool:
    """Return whether a file is a manifest, a sidecar or a table of statistics, not a hypnogram."""
    if path.suffix.lower() == ".json":
        return read_text(path).lstrip().startswith("{")
    if path.name.endswith(_BIDS_TABLES):
        return True
    return _is_manifest(path) or any("total_sleep" in row for row in _first_rows(path))


def _nights_in_manifest(manifest: Path, template: _NightRequest) -> list[_NightRequest]:
    """Return a night for each hypnogram in a manifest. Its lights times override `template`'s."""
    records = manifest_records(manifest, _MANIFEST_HEADINGS)
    nights = []
    for record in records:
        files = [file for file in record.hypnograms().values() if file]
        if not files:
            raise InputError(f"{record}: the hypnogram is missing. Fill it in.")
        request = template._replace(
            coding=template.coding or record.text("coding") or None,
            lights_off=record.text("lightsoff", "lightsout") or template.lights_off,
            lights_on=record.text("lightson") or template.lights_on,
            recording=record.path("recording"),
        )
        nights += [_request_for_files([file], request) for file in files]
    remarks, doubts = unread_columns(manifest, records)
    for remark in remarks + doubts:
        log.info(remark)
    return nights


def _request_for_files(files: list[Path], template: _NightRequest) -> _NightRequest:
    """Return a copy of `template` that names these hypnogram files, which are of one night.

    Lights-off and lights-on times that it lacks come from a `sleep_statistics.csv` beside them.
    """
    name = printable(files[0].stem.removesuffix(".predicted"))
    staged: dict[str, str] = {}
    table = files[0].with_name(STATISTICS_TABLE)
    if table.exists():
        rows = (row for _, row in read_records(table, {"night"}))
        staged = next((row for row in rows if row["night"].removeprefix("'") == name), {})
    return template._replace(
        files=files,
        name=name,
        lights_off=staged.get("lightsoff") if template.lights_off is None else template.lights_off,
        lights_on=staged.get("lightson") if template.lights_on is None else template.lights_on,
    )


def _with_distinct_names(nights: list[_NightRequest]) -> Iterator[_NightRequest]:
    """Yield the nights, and rename those that share a name to their folder and file name."""
    names = [night.name for night in nights]
    for night in nights:
        longer = printable("/".join(night.files[0].absolute().parts[-2:]))
        yield night if names.count(night.name) == 1 else night._replace(name=longer)


def _statistics_row(night: _NightRequest, four_stages: bool) -> dict[str, str | float | None]:
    """Read a night's hypnogram, and return its name, source, sleep statistics and lights times."""
    if four_stages and not night.coding and _has_four_stages(night.files[0]):
        night = night._replace(coding=_FOUR_STAGE_CODING)
    hypnogram = open_hypnogram(night.files[0], night.coding)
    opened = _open_with_hypnogram(night, hypnogram)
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
    """Return whether a hypnogram file has the label "light", which merges N1 and N2."""
    rows = read_rows(path) if path.suffix.lower() in _TABLE_SUFFIXES else []
    return any(normalise_text(cell) == "light" for row in rows for cell in row.cells)


def _open_with_hypnogram(night: _NightRequest, hypnogram: Hypnogram) -> OpenNight:
    """Open a night's recording with its hypnogram, or make an empty recording of that length."""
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
    hypnogram_events = [Event(onset + offset, 0.0, text) for onset, text in hypnogram.events]
    events = [*hypnogram_events, *opened.recording.events()]
    opened.recording.events = lambda: events
    return opened


def _stages_and_source(
    night: _NightRequest, hypnogram: Hypnogram, opened: OpenNight
) -> tuple[Stages, str]:
    """Return a night's stages with any corrections applied, and a text that says who gave them."""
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
