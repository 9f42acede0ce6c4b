"""Reading a stager's probabilities for one night from the table or array that it saved.

YASA's are a CSV with a column for each stage, and so are ours. U-Sleep's are an array [row, stage]
that counts from the first sample; its "majority" is a sum over channels, and it may have several
rows for an epoch. A file of stages alone gives each stage the probability 1.
"""

import io
from itertools import dropwhile
from pathlib import Path

import numpy as np

from stgraph_kd.errors import InputError, as_input_error, listing
from stgraph_kd.io.alignment import count_epochs
from stgraph_kd.io.hypnograms.authors import probability_columns
from stgraph_kd.io.hypnograms.columns import column_role
from stgraph_kd.io.hypnograms.formats import open_hypnogram
from stgraph_kd.io.hypnograms.hypnogram import Stages
from stgraph_kd.io.hypnograms.labels import is_blank, normalise_text
from stgraph_kd.io.hypnograms.table import is_comment
from stgraph_kd.io.limits import read_small_file
from stgraph_kd.io.night import OpenNight
from stgraph_kd.io.recordings.recording import Recording, Samples
from stgraph_kd.io.tables import Row, read_rows
from stgraph_kd.io.times import as_number
from stgraph_kd.sleep import EPOCH_SECONDS, FOUR_STAGES, STAGES, UNSCORED, one_hot

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_COUNTING_HEADINGS = ("epoch", "e", "onset", "index", "unnamed0", "")
_SUM_TOLERANCE = 0.06
_TITLE_ROWS = 5


def is_staging_table(path: Path) -> bool:
    """Return whether the `stage` command wrote a table, even if a spreadsheet saved it since."""
    if path.suffix.lower() not in _TABLE_SUFFIXES:
        return False
    for row in read_rows(path)[:_TITLE_ROWS]:
        headings = set(map(normalise_text, row.cells))
        has_review_columns = {"confidence", "review"} <= headings
        if "pw" in headings and (has_review_columns or {"epoch", "onset"} <= headings):
            return True
        if has_review_columns and "checked" not in map(column_role, headings):
            raise InputError(
                f"{path} has lost its probabilities, which show what a scorer has changed. Keep "
                "those columns, or mark the scorer's epochs in a column 'checked'."
            )
    return False


def read_probabilities(path: Path, night: OpenNight, coding: str | None) -> tuple[Samples, Stages]:
    """Read a stager's file, and align its rows with the night's epochs.

    Returns:
        The probabilities [epoch, stage], which are zero where the stager gives none, and the stage
        of each epoch that is marked as checked, with -1 for the others.
    """
    table = read_rows(path) if path.suffix.lower() in _TABLE_SUFFIXES else []
    if path.suffix.lower() == ".npy":
        rows: Samples | None = _read_npy_probabilities(path)
    else:
        rows = _parse_probability_table(path, table, night.recording)
    checked = np.full(night.epoch_count, UNSCORED)
    has_marks = any(
        column_role(cell) == "checked" for row in table[:_TITLE_ROWS] for cell in row.cells
    )
    if rows is None or has_marks:
        hypnogram = open_hypnogram(path, coding, of_model=True)
        checked = night.align_hypnogram(hypnogram.only_checked())
    if rows is None:
        return one_hot(night.align_hypnogram(hypnogram)), checked
    rows = _one_row_per_epoch(path, rows, night.recording)
    # Some stagers mark an epoch that they did not stage by equal probabilities.
    rows = np.where(np.ptp(rows, axis=1, keepdims=True) > 0, rows, 0)
    return normalise_rows(night.align_rows(0.0, rows, 0)), checked


def has_stages_beside_probabilities(path: Path) -> bool:
    rows = read_rows(path)[:_TITLE_ROWS] if path.suffix.lower() in _TABLE_SUFFIXES else []
    headers = (row.cells for row in rows if len(probability_columns(row.cells)) == len(STAGES))
    return any("stage" in map(column_role, header) for header in headers)


def normalise_rows(rows: Samples) -> Samples:
    return (rows / rows.sum(-1, keepdims=True).clip(1e-12)).astype(np.float32)


def _read_npy_probabilities(path: Path) -> Samples:
    """Return an array's probabilities as [row, stage]. An array of stages becomes one-hot."""
    with as_input_error(path, "a NumPy array"):
        values = np.load(io.BytesIO(read_small_file(path)), allow_pickle=False)
        values = np.atleast_1d(np.squeeze(values.astype(np.float32)))
    if values.ndim == 1 and np.isin(values, range(UNSCORED, len(STAGES))).all():
        return one_hot(values)
    if values.shape[-1] != len(STAGES) or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(
            f"{path} is {list(values.shape)}, from {values.min():g} to {values.max():g}. Give "
            f"probabilities [epoch, {len(STAGES)}] in the order {listing(STAGES)}, and not logits."
        )
    return values.reshape(-1, len(STAGES))


