"""Which reader opens which hypnogram."""

import json
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from stgraph_kd.errors import InputError, as_input_error, warn
from stgraph_kd.io.hypnograms.authors import STAGING_COLUMNS, STAGING_MARK, is_named_as_a_models
from stgraph_kd.io.hypnograms.dialects import find_dialect
from stgraph_kd.io.hypnograms.events import Event, from_events
from stgraph_kd.io.hypnograms.hypnogram import Hypnogram, refuse_blank_lines, refuse_pages
from stgraph_kd.io.hypnograms.labels import (
    CODINGS,
    Coding,
    as_code,
    is_blank,
    normalise_text,
    parse_coding,
    stage_of,
    stage_of_word,
    unknown_label,
)
from stgraph_kd.io.hypnograms.table import find_table, from_table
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


def _from_edf(path: Path, coding: str | None) -> Hypnogram | None:
    file = open_edf(path)
    hypnogram = file.own_hypnogram(coding)
    if hypnogram is None:
        return None
    if STAGING_MARK in edf_header(path):
        hypnogram = replace(hypnogram, author="model")
    return hypnogram.starting_at(file.clock).with_dialect("EDF+ annotations")


def edf_header(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(HEADER_BLOCK_BYTES).decode("latin-1")


def _from_list(path: Path, cells: list[str], coding: Coding, dialect: str) -> Hypnogram | None:
    labels = ["?" if is_blank(cell) else cell.strip() for cell in cells]
    hypnogram = Hypnogram.from_labels(str(path), labels, coding)
    return hypnogram and hypnogram.with_dialect(dialect)


def _from_xml(path: Path, coding: Coding) -> Hypnogram | None:
    from defusedxml.ElementTree import fromstring

    coding = {**coding, **CODINGS["nsrr"]}
    with as_input_error(path, "XML"):
        root = fromstring(read_small_file(path))
        if (page := float(root.findtext("EpochLength") or EPOCH_SECONDS)) != EPOCH_SECONDS:
            raise refuse_pages(str(path), page)
        if cells := [stage.text or "" for stage in root.iter("SleepStage")]:
            return _from_list(path, cells, coding, "Profusion XML")
        # Alice keeps its own automatic scoring under MachineStaging.
        if changes := root.findall(".//{*}UserStaging//{*}Stage"):
            dialect = "Alice RML"
            events = [Event(float(e.get("Start")), math.nan, e.get("Type")) for e in changes]
            for event in events:
                if stage_of(event.text, coding) is None:
                    raise unknown_label(str(path), event.text, coding)
        elif root.find(".//EventConcept") is not None:
            dialect = "NSRR XML"
            events = [_nsrr_event(path, each, coding) for each in root.iter("ScoredEvent")]
        else:
            raise InputError(
                f"{path} is XML without a scorer's stages as NSRR, Profusion or Alice write them. "
                "Export the stages as a table or as EDF+."
            )
    hypnogram = from_events(str(path), events, coding)
    return hypnogram and hypnogram.with_dialect(dialect)


def _nsrr_event(path: Path, element: Any, coding: Coding) -> Event:
    # "Stage 2 sleep|2" ends in its code. Other events end in a name.
    concept = element.findtext("EventConcept") or ""
    code = as_code(concept.rpartition("|")[2])
    if code and stage_of(code, coding) is None:
        raise unknown_label(str(path), code, coding)
    duration = float(element.findtext("Duration") or "nan")
    return Event(float(element.findtext("Start") or "nan"), duration, code or concept)


def _from_json(path: Path, coding: Coding) -> Hypnogram | None:
    with as_input_error(path, "JSON"):
        content = json.loads(read_text(path))
    if not isinstance(content, list) or any(isinstance(each, list | dict) for each in content):
        raise InputError(
            f'{path} is JSON, but no flat list of a stage for each epoch, as ["W", "N1"] is. '
            "Save it as such a list, or as a table."
        )
    return _from_list(path, [str(each) for each in content], coding, "JSON list")


def _sidecar_coding(path: Path, heading: str) -> Coding:
    """The levels of a column, from the nearest BIDS sidecar that the file inherits."""
    if not path.stem.lower().endswith("_events"):
        return {}
    entities = set(path.stem.lower().split("_"))
    for folder in list(path.absolute().parents)[:4]:
        for sidecar in sorted(folder.glob("*.json"), key=lambda each: -len(each.name)):
            if set(sidecar.stem.lower().split("_")) <= entities:
                with as_input_error(sidecar, "a BIDS sidecar"):
                    described = {
                        normalise_text(k): v for k, v in json.loads(read_text(sidecar)).items()
                    }
                    levels = described.get(normalise_text(heading), {}).get("Levels", {})
                    stages = {
                        as_code(k) or normalise_text(k): _level_stage(v) for k, v in levels.items()
                    }
                if stages:
                    return {code: stage for code, stage in stages.items() if stage is not None}
    return {}


def _level_stage(level: str | dict[str, str]) -> int | None:
    return stage_of_word(level if isinstance(level, str) else level.get("Description", ""))


def _from_table(path: Path, given: str | None, of_model: bool) -> Hypnogram | None:
    rows = read_rows(path)
    dialect = find_dialect(path.suffix, rows, of_model)
    with as_input_error(path, f"{dialect.name}'s export"):
        rows = dialect.translate(rows)
    if not rows:
        return None
    if len(rows) == 1 and rows[0].width > _MOST_COLUMNS_OF_ONE_EPOCH:
        raise InputError(f"{path} has all its values in one line. Give each epoch a line.")
    coding = parse_coding(given or dialect.coding)
    table = find_table(str(path), rows, coding, dialect.stage_heading)
    coding = {**coding, **_sidecar_coding(path, table.stages.heading)}
    hypnogram = from_table(table, coding).with_dialect(dialect.name)
    if dialect.by_model and hypnogram.author == "unstated":
        return replace(hypnogram, author="model")
    return hypnogram


def open_hypnogram(path: PathOrName, coding: str | None, *, of_model: bool = False) -> Hypnogram:
    """`read_hypnogram`, with its doubts left in its account and its blank lines unsettled.

    Args:
        of_model: Where a table has both a scorer's stages and a model's, read the model's.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix in EDF_SUFFIXES:
        hypnogram = _from_edf(path, coding)
    elif suffix in (".xml", ".rml"):
        hypnogram = _from_xml(path, parse_coding(coding))
    elif suffix == ".json":
        hypnogram = _from_json(path, parse_coding(coding))
    else:
        hypnogram = _from_table(path, coding, of_model)
    if hypnogram is None or (hypnogram.stages == UNSCORED).all():
        raise InputError(
            f"{path} holds no sleep stages. If it has other words or integers for them, say what "
            "they mean with --coding."
        )
    if hypnogram.author == "unstated" and is_named_as_a_models(path):
        return replace(hypnogram, author="model")
    return hypnogram


def holds_a_models_stages(path: Path) -> bool:
    try:
        return is_named_as_a_models(path) or open_hypnogram(path, "aasm").by_model
    except InputError:  # A table of ours may have four stages.
        with suppress(OSError), path.open("rb") as file:
            return file.readline(200).startswith(",".join(STAGING_COLUMNS).encode())
        return False


def read_hypnogram(path: PathOrName, coding: str | None = None) -> Hypnogram:
    """Read a file of stages. `.epochs()` on the result gives one stage an epoch.

    Args:
        path: EDF+ annotations, NSRR, Profusion or Alice XML, a JSON list, or a table.
        coding: What integer labels mean: a name such as `"aasm"`, or `"0=W,1=N1,..."`.
    """
    hypnogram = open_hypnogram(path, coding)
    if hypnogram.blank_lines:
        raise refuse_blank_lines(hypnogram)
    warn(*hypnogram.account.doubts)
    return hypnogram
