"""The reader of EDF, EDF+ and BDF files (Kemp et al. 1992; Kemp and Olivan 2003).

General readers join gaps, ignore decimal commas, or refuse a file for one Latin-1 comment, and
leave no way to see that they did. The format is a fixed header and a matrix, so it is read here.
"""

import math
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

#: One signal's header fields, by their names in `_FIELD_WIDTHS`.
Fields = dict[str, str]


def _field_text(field: bytes) -> str:
    # The standard says ASCII, or UTF-8 in annotations. Bytes that are neither are Latin-1.
    return printable(field.decode("utf-8", "surrogateescape")).strip(" \x00")


def _header_number(path: Path, text: str, what: str) -> float:
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?0?[012]?\d)?", text):
        raise InputError(f"{path}: its header is damaged: the {what} is {text!r}. Export it again.")
    return float(text.replace(",", "."))


def _parse_start_time(header: bytes) -> datetime | None:
    """Return the start date and time in an EDF header, or None if they are blank or unset."""
    try:
        hour, minute, second = map(int, re.findall(r"\d+", _field_text(header[176:184])))
        start_time = time(hour, minute, second)
    except ValueError:
        return None
    try:
        day, month, year = map(int, re.findall(r"\d+", _field_text(header[168:176])))
        start_date = date(year + (1900 if year >= 85 else 2000), month, day)
    except ValueError:  # Anonymisers blank the date, and leave the time.
        start_date = UNKNOWN_DATE
    clock = datetime.combine(start_date, start_time)
    return None if clock == datetime.combine(UNKNOWN_DATE, time()) else clock


