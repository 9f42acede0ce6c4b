"""Which reader opens which hypnogram."""

import json
from dataclasses import replace
from pathlib import Path

from stgraph_kd.errors import InputError, reading
from stgraph_kd.io.hypnograms.hypnogram import Event, Hypnogram, from_events, refuse_pages
from stgraph_kd.io.hypnograms.labels import (
    CODINGS,
    Coding,
    as_code,
    parse_coding,
    plain,
    stage_of_word,
)
from stgraph_kd.io.hypnograms.stage_columns import Columns, find_columns, is_by_model
from stgraph_kd.io.hypnograms.stage_table import from_table
from stgraph_kd.io.limits import read_small_file
from stgraph_kd.io.recordings.edf import BLOCK, open_edf
from stgraph_kd.io.recordings.formats import EDF_SUFFIXES, PathOrName
from stgraph_kd.io.tables import Row, read_rows, read_text
from stgraph_kd.sleep import EPOCH_SECONDS, STAGES, UNSCORED

HYPNOGRAM_SUFFIXES = (
    ".edf",
    ".xml",
    ".tsv",
    ".csv",
    ".txt",
    ".eannot",
    ".annot",
    ".hyp",
    ".xlsx",
    ".json",
)

STAGING_COLUMNS = ("epoch", "onset", "stage", *(f"p_{stage}" for stage in STAGES))
#: Stands as the equipment in the header of the EDF+ files that `stage` writes.
STAGING_MARK = "stgraph_kd"


def is_staging_output(path: Path) -> bool:
    """Whether `stage` wrote this file. Its stages are a model's, and are never taken as labels."""
    with path.open("rb") as file:
        return file.readline(200).startswith(",".join(STAGING_COLUMNS).encode())


def _from_edf(path: Path, coding: str | None) -> Hypnogram | None:
    file = open_edf(path)
    hypnogram = file.own_hypnogram(coding)
    if hypnogram is None:
        return None
    with path.open("rb") as opened:
        by_model = STAGING_MARK.encode() in opened.read(BLOCK) or path.stem.endswith(".predicted")
    return replace(hypnogram.starting_at(file.clock), by_model=by_model)


def _from_cells(path: Path, cells: list[str], coding: Coding) -> Hypnogram | None:
    rows = [Row(line, [cell.strip() or "?"]) for line, cell in enumerate(cells, 1)]
    return from_table(str(path), Columns(0, False, "", rows), coding) if rows else None


def _from_xml(path: Path, coding: Coding) -> Hypnogram | None:
    from defusedxml.ElementTree import fromstring

    with reading(path, "NSRR or Profusion XML"):
        root = fromstring(read_small_file(path))
        if (page := float(root.findtext("EpochLength") or EPOCH_SECONDS)) != EPOCH_SECONDS:
            raise refuse_pages(str(path), page)
        if cells := [stage.text or "" for stage in root.iter("SleepStage")]:
            return _from_cells(path, cells, coding)
        events = [
            # "Stage 2 sleep|2" ends in its code. Other events end in a name.
            Event(float(event.findtext("Start")), float(event.findtext("Duration")), code)
            for event in root.iter("ScoredEvent")
            if (code := as_code((event.findtext("EventConcept") or "").rpartition("|")[2]))
        ]
    return from_events(str(path), events, coding)


def _sidecar_coding(path: Path, heading: str) -> Coding:
    """The levels of a column, from the nearest BIDS sidecar that the file inherits."""
    if not path.stem.lower().endswith("_events"):
        return {}
    entities = set(path.stem.lower().split("_"))
    for folder in list(path.absolute().parents)[:4]:
        for sidecar in sorted(folder.glob("*.json"), key=lambda each: -len(each.name)):
            if set(sidecar.stem.lower().split("_")) <= entities:
                with reading(sidecar, "a BIDS sidecar"):
                    described = {plain(k): v for k, v in json.loads(read_text(sidecar)).items()}
                    levels = described.get(plain(heading), {}).get("Levels", {})
                    stages = {as_code(k) or plain(k): stage_of_word(v) for k, v in levels.items()}
                if stages:
                    return {code: stage for code, stage in stages.items() if stage is not None}
    return {}


def _from_table(path: Path, coding: Coding) -> Hypnogram | None:
    if not (rows := read_rows(path)):
        return None
    columns = find_columns(str(path), rows, coding)
    hypnogram = from_table(str(path), columns, {**coding, **_sidecar_coding(path, columns.heading)})
    return replace(hypnogram, by_model=is_by_model(columns))


def read_hypnogram(path: PathOrName, coding: str | None = None) -> Hypnogram:
    """Read EDF+ annotations, NSRR or Profusion XML, a JSON list, or a table of stages.

    `.epochs()` on the result gives one stage an epoch.
    """
    path = Path(path)
    table = parse_coding(coding)
    suffix = path.suffix.lower()
    if suffix in EDF_SUFFIXES:
        hypnogram = _from_edf(path, coding)
    elif suffix == ".xml":
        hypnogram = _from_xml(path, CODINGS["nsrr"])
    elif suffix == ".json":
        with reading(path, "a JSON list of stages"):
            cells = [str(cell) for cell in json.loads(read_text(path))[:]]
        hypnogram = _from_cells(path, cells, table)
    else:
        hypnogram = _from_table(path, table)
    if hypnogram is None or (hypnogram.stages == UNSCORED).all():
        raise InputError(
            f"{path} holds no sleep stages. If its labels are integers, give --coding."
        )
    return hypnogram
