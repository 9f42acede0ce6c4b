"""Opening a hypnogram in any format, with the readers of EDF+ annotations, XML and JSON."""

import json
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from stgraph_kd.errors import InputError, as_input_error, warn
from stgraph_kd.io.hypnograms.authors import STAGING_COLUMNS, STAGING_MARK, is_named_as_a_models
from stgraph_kd.io.hypnograms.columns import column_role
from stgraph_kd.io.hypnograms.dialects import find_dialect
from stgraph_kd.io.hypnograms.events import Event, hypnogram_from_events
from stgraph_kd.io.hypnograms.hypnogram import Hypnogram, page_length_error, refuse_blank_lines
from stgraph_kd.io.hypnograms.labels import (
    CODINGS,
    Coding,
    as_code,
    is_blank,
    normalise_text,
    parse_coding,
    stage_of,
    stage_of_word,
    unknown_label_error,
)
from stgraph_kd.io.hypnograms.table import find_table, hypnogram_from_table
from stgraph_kd.io.limits import read_small_file
from stgraph_kd.io.recordings.edf import HEADER_BLOCK_BYTES, open_edf
from stgraph_kd.io.recordings.formats import EDF_SUFFIXES, PathOrName
from stgraph_kd.io.tables import read_rows, read_text
from stgraph_kd.sleep import EPOCH_SECONDS, UNSCORED

HYPNOGRAM_SUFFIXES = (
    ".edf",
    ".xml",
    ".rml",
    ".tsv",
    ".csv",
    ".txt",
    ".eannot",
    ".annot",
    ".hyp",
    ".ids",
    ".xlsx",
    ".json",
)

_MOST_COLUMNS_OF_ONE_EPOCH = 9


def _read_edf(path: Path, coding: str | None) -> Hypnogram | None:
    """Return the stages among an EDF+ file's annotations, or None if there are none.

    A file that the `stage` command wrote has `STAGING_MARK` in its header, and counts as a model's.
    """
    recording = open_edf(path)
    hypnogram = recording.own_hypnogram(coding)
    if hypnogram is None:
        return None
    if STAGING_MARK in read_edf_header(path):
        hypnogram = replace(hypnogram, author="model")
    return hypnogram.starting_at(recording.clock).with_dialect("EDF+ annotations")


def read_edf_header(path: Path) -> str:
    """Return the first 256 bytes of an EDF file as text."""
    with path.open("rb") as file:
        return file.read(HEADER_BLOCK_BYTES).decode("latin-1")


def _from_cells(path: Path, cells: list[str], coding: Coding, dialect: str) -> Hypnogram | None:
    """Return a hypnogram from one cell for each epoch, or None if there are no labels.

    A blank cell is unscored. `dialect` names the file's format, for reports.
    """
    labels = ["?" if is_blank(cell) else cell.strip() for cell in cells]
    hypnogram = Hypnogram.from_labels(str(path), labels, coding)
    return None if hypnogram is None else hypnogram.with_dialect(dialect)


def _read_xml(path: Path, coding: Coding) -> Hypnogram | None:
    """Return the scorer's stages from Profusion, Alice or NSRR XML, or None if there are none."""
    from defusedxml.ElementTree import fromstring

    coding = {**coding, **CODINGS["nsrr"]}
    with as_input_error(path, "XML"):
        root = fromstring(read_small_file(path))
        epoch_length = float(root.findtext("EpochLength") or EPOCH_SECONDS)
        if epoch_length != EPOCH_SECONDS:
            raise page_length_error(str(path), epoch_length)
        cells = [stage.text or "" for stage in root.iter("SleepStage")]
        if cells:
            return _from_cells(path, cells, coding, "Profusion XML")
        # Alice keeps its own automatic scoring apart, under MachineStaging.
        changes = root.findall(".//{*}UserStaging//{*}Stage")
        if changes:
            dialect = "Alice RML"
            events = [Event(float(e.get("Start")), math.nan, e.get("Type")) for e in changes]
            for event in events:
                if stage_of(event.text, coding) is None:
                    raise unknown_label_error(str(path), event.text, coding)
        elif root.find(".//EventConcept") is not None:
            dialect = "NSRR XML"
            events = [_parse_nsrr_event(path, e, coding) for e in root.iter("ScoredEvent")]
        else:
            raise InputError(
                f"{path} is XML without a scorer's stages as NSRR, Profusion or Alice write them. "
                "Export the stages as a table or as EDF+."
            )
    hypnogram = hypnogram_from_events(str(path), events, coding)
    return None if hypnogram is None else hypnogram.with_dialect(dialect)


def _parse_nsrr_event(path: Path, element: Any, coding: Coding) -> Event:
    """Return the onset, duration and stage code or name of a `ScoredEvent` in NSRR's XML."""
    # "Stage 2 sleep|2" ends in its code. Other events end in a name.
    concept = element.findtext("EventConcept") or ""
    code = as_code(concept.rpartition("|")[2])
    if code and stage_of(code, coding) is None:
        raise unknown_label_error(str(path), code, coding)
    duration = float(element.findtext("Duration") or "nan")
    return Event(float(element.findtext("Start") or "nan"), duration, code or concept)


def _read_json(path: Path, coding: Coding) -> Hypnogram | None:
    """Return the hypnogram in a JSON file that is a flat list of one stage for each epoch."""
    with as_input_error(path, "JSON"):
        content = json.loads(read_text(path))
    if not isinstance(content, list) or any(isinstance(item, list | dict) for item in content):
        raise InputError(
            f'{path} is JSON, but no flat list of a stage for each epoch, as ["W", "N1"] is. '
            "Save it as such a list, or as a table."
        )
    return _from_cells(path, [str(item) for item in content], coding, "JSON list")


