"""What a stager says of a night, and which of its stages a scorer has changed or checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.hypnograms.authors import STAGING_MARK, checksum
from stgraph_kd.io.hypnograms.formats import edf_header, open_hypnogram
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.night import OpenNight
from stgraph_kd.io.outside.tables import is_staging_table, read_probabilities
from stgraph_kd.io.recordings.recording import Samples
from stgraph_kd.sleep import STAGE_NAMES, UNSCORED, one_hot


class Opinion(NamedTuple):
    #: [epoch, stage], zero where the stager says nothing.
    probabilities: Samples
    #: [epoch]: the scorer's stage where one has changed or checked it, and -1 elsewhere.
    corrections: Stages
    #: Empty if it was computed here, and so is surely this night's.
    files: tuple[Path, ...] = ()
    #: Whether `stage` wrote them.
    is_ours: bool = False
    #: False for files that the user did not name as a stager's, and that lay with the data.
    is_named: bool = True

    @property
    def is_corrected(self) -> bool:
        return bool((self.corrections != UNSCORED).any())


def read_opinion(files: Sequence[Path], night: OpenNight, coding: str | None) -> Opinion:
    """Read one stager's output. Only `stage`'s may have several forms: CSV, Excel and EDF+."""
    tables = [file for file in files if is_staging_table(file)]
    annotations = [file for file in files if is_staging_edf(file)]
    if len(files) > max(1, len(tables) + len(annotations)):
        raise InputError(
            f"{night.recording.name} has several tables: {listing(files, 3)}. Keep one."
        )
    if tables:
        return _with_changes(tables, annotations, night)
    (file, *_) = files
    for each in annotations:
        _check_unchanged(each)
    probabilities, checked = read_probabilities(file, night, coding)
    return Opinion(probabilities, checked, tuple(files), bool(annotations))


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


def _with_changes(tables: list[Path], annotations: list[Path], night: OpenNight) -> Opinion:
    """`stage` writes the likeliest stage. So a stage that is not the likeliest was changed."""
    probabilities, _ = read_probabilities(tables[0], night, None)
    likeliest = probabilities.max(1)
    is_struck_out = np.zeros(night.epoch_count, bool)
    corrections = []
    for file in tables + annotations:
        hypnogram = open_hypnogram(file, None)
        stages = night.place(hypnogram)
        is_changed = (probabilities * one_hot(stages)).sum(1) < likeliest
        is_changed |= likeliest == 0
        checked = night.place(hypnogram.only_checked())
        corrections.append((file, np.where(is_changed, stages, checked)))
        is_struck_out |= stages == UNSCORED
    probabilities[is_struck_out] = 0
    return Opinion(probabilities, merge_corrections(corrections), (*tables, *annotations), True)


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