def _parse_probability_table(path: Path, rows: list[Row], recording: Recording) -> Samples | None:
    """Return a table's probabilities or percentages, [row, stage], or None if it has none."""
    _refuse_probabilities_without_headings(path, rows)
    rows = list(dropwhile(lambda row: len(probability_columns(row.cells)) < 2, rows))
    if not rows:
        return None
    header, *below = rows
    if not any(map(_has_number, below[-2:])):
        return None
    columns = probability_columns(header.cells)
    if sorted(columns.values()) != list(range(len(STAGES))):
        message = f"{path}, line {header.line}: it needs one column for each of {listing(STAGES)}."
        if f"p_{FOUR_STAGES[1]}" in header.cells:
            message += " Stage the night without --four-stages."
        raise InputError(message)
    body = [row for row in below if row.cells != header.cells and not is_comment(row)]
    numbered = _sort_by_row_number(path, header, body)
    if numbered is not None:
        body = numbered
    elif len(body) != count_epochs(recording, 0):
        body = _restore_blank_rows(body, rows)
    ordered = sorted(columns, key=columns.__getitem__)
    values = np.array([_parse_probabilities(path, row, ordered) for row in body], np.float32)
    values = values.reshape(-1, len(STAGES))
    totals = values.sum(1)
    expected_total = 100 if totals.max(initial=0) > 50 else 1
    wrong = np.flatnonzero((totals > 0) & (np.abs(totals / expected_total - 1) > _SUM_TOLERANCE))
    if len(wrong):
        raise InputError(
            f"{path}, line {body[wrong[0]].line}: its probabilities add up to {totals[wrong[0]]:g}."
        )
    return values


def _has_number(row: Row) -> bool:
    return any(as_number(cell) is not None for cell in row.cells)


def _refuse_probabilities_without_headings(path: Path, rows: list[Row]) -> None:
    """Refuse a table that begins with five probabilities, as programs order stages differently."""
    numbers = [as_number(cell) for cell in rows[0].cells] if rows else []
    if len(numbers) == len(STAGES) and all(n is not None and 0 <= n <= 1 for n in numbers):
        raise InputError(
            f"{path} has probabilities without headings. Add a first line that names the stage of "
            f"each column, such as {','.join(STAGES)}."
        )


def _parse_probabilities(path: Path, row: Row, columns: list[int]) -> list[float]:
    """Return a row's numbers in these columns, or zeros if all of those cells are blank."""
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


def _sort_by_row_number(path: Path, header: Row, body: list[Row]) -> list[Row] | None:
    """Return a stager's rows sorted by epoch, onset or index, or None if no column counts them.

    A missing or repeated row is refused, because it would give later epochs another's stages.
    """
    headings = [normalise_text(cell) for cell in header.cells]
    # An epoch's row has at least its number, so this leaves out only rows of units or dashes.
    body = list(filter(_has_number, body))
    for column in (headings.index(name) for name in _COUNTING_HEADINGS if name in headings):
        numbers = [as_number(row.get(column)) for row in body]
        if None in numbers or len(numbers) < 2:
            continue
        counts = np.array(numbers, float)
        order = np.argsort(counts, kind="stable")
        steps = np.diff(counts[order])
        is_uneven = ~np.isclose(steps, np.median(steps)) | (steps == 0)
        is_wrong = np.append(counts.min() not in (0, 1), is_uneven)
        if is_wrong.any():
            raise InputError(
                f"{path}, line {body[order[is_wrong.argmax()]].line}: its rows do not follow each "
                "other from the recording's first epoch. Save the stager's whole table again."
            )
        return [body[index] for index in order]
    return None


def _restore_blank_rows(body: list[Row], non_blank_rows: list[Row]) -> list[Row]:
    """Return `body` with an empty row, an unstaged epoch, for each blank line of the table."""
    lines = [row.line for row in non_blank_rows]
    # Some programs end every line twice.
    spacing = int(np.diff(lines).min())
    blank = set(range(lines[0], lines[-1], spacing)) - set(lines)
    return sorted([*body, *(Row(line, []) for line in blank)])


def _one_row_per_epoch(path: Path, rows: Samples, recording: Recording) -> Samples:
    """Return probabilities as [epoch, stage], averaging them if an epoch has several rows."""
    epochs = count_epochs(recording, 0)
    # A stager may drop the last epoch, or fill up one that is not whole.
    # But a spare row that is the first, and empty, may be a line of units.
    may_have_units = len(rows) > epochs and not rows[0].any()
    if len(rows) and abs(len(rows) - epochs) <= 1 and not may_have_units:
        return rows
    per_epoch = round(len(rows) * EPOCH_SECONDS / recording.duration)
    if per_epoch > 1 and epochs * per_epoch <= len(rows) <= (epochs + 1) * per_epoch:
        return rows[: epochs * per_epoch].reshape(epochs, per_epoch, -1).mean(1)
    raise InputError(
        f"{path} has {len(rows)} rows, and {recording.name} has {epochs} epochs. Give the stager's "
        "output for this whole recording."
    )
