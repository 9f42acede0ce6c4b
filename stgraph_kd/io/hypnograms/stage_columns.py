"""Which columns of a hypnogram table hold the stage and the time.

A header decides where it is understood. Elsewhere the cells do, since exports are written in
their user's language or have no header at all.
"""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.hypnograms.labels import Coding, as_code, plain, stage_of
from stgraph_kd.io.tables import Row
from stgraph_kd.io.times import as_number, as_time_of_day

_HEADINGS = {
    "stage": "stagehum stage stages sleepstage sleepstages staging hypnogram hypno stade stadium "
    "schlafstadium stagecode stagename",
    "event": "event events annotation description trialtype label class value score evenement "
    "ereignis predicted prediction predictedstage",
    "onset": "onset recordingonset start begin seconds sec elapsed elapsedtime time starttime "
    "onsettime timestamp datetime clock clocktime clockstarttime heurededebut zeit",
    "end": "end stop endtime stoptime heuredefin",
    "duration": "duration dur length duree dauer",
    "epoch": "epoch epochnumber epochno epochindex page",
    "date": "date",
}
_ROLES = {word: role for role, words in _HEADINGS.items() for word in words.split()}
_UNIT = re.compile(r"[\[(_ ]+(?:in )?(s|secs?|seconds|ms|mins?|minutes|hh:mm:ss\S*?)[\])]?$")
_SECONDS_IN = {"ms": 1e-3, "min": 60.0, "mins": 60.0, "minutes": 60.0}


@dataclass
class Columns:
    stage: int
    #: True if the column holds other events among the stages.
    mixed: bool
    heading: str
    #: The rows below the header.
    rows: list[Row]
    onset: int | None = None
    clock: int | None = None
    end: int | None = None
    duration: int | None = None
    epoch: int | None = None
    date: int | None = None
    header: Row | None = None

    def seconds_in(self, column: int | None) -> float:
        unit = _UNIT.search(self.header.get(column).lower()) if self.header else None
        return _SECONDS_IN.get(unit[1], 1.0) if unit else 1.0


def _role(cell: str) -> str | None:
    return _ROLES.get(plain(_UNIT.sub("", cell.lower()))) if len(cell) < 40 else None


