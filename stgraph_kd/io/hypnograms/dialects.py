"""Recognising the programs that export hypnograms, and translating their rows to plain tables."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from stgraph_kd.io.hypnograms.hypnogram import SECONDS_PER_DAY
from stgraph_kd.io.tables import Row
from stgraph_kd.io.times import as_number, as_time_of_day
from stgraph_kd.sleep import EPOCH_SECONDS

Rows = list[Row]


class Dialect(NamedTuple):
    """How one program's export is recognised and read."""

    name: str
    #: A regular expression that identifies the export. It is searched for in a lower-case text
    #: whose first line is the file's suffix and whose other lines are its rows, joined by tabs.
    mark: str
    #: Turns the rows into ones that mean what their headings say. It may raise `ValueError`.
    translate: Callable[[Rows], Rows] = list
    #: The heading of the scorer's stages, where the export has others too.
    stage_heading: str = ""
    #: The name of the coding of its integers, where the program fixes that.
    coding: str | None = None
    #: Whether the program is an automatic stager.
    by_model: bool = False


def find_dialect(suffix: str, rows: Rows, of_model: bool = False) -> Dialect:
    """Return the first dialect whose mark a file has. With `of_model`, stagers are tried first."""
    lines = (suffix, *("\t".join(row.cells).rstrip("\t") for row in rows))
    text = "\n".join(lines).lower()
    dialects = list(DIALECTS)
    if of_model:
        dialects.sort(key=lambda dialect: not dialect.by_model)
    matching = (dialect for dialect in dialects if re.search(dialect.mark, text, re.MULTILINE))
    return next(matching, Dialect("table", ""))


def _parse_number(row: Row, text: str) -> float:
    number = as_number(text)
    if number is None:
        raise ValueError(f"{text!r} in line {row.line} is no number.")
    return number


def _add_start_end_header(rows: Rows) -> Rows:
    return [Row(0, ["start", "end", "stage"]), *rows]


def _add_onset_duration_header(rows: Rows) -> Rows:
    return [Row(0, ["onset", "duration", "stage"]), *rows]


def _pages_to_bouts(labels: Rows, seconds: float) -> Rows:
    """Return a table of starts, ends and stages from labels that each last for `seconds`."""
    bouts = [
        Row(row.line, [str(index * seconds), str((index + 1) * seconds), row.get(0)])
        for index, row in enumerate(labels)
    ]
    return _add_start_end_header(bouts)


def _rows_after_last(pattern: str, rows: Rows) -> Rows:
    last = max(i for i, row in enumerate(rows) if re.match(pattern, row.text, re.IGNORECASE))
    return rows[last + 1 :]


def _translate_visbrain(rows: Rows) -> Rows:
    """Return a table of bouts from Visbrain's rows, which give each stage and when it ends."""
    bouts = []
    start = 0.0
    for row in _rows_after_last(r"\*", rows):
        if row.cells[0].startswith("#") or row.cells[0].lower() == "stage":
            continue
        end = _parse_number(row, row.get(1))
        if end <= start:
            raise ValueError(f"the bout of line {row.line} ends before it begins.")
        bouts.append(Row(row.line, [str(start), str(end), row.get(0)]))
        start = end
    return _add_start_end_header(bouts)


def _translate_elan(rows: Rows) -> Rows:
    """Return a table of bouts from Elan's `epoch_nb` codes, each of `time_base` seconds."""
    fields = {
        row.text.lower().split()[0]: _parse_number(row, row.text.split()[-1])
        for row in rows
        if row.text.lower().startswith(("time_base", "epoch_nb"))
    }
    codes = _rows_after_last("epoch_list", rows)
    if fields.get("epoch_nb", len(codes)) != len(codes):
        raise ValueError(f"it announces {fields['epoch_nb']:g} labels, and has {len(codes)}.")
    return _pages_to_bouts(codes, fields["time_base"])


def _translate_luna_time(text: str, *, is_stop: bool) -> str:
    """Turn Luna's `e:N` (an epoch's start or stop) and `0+hh:mm:ss` into seconds, as text."""
    if match := re.fullmatch(r"e:(?:(\d{1,4}):)?(?:\1:)?(\d{1,9})", text.lower()):
        epochs_before = int(match[2]) if is_stop else int(match[2]) - 1
        return str(int(match[1] or EPOCH_SECONDS) * epochs_before)
    elapsed = as_time_of_day(text[2:]) if text.startswith("0+") else None
    return text if elapsed is None else str(elapsed)


def _translate_luna(rows: Rows) -> Rows:
    """Return a table of classes, starts, stops and durations from Luna's 3, 4 or 6 columns.

    A stop of `+n` is a duration in seconds, and one of `...` is the next row's start.
    """
    events = []
    for row in rows:
        cells = row.cells if row.width > 1 else row.text.split()
        if row.text.startswith("#") or cells[0].lower() == "class":
            continue
        last_filled = max(column for column, cell in enumerate(cells) if cell)
        start_column = max(min(last_filled - 1, 3), 1)
        start, stop, *_ = [*cells[start_column:], "", ""]
        events.append((Row(row.line, cells), start, stop))
    translated = [Row(0, ["class", "start", "stop", "duration"])]
    next_starts = [start for _, start, _ in events[1:]]
    for (row, start, stop), next_start in zip(events, [*next_starts, ""], strict=False):
        duration = ""
        if stop.startswith("+"):
            duration = stop[1:]
            stop = ""
        elif stop in ("...", "-"):
            stop = _translate_luna_time(next_start, is_stop=False)
        elif stop == ".":
            stop = _translate_luna_time(start, is_stop=True)
        cells = [
            _translate_luna_time(start, is_stop=False),
            _translate_luna_time(stop, is_stop=True),
            duration,
        ]
        translated.append(Row(row.line, [row.cells[0], *cells]))
    return translated


