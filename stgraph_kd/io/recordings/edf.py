"""EDF, EDF+ and BDF (Kemp et al. 1992; Kemp and Olivan 2003).

General readers join gaps, ignore decimal commas, or refuse a file for one Latin-1 comment, and
leave no way to see that they did. The format is a fixed header and a matrix, so it is read here.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.errors import InputError, as_input_error, printable
from stgraph_kd.io.hypnograms.events import Event
from stgraph_kd.io.hypnograms.hypnogram import Seconds
from stgraph_kd.io.limits import MAX_STORED_SIGNALS, check_duration, check_size
from stgraph_kd.io.recordings.recording import UNKNOWN_DATE, Recording, Samples, Signal

HEADER_BLOCK_BYTES = 256
_FIELD_WIDTHS = {
    "label": 16, "transducer": 80, "unit": 8, "physical minimum": 8, "physical maximum": 8,
    "digital minimum": 8, "digital maximum": 8, "filters": 80, "samples": 8,
}  # fmt: skip
_ANNOTATION_LIST = re.compile(
    rb"([+-]\d{1,12}(?:[.,]\d{0,30})?)(?:\x15(\d{1,12}(?:[.,]\d{0,30})?))?\x14([^\x00]*)"
)
# Records whose stamps differ from the expected by less than this are contiguous.
_JITTER_SECONDS = 0.02
_MAPPED_BYTES = 2**26

Fields = dict[str, str]


def _text(field: bytes) -> str:
    # The standard says ASCII, or UTF-8 in annotations. Bytes that are neither are Latin-1.
    return printable(field.decode("utf-8", "surrogateescape")).strip(" \x00")


def _number(path: Path, text: str, what: str) -> float:
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?0?[012]?\d)?", text):
        raise InputError(f"{path}: its header is damaged: the {what} is {text!r}. Export it again.")
    return float(text.replace(",", "."))


def _clock(header: bytes) -> datetime | None:
    try:
        hour, minute, second = map(int, re.findall(r"\d+", _text(header[176:184])))
        began = time(hour, minute, second)
    except ValueError:
        return None
    try:
        day, month, year = map(int, re.findall(r"\d+", _text(header[168:176])))
        began_on = date(year + (1900 if year >= 85 else 2000), month, day)
    except ValueError:  # Anonymisers blank the date, and leave the time.
        began_on = UNKNOWN_DATE
    clock = datetime.combine(began_on, began)
    return None if clock == datetime.combine(UNKNOWN_DATE, time()) else clock


@dataclass(frozen=True)
class _Records:
    """The matrix of data records, mapped a part at a time so that its pages are let go."""

    path: Path
    offset: int
    count: int
    sample_bytes: int
    bounds: list[int]
    #: Within `kept_mapped`, all records' bytes and where they begin in the file.
    kept: list[tuple[NDArray[np.uint8], int]] = field(default_factory=list)

    @contextmanager
    def kept_mapped(self) -> Iterator[None]:
        self.kept.append((self._rows().ravel(), self.offset))
        try:
            yield
        finally:
            self.kept.pop()

    def _rows(self) -> NDArray[np.uint8]:
        shape = self.count, self.bounds[-1]
        if self.kept:
            whole, offset = self.kept[0]
            return np.ndarray(shape, np.uint8, whole, self.offset - offset)
        with as_input_error(self.path, "EDF"):
            return np.memmap(self.path, np.uint8, "r", self.offset, shape)

    def bytes_of(self, index: int) -> NDArray[np.uint8]:
        """[record, byte] of one signal."""
        columns = slice(self.bounds[index], self.bounds[index + 1])
        step = max(1, _MAPPED_BYTES // self.bounds[-1])
        raw = np.empty((self.count, columns.stop - columns.start), np.uint8)
        for first in range(0, self.count, step):
            stop = min(first + step, self.count)
            raw[first:stop] = self.part(first, stop)._rows()[:, columns]
        return raw

    def first_bytes_of(self, index: int) -> bytes:
        """One signal's part of the first record."""
        return self.part(0, 1).bytes_of(index).tobytes()

    def part(self, first: int, stop: int) -> _Records:
        return replace(self, offset=self.offset + first * self.bounds[-1], count=stop - first)

    def samples_in_each(self, index: int) -> int:
        return (self.bounds[index + 1] - self.bounds[index]) // self.sample_bytes

    def digital(self, index: int) -> NDArray[np.signedinteger]:
        raw = self.bytes_of(index)
        if self.sample_bytes == 2:
            return raw.view("<i2").ravel()
        wide = np.zeros((self.count, raw.shape[1] // 3, 4), np.uint8)
        wide[..., 1:] = raw.reshape(self.count, -1, 3)
        return wide.view("<i4").ravel() >> 8


def _read_header(path: Path) -> tuple[bytes, list[Fields]]:
    with as_input_error(path, "EDF"), path.open("rb") as file:
        header = file.read(HEADER_BLOCK_BYTES)
        if header.lstrip(b"\xef\xbb\xbf \r\n\t").lower().startswith((b"<!doctype", b"<html")):
            raise InputError(f"{path} is a web page, not a recording. Sign in and download again.")
        if len(header) < HEADER_BLOCK_BYTES or not header.startswith((b"0", b"\xffBIOSEMI")):
            raise InputError(f"{path} does not begin as EDF or BDF does. Check the download.")
        count = int(_number(path, _text(header[252:]), "number of signals"))
        if not 0 < count <= MAX_STORED_SIGNALS:
            raise InputError(f"{path} has {count} signals; 1 to {MAX_STORED_SIGNALS} can be read.")
        signals: list[Fields] = [{} for _ in range(count)]
        for name, width in _FIELD_WIDTHS.items():
            for fields in signals:
                fields[name] = _text(file.read(width))
    return header, signals


def _locate_records(path: Path, header: bytes, signals: list[Fields], notes: list[str]) -> _Records:
    sample_bytes = 3 if header[0] == 0xFF else 2
    samples = [int(_number(path, fields["samples"], "number of samples")) for fields in signals]
    offset = HEADER_BLOCK_BYTES * (1 + len(signals))
    if min(samples) < 0 or not sum(samples):
        raise InputError(f"{path}: its header is damaged: a record has {min(samples)} samples.")
    bounds = [0, *(sample_bytes * np.cumsum(samples, dtype=object))]
    present = (path.stat().st_size - offset) // bounds[-1]
    declared = int(_number(path, _text(header[236:244]), "number of records"))
    if present < 1:
        raise InputError(f"{path} ends before its first record. Copy or download it again.")
    if declared > present:
        notes.append(f"it is cut short: only {present} of its {declared} records are there.")
    elif 0 < declared < present - 1:
        notes.append(f"{present - declared} records after the {declared} declared are ignored.")
    # Recorders write -1 or 0 until they close the file.
    count = min(declared, present) if declared > 0 else present
    return _Records(path, offset, count, sample_bytes, bounds)


def _record_onsets(records: _Records, column: int) -> Seconds:
    stamps = [_ANNOTATION_LIST.match(row.tobytes()) for row in records.bytes_of(column)[:, :64]]
    if not all(stamps):
        raise InputError(f"{records.path}: a record has lost its time stamp. Export it again.")
    return np.array([float(stamp[1].replace(b",", b".")) for stamp in stamps if stamp])


def _stretches(path: Path, onsets: Seconds, record_seconds: float) -> list[tuple[int, float]]:
    """The first record and the onset of each stretch without a gap."""
    stretches = [(0, 0.0)]
    for index, onset in enumerate(onsets.tolist()):
        first, began = stretches[-1]
        lag = onset - began - (index - first) * record_seconds
        if lag < -max(_JITTER_SECONDS, record_seconds / 2):
            raise InputError(f"{path}: its records overlap at {onset:g} s. Export it again.")
        if abs(lag) > _JITTER_SECONDS:
            stretches.append((index, onset))
    return stretches


def _load(
    records: _Records,
    index: int,
    fields: Fields,
    sfreq: float,
    stretches: list[tuple[int, float]],
    part: slice,
) -> Samples:
    low, high, digital_low, digital_high = (
        _number(records.path, fields[name], f"{name} of {fields['label']}")
        for name in ("physical minimum", "physical maximum", "digital minimum", "digital maximum")
    )
    if low == high or digital_low == digital_high:
        raise InputError(
            f"{records.path}: {fields['label']!r} cannot be calibrated, since its header gives it "
            "a range of zero. Leave it out with --channels, or export the file again."
        )
    gain = (high - low) / (digital_high - digital_low)
    size = records.samples_in_each(index)
    ends = [*(first for first, _ in stretches[1:]), records.count]
    # Each stretch's first record, and where it begins and ends among the samples.
    placed = [
        (first, began := max(round(onset * sfreq), 0), began + (end - first) * size)
        for (first, onset), end in zip(stretches, ends, strict=True)
    ]
    start, stop, _ = part.indices(max(ended for _, _, ended in placed))
    check_size(records.path, 1, stop - start)
    timeline = np.zeros(max(stop - start, 0), np.float32)
    for first, began, ended in placed:
        if (length := min(ended, stop) - max(began, start)) <= 0:
            continue
        skipped, within = divmod(max(start - began, 0), size)
        wanted = records.part(first + skipped, first + skipped - (within + length) // -size)
        samples = timeline[max(began - start, 0) :][:length]
        np.multiply(wanted.digital(index)[within:][:length], gain, out=samples, dtype=np.float32)
        samples += np.float32(low - gain * digital_low)
    return timeline


def _events(records: _Records, columns: list[int], origin: float) -> Iterator[Event]:
    for column in columns:
        for onset, duration, texts in _ANNOTATION_LIST.findall(records.bytes_of(column).tobytes()):
            for text in filter(None, texts.split(b"\x14")):
                yield Event(
                    float(onset.replace(b",", b".")) - origin,
                    float(duration.replace(b",", b".") or "nan"),
                    # EDFbrowser and MNE append the channel that an annotation is linked to.
                    _text(text).partition("@@")[0],
                )


def _range(fields: Fields, kind: str) -> tuple[float, float] | None:
    try:
        ends = [float(fields[f"{kind} {end}"].replace(",", ".")) for end in ("minimum", "maximum")]
    except ValueError:
        return None
    return min(ends), max(ends)


def _step(fields: Fields) -> float:
    low, high = _range(fields, "physical") or (0, 0)
    digital_low, digital_high = _range(fields, "digital") or (0, 0)
    return (high - low) / max(digital_high - digital_low, 1)


def open_edf(path: Path) -> Recording:
    header, signals = _read_header(path)
    record_seconds = _number(path, _text(header[244:252]), "duration of a record")
    columns = [i for i, f in enumerate(signals) if f["label"][1:].lower() == "df annotations"]
    data = [index for index in range(len(signals)) if index not in columns]
    if data:
        if record_seconds <= 0:
            raise InputError(f"{path}: its header is damaged: a record lasts {record_seconds} s.")
        check_duration(path, record_seconds * _number(path, _text(header[236:244]), "length"))
    doubts: list[str] = []
    records = _locate_records(path, header, signals, doubts)

    origin = 0.0
    stretches = [(0, 0.0)]
    if columns and data and header[195:197] == b"+D":
        onsets = _record_onsets(records, columns[0])
        origin = onsets[0]
        stretches = _stretches(path, onsets - onsets[0], record_seconds)
    elif columns and (
        stamp := re.match(rb"\+(0\.\d+)\x14\x14", records.first_bytes_of(columns[0]))
    ):
        origin = float(stamp[1])
    duration = stretches[-1][1] + (records.count - stretches[-1][0]) * record_seconds
    check_duration(path, max(duration if data else 0, abs(origin)))

    def signal(index: int) -> Signal:
        fields = signals[index]
        sfreq = _number(path, fields["samples"], "number of samples") // 1 / record_seconds
        load = partial(_load, records, index, fields, sfreq, stretches)
        rails = _range(fields, "physical")
        return Signal(fields["label"], sfreq, fields["unit"], load, rails, step=_step(fields))

    clock = _clock(header)
    recording = Recording(
        name=str(path),
        signals=[signal(index) for index in data],
        duration=duration,
        clock=clock and clock + timedelta(seconds=origin),
        gaps=[
            (began + (after - first) * record_seconds, resumed)
            for (first, began), (after, resumed) in pairwise(stretches)
        ],
        events=partial(_events, records, columns, origin),
        kept_open=records.kept_mapped,
    )
    for doubt in doubts:
        recording.note(doubt)
    return recording