def _sidecar_coding(path: Path, heading: str) -> Coding:
    """Return the coding that the nearest BIDS sidecar of an events file gives for a column."""
    if not path.stem.lower().endswith("_events"):
        return {}
    entities = set(path.stem.lower().split("_"))
    for folder in list(path.absolute().parents)[:4]:
        for sidecar in sorted(folder.glob("*.json"), key=lambda file: -len(file.name)):
            # By BIDS's inheritance principle, a sidecar applies to files with all its entities.
            if set(sidecar.stem.lower().split("_")) <= entities:
                stages = _read_bids_levels(sidecar, heading)
                if stages:
                    return {code: stage for code, stage in stages.items() if stage is not None}
    return {}


def _read_bids_levels(sidecar: Path, heading: str) -> dict[str, int | None]:
    """Map each level that a BIDS sidecar lists for a column to its stage, or else to None."""
    stages = {}
    with as_input_error(sidecar, "a BIDS sidecar"):
        columns = {normalise_text(k): v for k, v in json.loads(read_text(sidecar)).items()}
        for level, meaning in columns.get(normalise_text(heading), {}).get("Levels", {}).items():
            description = meaning if isinstance(meaning, str) else meaning.get("Description", "")
            stages[as_code(level) or normalise_text(level)] = stage_of_word(description)
    return stages


def _read_table(path: Path, user_coding: str | None, of_model: bool) -> Hypnogram | None:
    """Return the stages of a text table or workbook, or None if it is empty.

    `of_model` prefers the model's column where a table has a scorer's too. A dialect is one
    program's export format.
    """
    rows = read_rows(path)
    dialect = find_dialect(path.suffix, rows, of_model)
    with as_input_error(path, f"{dialect.name}'s export"):
        rows = dialect.translate(rows)
    if not rows:
        return None
    if len(rows) == 1 and rows[0].width > _MOST_COLUMNS_OF_ONE_EPOCH:
        if "stage" in map(column_role, rows[0].cells):  # The one line is a header.
            return None
        raise InputError(f"{path} has all its values in one line. Give each epoch a line.")
    coding = parse_coding(user_coding or dialect.coding)
    table = find_table(str(path), rows, coding, dialect.stage_heading)
    coding = {**coding, **_sidecar_coding(path, table.stages.heading)}
    hypnogram = hypnogram_from_table(table, coding).with_dialect(dialect.name)
    if dialect.by_model and hypnogram.author == "unstated":
        return replace(hypnogram, author="model")
    return hypnogram


def open_hypnogram(path: PathOrName, coding: str | None, *, of_model: bool = False) -> Hypnogram:
    """Read a hypnogram as `read_hypnogram` does, but leave doubts and blank lines to the caller.

    Args:
        of_model: Where a table has both a scorer's stages and a model's, read the model's.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix in EDF_SUFFIXES:
        hypnogram = _read_edf(path, coding)
    elif suffix in (".xml", ".rml"):
        hypnogram = _read_xml(path, parse_coding(coding))
    elif suffix == ".json":
        hypnogram = _read_json(path, parse_coding(coding))
    else:
        hypnogram = _read_table(path, coding, of_model)
    if hypnogram is None or (hypnogram.stages == UNSCORED).all():
        raise InputError(
            f"{path} holds no sleep stages. If it has other words or integers for them, say what "
            "they mean with --coding."
        )
    if hypnogram.author == "unstated" and is_named_as_a_models(path):
        return replace(hypnogram, author="model")
    return hypnogram


def holds_a_models_stages(path: Path) -> bool:
    """Return whether a file's name or content shows that a model gave its stages."""
    try:
        return is_named_as_a_models(path) or open_hypnogram(path, "aasm").by_model
    except InputError:  # A table that was written with --four-stages cannot be read.
        with suppress(OSError), path.open("rb") as file:
            return file.readline(200).startswith(",".join(STAGING_COLUMNS).encode())
        return False


def read_hypnogram(path: PathOrName, coding: str | None = None) -> Hypnogram:
    """Read a file of sleep stages, without its recording.

    A table needs a column of stages. It may also have an onset, a clock time or an epoch number,
    and an end or a duration. Onsets are in seconds, unless their heading says `[ms]`, `[min]` or
    `[h]`. Separators, letter case, titles and comments make no difference, and text may be UTF-8,
    UTF-16 or Windows-1252.

    Stage 4 is merged into N3, and movement and artefact are unscored. Other events are passed over,
    and so are notes such as "Artefact" on top of a scored epoch. Doubts are given as an
    `InputWarning`.

    Args:
        path: EDF+ annotations, the XML of NSRR, Profusion or Alice, a flat JSON list, or a table
            in text, CSV, TSV or the first sheet of an xlsx file.
        coding: What integer labels mean, which is never guessed. It is one of `"aasm"`, `"isruc"`,
            `"nsrr"`, `"wsc"` and `"ucddb"`, or is spelt out as in `"0=W,1=N1,Vaken=W"`.

    Returns:
        The bouts, with their `onsets`, `durations` and `stages`. Its method `epochs` gives one
        stage for each 30-second epoch, and its `account` says how the file was read.

    Raises:
        InputError: The file cannot be read, holds no stages, or is ambiguous.
    """
    hypnogram = open_hypnogram(path, coding)
    if hypnogram.blank_lines:
        raise refuse_blank_lines(hypnogram)
    warn(*hypnogram.account.doubts)
    return hypnogram
