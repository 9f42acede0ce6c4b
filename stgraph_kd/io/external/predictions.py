"""What a stager says of a night, and which of its stages a scorer has changed or checked."""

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
from stgraph_kd.io.hypnograms.formats import edf_header, open_hypnogram
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.night import OpenNight
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.io.tables import read_rows
from stgraph_kd.sleep import EPOCH_SECONDS, STAGE_NAMES, UNSCORED, W, one_hot


class ExternalPrediction(NamedTuple):
    #: [epoch, stage], zero where the stager says nothing.
    probabilities: Samples
    #: [epoch]: the scorer's stage where one has changed or checked it, and -1 elsewhere.
    corrections: Stages
    #: Empty if it was computed here, and so is surely this night's.
    files: tuple[Path, ...] = ()
    #: Whether `stage` wrote them.
    is_from_stage_command: bool = False
    #: False for files that the user did not name as a stager's, and that lay with the data.
    is_named_by_user: bool = True

    @property
    def is_corrected(self) -> bool:
        return bool((self.corrections != UNSCORED).any())


def read_prediction(
    files: Sequence[Path], night: OpenNight, coding: str | None
) -> ExternalPrediction:
    """Read one stager's output. Only `stage`'s may have several forms: CSV, Excel and EDF+."""
    tables = [file for file in files if is_staging_table(file)]
    if tables:
        files = list(dict.fromkeys([*files, *_other_forms(tables[0])]))
        tables = [file for file in files if is_staging_table(file)]
    annotations = [file for file in files if is_staging_edf(file)]
    if len(files) > max(1, len(tables) + len(annotations)):
        raise InputError(
            f"{night.recording.name} has several tables: {listing(files, 3)}. Keep one."
        )
    if tables:
        return _with_changes(tables, annotations, night, coding)
    (file, *_) = files
    for each in annotations:
        _check_unchanged(each)
    probabilities, checked = read_probabilities(file, night, coding)
    if has_stages_beside_probabilities(file):
        _note_unmarked_changes(file, probabilities, night, coding)
    return ExternalPrediction(probabilities, checked, tuple(files), bool(annotations))


def merge_corrections(corrections: Sequence[tuple[Path, Stages]]) -> Stages:
    """Take each epoch from the file that corrects it. Two that disagree are refused."""
    stacked = np.array([stages for _, stages in corrections])
    merged: Stages = stacked.max(0)
    if len(clashes := np.argwhere((stacked != UNSCORED) & (stacked != merged))):
        other, epoch = clashes[0]
        first = int(stacked[:, epoch].argmax())
        raise InputError(
            f"Epoch {epoch} is corrected to {STAGE_NAMES[merged[epoch]]} in "
            f"{corrections[first][0]} and to {STAGE_NAMES[stacked[other, epoch]]} in "
            f"{corrections[other][0]}. Keep one."
        )
    return merged


def _other_forms(table: Path) -> list[Path]:
    """Whichever form of a staged night is named, a scorer may have worked in another."""
    forms = (table.with_suffix(suffix) for suffix in (".csv", ".xlsx", ".predicted.edf"))
    return [f for f in forms if f.is_file() and (is_staging_edf(f) or is_staging_table(f))]


def _is_changed(probabilities: Samples, stages: Stages) -> NDArray[np.bool_]:
    likeliest = probabilities.max(1)
    return ((probabilities * one_hot(stages)).sum(1) < likeliest) | (likeliest == 0)


def _with_changes(
    tables: list[Path], annotations: list[Path], night: OpenNight, coding: str | None
) -> ExternalPrediction:
    """`stage` writes the likeliest stage. So a stage that is not the likeliest was changed."""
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
        corrections.append((file, np.where(_is_changed(probabilities, stages), stages, checked)))
        is_listed = (
            night.align_hypnogram(replace(hypnogram, stages=np.full_like(hypnogram.stages, W))) == W
        )
        struck_out[file] = is_staged & is_listed & (stages == UNSCORED)
    merged = merge_corrections(corrections)
    for file, is_struck_out in struck_out.items():
        if len(clashes := np.flatnonzero(is_struck_out & (merged != UNSCORED))):
            raise InputError(
                f"Epoch {clashes[0]} is ? in {file}, and {STAGE_NAMES[merged[clashes[0]]]} in "
                "another file of that night. Keep one."
            )
        probabilities[is_struck_out] = 0
    return ExternalPrediction(probabilities, merged, (*tables, *annotations), True)


def _note_unmarked_changes(
    file: Path, probabilities: Samples, night: OpenNight, coding: str | None
) -> None:
    """Another stager may smooth its stages, so there a difference is not surely a scorer's."""
    with suppress(InputError):  # The probabilities need no readable stages.
        hypnogram = open_hypnogram(file, coding, of_model=True)
        is_unmarked = night.align_hypnogram(hypnogram.only_checked()) == UNSCORED
        is_changed = _is_changed(
            probabilities, night.align_hypnogram(hypnogram)
        ) & probabilities.any(1)
        if hypnogram.by_model and (count := int((is_changed & is_unmarked).sum())):
            night.recording.note(
                f"{count} stages in {printable(file.name)} are not its likeliest, and are not "
                "used. If a scorer gave them, mark them in a column 'checked'."
            )


def is_staging_edf(path: Path) -> bool:
    if path.suffix.lower() != ".edf":
        return False
    return ".predicted" in path.name.lower() or STAGING_MARK in edf_header(path)


def _check_unchanged(path: Path) -> None:
    _, _, rest = edf_header(path).partition(f"{STAGING_MARK}-")
    if rest and not rest.startswith(checksum(open_hypnogram(path, None).epochs())):
        raise InputError(
            f"{path} has been changed, and only the CSV file that stage wrote with it shows where. "
            "Put the two in one folder."
        )
