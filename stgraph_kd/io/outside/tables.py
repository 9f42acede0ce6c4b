"""Another stager's probabilities for one night, as it saves them.

YASA's are a CSV with a column for each stage, and so are ours. U-Sleep's are an array [row, stage]
that counts from the first sample; its "majority" is a sum over channels, and it may have several
rows for an epoch. A file of stages alone counts as wholly sure of them.
"""

import io
import re
from pathlib import Path

import numpy as np

from stgraph_kd.errors import InputError, listing, reading
from stgraph_kd.io.alignment import align, count_epochs
from stgraph_kd.io.hypnograms.formats import open_hypnogram
from stgraph_kd.io.hypnograms.labels import is_blank, plain, stage_of_word
from stgraph_kd.io.limits import read_small_file
from stgraph_kd.io.night import OpenNight
from stgraph_kd.io.recordings.recording import Recording, Samples
from stgraph_kd.io.tables import Row, read_rows
from stgraph_kd.io.times import as_number
from stgraph_kd.sleep import EPOCH_SECONDS, FOUR_STAGES, STAGES, UNSCORED

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_PROBABILITY_WORD = re.compile(r"^(probability|proba|prob|pp|p)(?=.)|(probability|proba|prob)$")
_COUNTING_HEADINGS = ("", "epoch", "index", "onset", "unnamed0")
_ROUNDING = 0.06


def read_probabilities(path: Path, night: OpenNight, coding: str | None) -> Samples:
    """[epoch, stage] on the night's own epochs. A row is zero where the stager says nothing."""
    recording = night.recording
    start = 0.0
    if path.suffix.lower() == ".npy":
        rows = _by_epoch(path, _from_array(path), recording)
    elif (found := _from_table(path)) is not None:
        rows = _by_epoch(path, found, recording)
    else:
        start, stages = align(open_hypnogram(path, coding), recording)
        rows = _one_hot(stages)
    middles = night.start + EPOCH_SECONDS * (np.arange(night.epoch_count) + 0.5)
    places = ((middles - start) // EPOCH_SECONDS).astype(int)
    is_inside = (places >= 0) & (places < len(rows))
    return as_shares(rows[places.clip(0, len(rows) - 1)] * is_inside[:, None])


def as_shares(rows: Samples) -> Samples:
    return (rows / rows.sum(-1, keepdims=True).clip(1e-12)).astype(np.float32)


def _one_hot(stages: np.ndarray) -> Samples:
    return (stages[:, None] == np.arange(len(STAGES))).astype(np.float32)


def _from_array(path: Path) -> Samples:
    with reading(path, "a NumPy array"):
        values = np.load(io.BytesIO(read_small_file(path)), allow_pickle=False)
        values = np.atleast_1d(np.squeeze(values.astype(np.float32)))
    if values.ndim == 1 and np.isin(values, range(UNSCORED, len(STAGES))).all():
        return _one_hot(values)
    if values.shape[-1] != len(STAGES) or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(
            f"{path} is {list(values.shape)}, from {values.min():g} to {values.max():g}. Give "
            f"probabilities [epoch, {len(STAGES)}] in the order {listing(STAGES)}, and not logits."
        )
    return values.reshape(-1, len(STAGES))


def _from_table(path: Path) -> Samples | None:
    """None if it has no columns of probabilities."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        return None
    rows = read_rows(path)
    at = next((i for i, row in enumerate(rows) if len(_stage_columns(row)) >= 2), None)
    if at is None or not any(map(_has_number, rows[max(at + 1, len(rows) - 2) :])):
        return None
    header = rows[at]
    columns = _stage_columns(header)
    if sorted(columns.values()) != list(range(len(STAGES))):
        is_four = f"p_{FOUR_STAGES[1]}" in header.cells
        raise InputError(
            f"{path}, line {header.line}: it needs one column for each of {listing(STAGES)}."
            + " Stage the night without --four-stages." * is_four
        )
    body = [row for row in rows[at + 1 :] if row.cells != header.cells and row.cells[0][:1] != "#"]
    if any(plain(heading) in _COUNTING_HEADINGS for heading in header.cells):
        # An epoch has its number at least, so this leaves out units and rules.
        body = list(filter(_has_number, body))
    _check_order(path, header, body)
    ordered = sorted(columns, key=columns.__getitem__)
    values = np.array([_numbers(path, row, ordered) for row in body], np.float32)
    values = values.reshape(-1, len(STAGES))
    totals = values.sum(1)
    whole = 100 if totals.max(initial=0) > 50 else 1
    if len(wrong := np.flatnonzero((totals > 0) & (np.abs(totals / whole - 1) > _ROUNDING))):
        raise InputError(
            f"{path}, line {body[wrong[0]].line}: its probabilities add up to {totals[wrong[0]]:g}."
        )
    return values


def _has_number(row: Row) -> bool:
    return any(as_number(cell) is not None for cell in row.cells)


def _stage_columns(header: Row) -> dict[int, int]:
    """For each column that is headed by a stage, that stage."""
    stages = (stage_of_word(_PROBABILITY_WORD.sub("", plain(cell))) for cell in header.cells)
    return {i: stage for i, stage in enumerate(stages) if stage is not None and stage != UNSCORED}


def _numbers(path: Path, row: Row, columns: list[int]) -> list[float]:
    cells = [row.get(column) for column in columns]
    if all(map(is_blank, cells)):
        return [0.0] * len(cells)
    try:
        numbers = [float(cell.replace(",", ".").removesuffix("%")) for cell in cells]
    except ValueError:
        numbers = [np.nan]
    if not all(0 <= number < np.inf for number in numbers):
        raise InputError(f"{path}, line {row.line}: {listing(cells)[:80]} are no probabilities.")
    return numbers


def _check_order(path: Path, header: Row, body: list[Row]) -> None:
    """A row that was lost or sorted away would give every later epoch another's stages."""
    for column, heading in enumerate(map(plain, header.cells)):
        counts = [as_number(row.get(column)) for row in body]
        if heading not in _COUNTING_HEADINGS or None in counts or len(counts) < 2:
            continue
        steps = np.diff(np.array(counts, float))
        is_wrong = np.r_[
            counts[0] not in (0, 1), ~np.isclose(steps, np.median(steps)) | (steps <= 0)
        ]
        if is_wrong.any():
            raise InputError(
                f"{path}, line {body[is_wrong.argmax()].line}: its rows do not follow each other "
                "from the recording's first epoch. Save the stager's whole table again."
            )


def _by_epoch(path: Path, rows: Samples, recording: Recording) -> Samples:
    epochs = count_epochs(recording, 0)
    # A stager may drop the last epoch, or fill up one that is not whole.
    # But a spare row that is the first, and empty, may be a line of units.
    if abs(len(rows) - epochs) <= 1 and len(rows) and (len(rows) <= epochs or rows[0].any()):
        return rows
    in_an_epoch = round(len(rows) * EPOCH_SECONDS / recording.duration)
    if in_an_epoch > 1 and epochs * in_an_epoch <= len(rows) <= (epochs + 1) * in_an_epoch:
        return rows[: epochs * in_an_epoch].reshape(epochs, in_an_epoch, -1).mean(1)
    raise InputError(
        f"{path} has {len(rows)} rows, and {recording.name} has {epochs} epochs. Give the stager's "
        "output for this whole recording."
    )
