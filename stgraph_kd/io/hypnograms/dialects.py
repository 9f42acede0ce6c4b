"""Programs' exports. Each is known by its own marks, and translated for the table reader."""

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
    name: str
    #: Found in the file's suffix and then its rows, in lower case, a line each, with tabs.
    mark: str
    #: Gives rows that mean what their headings say. May raise `ValueError`.
    translate: Callable[[Rows], Rows] = list
    #: The heading of the scorer's stages, where the export has others too.
    stage_heading: str = ""
    #: What its integers mean, where the program fixes that.
    coding: str | None = None
    #: Whether the program is a stager.
    by_model: bool = False


def find_dialect(suffix: str, rows: Rows, of_model: bool = False) -> Dialect:
    """With `of_model`, stagers' dialects are tried first."""
    lines = (suffix, *("\t".join(row.cells).rstrip("\t") for row in rows))
    text = "\n".join(lines).lower()
    dialects = sorted(DIALECTS, key=lambda each: of_model and not each.by_model)
    marked = (each for each in dialects if re.search(each.mark, text, re.MULTILINE))
    return next(marked, Dialect("table", ""))


def _number(row: Row, text: str) -> float:
    if (number := as_number(text)) is None:
        raise ValueError(f"{text!r} in line {row.line} is no number.")
    return number


def _bouts(rows: Rows) -> Rows:
    return [Row(0, ["start", "end", "stage"]), *rows]


def _bouts_by_length(rows: Rows) -> Rows:
    return [Row(0, ["onset", "duration", "stage"]), *rows]


def _pages(labels: Rows, seconds: float) -> Rows:
    return _bouts(
        [
            Row(row.line, [str(at * seconds), str((at + 1) * seconds), row.get(0)])
            for at, row in enumerate(labels)
        ]
    )


def _after(mark: str, rows: Rows) -> Rows:
    last = max(at for at, row in enumerate(rows) if re.match(mark, row.text, re.IGNORECASE))
    return rows[last + 1 :]


def _visbrain(rows: Rows) -> Rows:
    """Its times are the ends of bouts."""
    bouts = []
    start = 0.0
    for row in _after(r"\*", rows):
        if row.cells[0].startswith("#") or row.cells[0].lower() == "stage":
            continue
        end = _number(row, row.get(1))
        if end <= start:
            raise ValueError(f"the bout of line {row.line} ends before it begins.")
        bouts.append(Row(row.line, [str(start), str(end), row.get(0)]))
        start = end
    return _bouts(bouts)


def _elan(rows: Rows) -> Rows:
    """A code for each `time_base` seconds, of which there are `epoch_nb`."""
    fields = {
        row.text.lower().split()[0]: _number(row, row.text.split()[-1])
        for row in rows
        if row.text.lower().startswith(("time_base", "epoch_nb"))
    }
    codes = _after("epoch_list", rows)
    if fields.get("epoch_nb", len(codes)) != len(codes):
        raise ValueError(f"it announces {fields['epoch_nb']:g} labels, and has {len(codes)}.")
    return _pages(codes, fields["time_base"])


def _luna_time(text: str, *, is_stop: bool) -> str:
    if epoch := re.fullmatch(r"e:(?:(\d{1,4}):)?(?:\1:)?(\d{1,9})", text.lower()):
        return str(int(epoch[1] or EPOCH_SECONDS) * (int(epoch[2]) - (not is_stop)))
    if text.startswith("0+") and (elapsed := as_time_of_day(text[2:])) is not None:
        return str(elapsed)
    return text