def _translate_mne_text(rows: Rows) -> Rows:
    """Turn MNE's onsets into dates and times, since they count from its `orig_time`, if any."""
    for row in rows[:3]:
        if match := re.fullmatch(r"# ?orig_time ?: ?(\d.*)", row.text, re.IGNORECASE):
            origin = datetime.fromisoformat(match[1])
            break
    else:
        return rows

    def dated(row: Row) -> Row:
        onset = as_number(row.cells[0])
        if onset is None:
            return row
        return Row(row.line, [str(origin + timedelta(seconds=onset)), *row.cells[1:]])

    return [dated(row) for row in rows]


def _drop_pandas_header(rows: Rows) -> Rows:
    """Drop the column numbers that pandas writes as a header, which look like a first epoch."""
    return rows[1:]


def _add_sleeptrip_header(rows: Rows) -> Rows:
    return [Row(0, ["stage", "artefact flag"]), *rows]


def _translate_usleep_list(rows: Rows) -> Rows:
    """Return a table of bouts from U-Sleep's list, whose first line gives a label's seconds."""
    page = _parse_number(rows[0], rows[0].text.partition("=")[2].rstrip("s"))
    labels = [row for row in rows[1:] if not row.text.upper().startswith("START=")]
    return _pages_to_bouts(labels, page)


def _translate_wsc_log(rows: Rows) -> Rows:
    """Turn WSC's log of clock times into onsets from START RECORDING, without its pauses."""
    events = [Row(0, ["onset", "event"])]
    half_day = SECONDS_PER_DAY / 2
    onset = 0.0
    is_running = False
    previous_clock = 0.0
    for row in rows:
        clock = as_time_of_day(row.get(0))
        if clock is None:
            continue
        if is_running:  # Events may be logged a little out of order, so a step may be negative.
            onset += (clock - previous_clock + half_day) % SECONDS_PER_DAY - half_day
        previous_clock = clock
        text = row.get(1).upper()
        if text in ("START RECORDING", "RECORDING RESUMED"):
            is_running = True
        elif text == "PAUSED":
            is_running = False
        events.append(Row(row.line, [f"{onset:.2f}", text.removeprefix("STAGE - ")]))
    return events


DIALECTS = (
    Dialect("GSSC", r"^hypnogram of .*\nepoch\ttime\tstage", coding="aasm", by_model=True),
    Dialect("U-Sleep", r"^init_sec\tduration_sec\tstage", by_model=True),
    Dialect("U-Sleep", r"\A.*\nepoch=[\d.]+s$", _translate_usleep_list, by_model=True),
    Dialect("U-Sleep", r"\A\.ids\n", _add_onset_duration_header, by_model=True),
    Dialect("YASA", r"^(epoch|time)?\tyasa$", coding="aasm", by_model=True),
    Dialect("WSC log", r"^[\d:.]+\tstart recording$(?s:.*)\tstage - ", _translate_wsc_log),
    Dialect("Visbrain", r"^\*duration_sec", _translate_visbrain),
    Dialect("Elan", r"^time_base\s", _translate_elan),
    Dialect(
        "Luna", r"^class\tinstance\t|\A\.annot\n(?!(.*\n){0,3}(onset|start|time))", _translate_luna
    ),
    Dialect("MNE text", r"^# ?mne-annotations", _translate_mne_text),
    Dialect("MNE CSV", r"^onset\tduration\tdescription(\tch_names)?\n\d{4}-"),
    Dialect("RemLogic", r"^remlogic|\btime \[hh:mm:ss.*\tevent", stage_heading="event"),
    Dialect("Domino", r"^signal id:|^rate: \d+ s$"),
    Dialect("Noxturnal", r"^\[\]\t\[\]"),
    Dialect("Wonambi", r"^wonambi v"),
    Dialect("YASA", r"^(epoch)?\tstage\tconfidence$"),
    Dialect("HMC", r"^date\ttime\trecording onset\t"),
    Dialect("BOAS", r"\tstage_hum\b", stage_heading="stagehum", coding="aasm"),
    Dialect("BOAS", r"\tstage_ai\b", stage_heading="stageai", coding="aasm", by_model=True),
    Dialect("WSC", r"^epoch\tuser-defined stage", stage_heading="userdefinedstage", coding="wsc"),
    Dialect("BIDS", r"\A\.tsv\nonset\tduration\t"),
    Dialect("pandas", r"\A.*\n(\t0(\t1(\t2)?)?\n0\t|0(\n[^\d\n]\D?.*){3,}\Z)", _drop_pandas_header),
    Dialect("SleepTrip", r"\A.*(\n\d\t[01])+\Z", _add_sleeptrip_header),
)