def _find_header(rows: list[Row]) -> int | None:
    width = Counter(sum(map(bool, row.cells)) for row in rows[len(rows) // 2 :]).most_common(1)[0][
        0
    ]
    candidates = {
        index: known
        for index, row in enumerate(rows[:200])
        if (known := sum(_role(cell) is not None for cell in row.cells))
        and 2 * sum(map(bool, row.cells)) >= min(width + 1, 4) - (width == 2 and not row.cells[0])
        and (known > 1 or not any(cell[:1].isdigit() for cell in row.cells))
    }
    return max(candidates, key=lambda index: (candidates[index], index), default=None)


def _holds_stages(cells: list[str], coding: Coding) -> bool:
    return any(as_code(c) is None and stage_of(c, coding) not in (None, -1) for c in set(cells))


def _holds_codes(cells: list[str]) -> bool:
    codes = [int(code) for cell in cells if (code := as_code(cell))]
    return 2 * len(codes) > len(cells) and all(-9 <= code <= 9 for code in codes)


def _counts_rows(cells: list[str]) -> bool:
    codes = [int(code) for cell in cells if (code := as_code(cell))]
    return len(codes) > 1 and all(after == before + 1 for before, after in pairwise(codes))


def _stage_column(name: str, header: Row, body: list[list[str]], coding: Coding) -> int:
    roles = [_role(header.get(column)) for column in range(len(body))]
    free = [c for c, role in enumerate(roles) if role in (None, "event") and any(body[c])]
    # A model's output beside the scorer's label is never the label.
    free = [c for c in free if plain(header.get(c)) != "stageai"]
    named = [c for c, role in enumerate(roles) if role == "stage"]
    worded = [c for c in free if _holds_stages(body[c], coding)]
    coded = [
        c for c in free if _holds_codes(body[c]) and (len(free) == 1 or not _counts_rows(body[c]))
    ]
    for found in (
        [c for c in named if _holds_stages(body[c], coding)],
        named,
        [c for c in worded if roles[c]],
        worded,
        [c for c in coded if roles[c]],
        coded,
    ):
        if len({tuple(body[column]) for column in found}) > 1:
            titles = listing(header.get(column) or f"column {column + 1}" for column in found)
            raise InputError(f"{name} has stages in {titles}. Keep one, or head it 'stage'.")
        if found:
            return found[0]
    raise InputError(
        f"{name} has no column of a scorer's stages. Head one 'stage', with W, N1, N2, N3 and "
        "REM in it, or say what its labels mean with --coding."
    )


def _guess_numbers(columns: Columns, numbers: dict[int, list[float]]) -> None:
    """Without headings, a rising column is the epoch or the onset, and a neighbour its extent."""
    for column, values in numbers.items():
        steps = [after - before for before, after in pairwise(values)]
        if columns.onset is None and steps and min(steps) > 0:
            if min(steps) != 1:
                columns.onset = column
            elif columns.epoch is None:
                columns.epoch = column
        elif columns.onset == column - 1 and min(values) >= 0:
            onsets = numbers[column - 1]
            if (
                all(a < end <= b for (a, b), end in zip(pairwise(onsets), values, strict=False))
                and onsets[-1] < values[-1]
            ):
                columns.end = column
            elif min(values) >= 10:
                columns.duration = column


def find_columns(name: str, rows: list[Row], coding: Coding) -> Columns:
    at = _find_header(rows)
    header, rows = (Row(0, []), rows) if at is None else (rows[at], rows[at + 1 :])
    width = max((len(row.cells) for row in rows), default=0)
    body = [[row.get(column) for row in rows] for column in range(width)]
    stage = _stage_column(name, header, body, coding)
    heading = header.get(stage)
    columns = Columns(stage, _role(heading) != "stage", heading, rows, header=header)

    staged = [
        r for r in rows if as_code(r.get(stage)) or stage_of(r.get(stage), coding) is not None
    ]
    unnamed: dict[int, list[float]] = {}
    for column in (column for column in range(width) if column != stage):
        cells = [row.get(column) for row in staged]
        role = _role(header.get(column))
        numbers = [number for cell in cells if (number := as_number(cell)) is not None]
        if role in ("end", "duration", "epoch", "date"):
            setattr(columns, role, column)
        elif 2 * len(numbers) > len(cells):
            if role == "onset" and columns.onset is None:
                columns.onset = column
            elif not header.get(column):
                unnamed[column] = numbers
        elif 2 * sum(as_time_of_day(cell) is not None for cell in cells) > len(cells):
            if columns.clock is None:
                columns.clock = column
            elif columns.end is None and columns.clock == column - 1:
                columns.end = column
        elif role == "onset" and any(cells):
            raise InputError(f"{name}: {max(cells)!r} under {header.get(column)!r} is no time.")
    if columns.onset is None and columns.clock is None and columns.epoch is None:
        _guess_numbers(columns, unnamed)
    return columns


def is_by_model(columns: Columns) -> bool:
    """Whether the stages are headed as predictions, or have probabilities beside them."""
    if plain(columns.heading) == "stagehum" or columns.header is None:
        return False
    if re.search(r"pred|auto|model", plain(columns.heading)):
        return True
    others = [plain(cell) for i, cell in enumerate(columns.header.cells) if i != columns.stage]
    stages = {stage_of(re.sub(r"^p(rob(a|ability)?)?|prob\w*$", "", cell), {}) for cell in others}
    has_confidence = any(re.match(r"confidence|prob(a|s?$)", cell) for cell in others)
    return has_confidence or len(stages - {None, -1}) >= 3