def _luna(rows: Rows) -> Rows:
    """Six, four or three columns. A stop of `+n` is a duration, and `...` the next row's start."""
    events = []
    for row in rows:
        cells = row.cells if row.width > 1 else row.text.split()
        if row.text.startswith("#") or cells[0].lower() == "class":
            continue
        last = max(column for column, cell in enumerate(cells) if cell)
        start, stop, *_ = [*cells[max(min(last - 1, 3), 1) :], "", ""]
        events.append((Row(row.line, cells), start, stop))
    translated = [Row(0, ["class", "start", "stop", "duration"])]
    next_starts = [start for _, start, _ in events[1:]]
    for (row, start, stop), following in zip(events, [*next_starts, ""], strict=False):
        duration = ""
        if stop.startswith("+"):
            duration = stop[1:]
            stop = ""
        elif stop in ("...", "-"):
            stop = _luna_time(following, is_stop=False)
        elif stop == ".":
            stop = _luna_time(start, is_stop=True)
        cells = [_luna_time(start, is_stop=False), _luna_time(stop, is_stop=True), duration]
        translated.append(Row(row.line, [row.cells[0], *cells]))
    return translated


def _mne_text(rows: Rows) -> Rows:
    """Onsets count from `orig_time`, which a cropped recording leaves behind."""
    for row in rows[:3]:
        if match := re.fullmatch(r"# ?orig_time ?: ?(\d.*)", row.text, re.IGNORECASE):
            origin = datetime.fromisoformat(match[1])
            break
    else:
        return rows

    def dated(row: Row) -> Row:
        if (onset := as_number(row.cells[0])) is None:
            return row
        return Row(row.line, [str(origin + timedelta(seconds=onset)), *row.cells[1:]])

    return [dated(row) for row in rows]


def _pandas(rows: Rows) -> Rows:
    """Unnamed columns are headed by their numbers, which look like a first epoch."""
    return rows[1:]


def _sleeptrip(rows: Rows) -> Rows:
    return [Row(0, ["stage", "artefact flag"]), *rows]


def _usleep_list(rows: Rows) -> Rows:
    """Its first line gives the seconds of a row, and the second the recording's start."""
    page = _number(rows[0], rows[0].text.partition("=")[2].rstrip("s"))
    return _pages([row for row in rows[1:] if not row.text.upper().startswith("START=")], page)


def _wsc_log(rows: Rows) -> Rows:
    """Clock times and texts. The recording begins at a mark, and leaves its pauses out."""
    events = [Row(0, ["onset", "event"])]
    seconds = 0.0
    is_running = False
    before = 0.0
    for row in rows:
        if (clock := as_time_of_day(row.get(0))) is None:
            continue
        # Events may be logged a little out of order.
        seconds += is_running * (
            (clock - before + SECONDS_PER_DAY / 2) % SECONDS_PER_DAY - SECONDS_PER_DAY / 2
        )
        before = clock
        text = row.get(1).upper()
        is_running = text in ("START RECORDING", "RECORDING RESUMED") or (
            is_running and text != "PAUSED"
        )
        events.append(Row(row.line, [f"{seconds:.2f}", text.removeprefix("STAGE - ")]))
    return events


DIALECTS = (
    Dialect("GSSC", r"^hypnogram of .*\nepoch\ttime\tstage", coding="aasm", by_model=True),
    Dialect("U-Sleep", r"^init_sec\tduration_sec\tstage", by_model=True),
    Dialect("U-Sleep", r"\A.*\nepoch=[\d.]+s$", _usleep_list, by_model=True),
    Dialect("U-Sleep", r"\A\.ids\n", _bouts_by_length, by_model=True),
    Dialect("YASA", r"^(epoch|time)?\tyasa$", coding="aasm", by_model=True),
    Dialect("WSC log", r"^[\d:.]+\tstart recording$(?s:.*)\tstage - ", _wsc_log),
    Dialect("Visbrain", r"^\*duration_sec", _visbrain),
    Dialect("Elan", r"^time_base\s", _elan),
    Dialect("Luna", r"^class\tinstance\t|\A\.annot\n(?!(.*\n){0,3}(onset|start|time))", _luna),
    Dialect("MNE text", r"^# ?mne-annotations", _mne_text),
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
    Dialect("pandas", r"\A.*\n(\t0(\t1(\t2)?)?\n0\t|0(\n[^\d\n]\D?.*){3,}\Z)", _pandas),
    Dialect("SleepTrip", r"\A.*(\n\d\t[01])+\Z", _sleeptrip),
)