@dataclass(frozen=True)
class _Records:
    """A file's data records as a byte matrix, memory-mapped in parts so that memory is released."""

    path: Path
    #: The position of the first record in the file, in bytes.
    offset: int
    count: int
    sample_bytes: int
    #: The byte at which each signal begins within a record, and lastly the record's length.
    bounds: list[int]
    #: Within `kept_mapped`, all records' bytes and where they begin in the file.
    kept: list[tuple[NDArray[np.uint8], int]] = field(default_factory=list)

    @contextmanager
    def kept_mapped(self) -> Iterator[None]:
        self.kept.append((self._map().ravel(), self.offset))
        try:
            yield
        finally:
            self.kept.pop()

    def _map(self) -> NDArray[np.uint8]:
        """Return the EDF file's data records as a memory map, [record, byte]."""
        shape = self.count, self.bounds[-1]
        if self.kept:
            whole, offset = self.kept[0]
            return np.ndarray(shape, np.uint8, whole, self.offset - offset)
        with as_input_error(self.path, "EDF"):
            return np.memmap(self.path, np.uint8, "r", self.offset, shape)

    def bytes_of(self, index: int) -> NDArray[np.uint8]:
        """Return a copy of the bytes of signal `index`, [record, byte]."""
        columns = slice(self.bounds[index], self.bounds[index + 1])
        step = max(1, _MAPPED_BYTES // self.bounds[-1])
        raw = np.empty((self.count, columns.stop - columns.start), np.uint8)
        for first in range(0, self.count, step):
            stop = min(first + step, self.count)
            raw[first:stop] = self.part(first, stop)._map()[:, columns]
        return raw

    def first_bytes_of(self, index: int) -> bytes:
        """Return the bytes of signal `index` in the first record."""
        return self.part(0, 1).bytes_of(index).tobytes()

    def part(self, first: int, stop: int) -> _Records:
        return replace(self, offset=self.offset + first * self.bounds[-1], count=stop - first)

    def samples_per_record(self, index: int) -> int:
        return (self.bounds[index + 1] - self.bounds[index]) // self.sample_bytes

    def digital_samples(self, index: int) -> NDArray[np.signedinteger]:
        """Return the stored integers of signal `index`, [sample]."""
        raw = self.bytes_of(index)
        if self.sample_bytes == 2:
            return raw.view("<i2").ravel()
        # BDF's 24 bits go into the top of 32, so that shifting them back extends the sign.
        wide = np.zeros((self.count, raw.shape[1] // 3, 4), np.uint8)
        wide[..., 1:] = raw.reshape(self.count, -1, 3)
        return wide.view("<i4").ravel() >> 8


def _read_header(path: Path) -> tuple[bytes, list[Fields]]:
    """Return an EDF file's fixed header, and the header fields of each signal."""
    with as_input_error(path, "EDF"), path.open("rb") as file:
        header = file.read(HEADER_BLOCK_BYTES)
        if header.lstrip(b"\xef\xbb\xbf \r\n\t").lower().startswith((b"<!doctype", b"<html")):
            raise InputError(f"{path} is a web page, not a recording. Sign in and download again.")
        if len(header) < HEADER_BLOCK_BYTES or not header.startswith((b"0", b"\xffBIOSEMI")):
            raise InputError(f"{path} does not begin as EDF or BDF does. Check the download.")
        count = int(_header_number(path, _field_text(header[252:]), "number of signals"))
        if not 0 < count <= MAX_STORED_SIGNALS:
            raise InputError(f"{path} has {count} signals; 1 to {MAX_STORED_SIGNALS} can be read.")
        signals: list[Fields] = [{} for _ in range(count)]
        for name, width in _FIELD_WIDTHS.items():
            for fields in signals:
                fields[name] = _field_text(file.read(width))
    return header, signals


def _locate_records(path: Path, header: bytes, signals: list[Fields], notes: list[str]) -> _Records:
    """Return the file's complete data records, and add to `notes` if it declares another count."""
    sample_bytes = 3 if header[0] == 0xFF else 2
    samples = [
        int(_header_number(path, fields["samples"], "number of samples")) for fields in signals
    ]
    offset = HEADER_BLOCK_BYTES * (1 + len(signals))
    if min(samples) < 0 or not sum(samples):
        raise InputError(f"{path}: its header is damaged: a record has {min(samples)} samples.")
    bounds = [0, *(sample_bytes * np.cumsum(samples, dtype=object))]
    present = (path.stat().st_size - offset) // bounds[-1]
    declared = int(_header_number(path, _field_text(header[236:244]), "number of records"))
    if present < 1:
        raise InputError(f"{path} ends before its first record. Copy or download it again.")
    if declared > present:
        notes.append(f"it is cut short: only {present} of its {declared} records are there.")
    elif 0 < declared < present - 1:
        notes.append(f"{present - declared} records after the {declared} declared are ignored.")
    # Recorders write -1 or 0 until they close the file.
    count = min(declared, present) if declared > 0 else present
    return _Records(path, offset, count, sample_bytes, bounds)


def _read_record_onsets(records: _Records, column: int) -> Seconds:
    """Return each record's onset in seconds, from its time stamp in annotation signal `column`."""
    stamps = [_ANNOTATION_LIST.match(row.tobytes()) for row in records.bytes_of(column)[:, :64]]
    if not all(stamps):
        raise InputError(f"{records.path}: a record has lost its time stamp. Export it again.")
    return np.array([float(stamp[1].replace(b",", b".")) for stamp in stamps if stamp])


def _find_stretches(path: Path, onsets: Seconds, record_seconds: float) -> list[tuple[int, float]]:
    """Return the first record and the onset in seconds of each gapless stretch of an EDF+ file."""
    stretches = [(0, 0.0)]
    for index, onset in enumerate(onsets.tolist()):
        first, stretch_onset = stretches[-1]
        lag = onset - stretch_onset - (index - first) * record_seconds
        if lag < -max(_JITTER_SECONDS, record_seconds / 2):
            raise InputError(f"{path}: its records overlap at {onset:g} s. Export it again.")
        if abs(lag) > _JITTER_SECONDS:
            stretches.append((index, onset))
    return stretches


def _load_samples(
    records: _Records,
    index: int,
    fields: Fields,
    sfreq: float,
    stretches: list[tuple[int, float]],
    part: slice,
) -> Samples:
    """Return the slice `part` of signal `index` in its physical unit, with zeros in the gaps.

    `stretches` holds the first EDF record and the onset in seconds of each part without a gap.
    """
    low, high, digital_low, digital_high = (
        _header_number(records.path, fields[name], f"{name} of {fields['label']}")
        for name in ("physical minimum", "physical maximum", "digital minimum", "digital maximum")
    )
    if low == high or digital_low == digital_high:
        raise InputError(
            f"{records.path}: {fields['label']!r} cannot be calibrated, since its header gives it "
            "a range of zero. Leave it out with --channels, or export the file again."
        )
    gain = (high - low) / (digital_high - digital_low)
    per_record = records.samples_per_record(index)
    end_records = [*(first for first, _ in stretches[1:]), records.count]
    spans = []
    for (first_record, onset), end_record in zip(stretches, end_records, strict=True):
        span_start = max(round(onset * sfreq), 0)
        span_stop = span_start + (end_record - first_record) * per_record
        spans.append((first_record, span_start, span_stop))
    start, stop, _ = part.indices(max(span_stop for _, _, span_stop in spans))
    check_size(records.path, 1, stop - start)
    timeline = np.zeros(max(stop - start, 0), np.float32)
    for first_record, span_start, span_stop in spans:
        length = min(span_stop, stop) - max(span_start, start)
        if length <= 0:
            continue
        skipped_records, skipped_samples = divmod(max(start - span_start, 0), per_record)
        first = first_record + skipped_records
        wanted = records.part(first, first + math.ceil((skipped_samples + length) / per_record))
        digital = wanted.digital_samples(index)[skipped_samples:][:length]
        samples = timeline[max(span_start - start, 0) :][:length]
        np.multiply(digital, gain, out=samples, dtype=np.float32)
        samples += np.float32(low - gain * digital_low)
    return timeline


def _read_annotations(records: _Records, columns: list[int], origin: float) -> Iterator[Event]:
    """Yield the events in the annotation signals `columns`, with onsets counted from `origin`."""
    for column in columns:
        for onset, duration, texts in _ANNOTATION_LIST.findall(records.bytes_of(column).tobytes()):
            for text in filter(None, texts.split(b"\x14")):
                yield Event(
                    float(onset.replace(b",", b".")) - origin,
                    float(duration.replace(b",", b".") or "nan"),
                    # EDFbrowser and MNE append the channel that an annotation is linked to.
                    _field_text(text).partition("@@")[0],
                )


def _header_range(fields: Fields, kind: str) -> tuple[float, float] | None:
    """Return a signal's "physical" or "digital" range in ascending order, or None if damaged."""
    try:
        ends = [float(fields[f"{kind} {end}"].replace(",", ".")) for end in ("minimum", "maximum")]
    except ValueError:
        return None
    return min(ends), max(ends)


def _quantisation_step(fields: Fields) -> float:
    low, high = _header_range(fields, "physical") or (0, 0)
    digital_low, digital_high = _header_range(fields, "digital") or (0, 0)
    return (high - low) / max(digital_high - digital_low, 1)


def open_edf(path: Path) -> Recording:
    """Open an EDF, EDF+ or BDF file. Each signal keeps its own rate, and gaps stay in place."""
    header, signals = _read_header(path)
    record_seconds = _header_number(path, _field_text(header[244:252]), "duration of a record")
    # The label is "EDF Annotations" or "BDF Annotations".
    annotations = [i for i, f in enumerate(signals) if f["label"][1:].lower() == "df annotations"]
    data = [index for index in range(len(signals)) if index not in annotations]
    if data:
        if record_seconds <= 0:
            raise InputError(f"{path}: its header is damaged: a record lasts {record_seconds} s.")
        declared_records = _header_number(path, _field_text(header[236:244]), "length")
        check_duration(path, record_seconds * declared_records)
    doubts: list[str] = []
    records = _locate_records(path, header, signals, doubts)

    origin = 0.0
    stretches = [(0, 0.0)]
    is_discontinuous = header[195:197] == b"+D"
    if annotations and data and is_discontinuous:
        onsets = _read_record_onsets(records, annotations[0])
        origin = onsets[0]
        stretches = _find_stretches(path, onsets - onsets[0], record_seconds)
    elif annotations:
        # EDF+ gives the start's fraction of a second in the first record's time stamp.
        stamp = re.match(rb"\+(0\.\d+)\x14\x14", records.first_bytes_of(annotations[0]))
        origin = float(stamp[1]) if stamp else 0.0
    first_record, last_onset = stretches[-1]
    duration = last_onset + (records.count - first_record) * record_seconds
    check_duration(path, max(duration if data else 0, abs(origin)))

    def signal(index: int) -> Signal:
        fields = signals[index]
        sfreq = records.samples_per_record(index) / record_seconds
        load = partial(_load_samples, records, index, fields, sfreq, stretches)
        rails = _header_range(fields, "physical")
        step = _quantisation_step(fields)
        return Signal(fields["label"], sfreq, fields["unit"], load, rails, step=step)

    clock = _parse_start_time(header)
    recording = Recording(
        name=str(path),
        signals=[signal(index) for index in data],
        duration=duration,
        clock=clock and clock + timedelta(seconds=origin),
        gaps=[
            (onset + (next_first - first) * record_seconds, next_onset)
            for (first, onset), (next_first, next_onset) in pairwise(stretches)
        ],
        events=partial(_read_annotations, records, annotations, origin),
        kept_open=records.kept_mapped,
    )
    for doubt in doubts:
        recording.note(doubt)
    return recording
