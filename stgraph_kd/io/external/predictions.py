"""Reading a stager's output for a night, and the stages that a scorer changed or checked in it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.errors import InputError, listing, printable
from stgraph_kd.io.external.tables import (
    has_stages_beside_probabilities,
    is_staging_table,
    read_probabilities,
)
from stgraph_kd.io.hypnograms.authors import STAGING_MARK, checksum
from stgraph_kd.io.hypnograms.formats import open_hypnogram, read_edf_header
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.night import OpenNight
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.io.tables import read_rows
from stgraph_kd.sleep import EPOCH_SECONDS, STAGE_NAMES, UNSCORED, W, one_hot


class ExternalPrediction(NamedTuple):
    """One stager's pseudo-labels for a night, with a scorer's corrections of them."""

    #: The probabilities [epoch, stage], which are zero where the stager gives none.
    probabilities: Samples
    #: Each epoch's stage where a scorer has changed or checked it, and -1 elsewhere.
    corrections: Stages
    #: The files that were read. There are none if the probabilities were computed here.
    files: tuple[Path, ...] = ()
    #: Whether the `stage` command wrote the files.
    is_from_stage_command: bool = False
    #: False for files that the user did not name as a stager's, and that lay with the data.
    is_named_by_user: bool = True

    @property
    def is_corrected(self) -> bool:
        return bool((self.corrections != UNSCORED).any())


def read_prediction(
    files: Sequence[Path], night: OpenNight, coding: str | None
) -> ExternalPrediction:
    """Read one stager's output for a night, on the night's own epochs.

    Only the `stage` command's output may be several files: CSV, Excel and EDF+. A column `checked`
    marks a scorer's epochs in any stager's table.
    """
    tables = [file for file in files if is_staging_table(file)]
    if tables:
        files = list(dict.fromkeys([*files, *_sibling_staging_files(tables[0])]))
        tables = [file for file in files if is_staging_table(file)]
    annotations = [file for file in files if is_staging_edf(file)]
    if len(files) > max(1, len(tables) + len(annotations)):
        raise InputError(
            f"{night.recording.name} has several tables: {listing(files, 3)}. Keep one."
        )
    if tables:
        return _read_corrected_staging(tables, annotations, night, coding)
    file = files[0]
    for edf in annotations:
        _check_unchanged(edf)
    probabilities, checked = read_probabilities(file, night, coding)
    if has_stages_beside_probabilities(file):
        _note_unmarked_changes(file, probabilities, night, coding)
    return ExternalPrediction(probabilities, checked, tuple(files), bool(annotations))


def merge_corrections(corrections: Sequence[tuple[Path, Stages]]) -> Stages:
    """Take each epoch from the file that corrects it. Two that disagree are refused."""
    stacked = np.array([stages for _, stages in corrections])
    merged: Stages = stacked.max(0)
    clashes = np.argwhere((stacked != UNSCORED) & (stacked != merged))
    if len(clashes):
        other, epoch = clashes[0]
        first = int(stacked[:, epoch].argmax())
        raise InputError(
            f"Epoch {epoch} is corrected to {STAGE_NAMES[merged[epoch]]} in "
            f"{corrections[first][0]} and to {STAGE_NAMES[stacked[other, epoch]]} in "
            f"{corrections[other][0]}. Keep one."
        )
    return merged


def _sibling_staging_files(table: Path) -> list[Path]:
    """Return the CSV, Excel and EDF+ forms of a staged night. A scorer may have edited any."""
    forms = (table.with_suffix(suffix) for suffix in (".csv", ".xlsx", ".predicted.edf"))
    return [f for f in forms if f.is_file() and (is_staging_edf(f) or is_staging_table(f))]


def _is_not_likeliest(probabilities: Samples, stages: Stages) -> NDArray[np.bool_]:
    """Return for each epoch whether its stage is not the likeliest, or it has no probabilities."""
    likeliest = probabilities.max(1)
    return ((probabilities * one_hot(stages)).sum(1) < likeliest) | (likeliest == 0)


def _read_corrected_staging(
    tables: list[Path], annotations: list[Path], night: OpenNight, coding: str | None
) -> ExternalPrediction:
    """Return the probabilities that the `stage` command wrote, and a scorer's corrections.

    That command writes the likeliest stage, so any other stage is a correction. An epoch whose
    stage was changed to `?` loses its probabilities.
    """
    longest = max(tables, key=lambda table: len(read_rows(table)))
    probabilities, _ = read_probabilities(longest, night, coding)
    is_staged = probabilities.any(1)
    corrections = []
    struck_out = {}
    for file in tables + annotations:
        hypnogram = open_hypnogram(file, coding)
        if file in tables:  # A copy may hold only the rows that a filter has left.
            hypnogram = replace(hypnogram, durations=hypnogram.durations.clip(max=EPOCH_SECONDS))
        stages = night.align_hypnogram(hypnogram)
        checked = night.align_hypnogram(hypnogram.only_checked())
        is_changed = _is_not_likeliest(probabilities, stages)
        corrections.append((file, np.where(is_changed, stages, checked)))
        # Calling every row W shows which epochs have a row, even one that says ?.
        all_wake = replace(hypnogram, stages=np.full_like(hypnogram.stages, W))
        is_listed = night.align_hypnogram(all_wake) == W
        struck_out[file] = is_staged & is_listed & (stages == UNSCORED)
    merged = merge_corrections(corrections)
    for file, is_struck_out in struck_out.items():
        clashes = np.flatnonzero(is_struck_out & (merged != UNSCORED))
        if len(clashes):
            raise InputError(
                f"Epoch {clashes[0]} is ? in {file}, and {STAGE_NAMES[merged[clashes[0]]]} in "
                "another file of that night. Keep one."
            )
        probabilities[is_struck_out] = 0
    return ExternalPrediction(probabilities, merged, (*tables, *annotations), True)


def _note_unmarked_changes(
    file: Path, probabilities: Samples, night: OpenNight, coding: str | None
) -> None:
    """Warn of stages in an external stager's file that are neither its likeliest nor checked.

    A scorer checks a row in a column `checked`. Other changes may be the stager's own smoothing.
    """
    with suppress(InputError):  # The probabilities need no readable stages.
        hypnogram = open_hypnogram(file, coding, of_model=True)
        is_unmarked = night.align_hypnogram(hypnogram.only_checked()) == UNSCORED
        stages = night.align_hypnogram(hypnogram)
        is_changed = _is_not_likeliest(probabilities, stages) & probabilities.any(1)
        count = int((is_changed & is_unmarked).sum())
        if hypnogram.by_model and count:
            night.recording.note(
                f"{count} stages in {printable(file.name)} are not its likeliest, and are not "
                "used. If a scorer gave them, mark them in a column 'checked'."
            )


def is_staging_edf(path: Path) -> bool:
    """Return whether a file's name or header shows it to be EDF+ from the `stage` command."""
    if path.suffix.lower() != ".edf":
        return False
    return ".predicted" in path.name.lower() or STAGING_MARK in read_edf_header(path)


def _check_unchanged(path: Path) -> None:
    """Refuse an EDF+ file of the `stage` command whose stages no longer match its checksum."""
    _, _, after_mark = read_edf_header(path).partition(f"{STAGING_MARK}-")
    if after_mark and not after_mark.startswith(checksum(open_hypnogram(path, None).epochs())):
        raise InputError(
            f"{path} has been changed, and only the CSV file that stage wrote with it shows where. "
            "Put the two in one folder."
        )
