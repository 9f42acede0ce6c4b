"""The command `inspect`, which shows how a cohort is read and what training would use."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stgraph_kd.config import ReadingSettings
from stgraph_kd.config.parsing import make_settings
from stgraph_kd.errors import InputError, listing, pluralise, printable
from stgraph_kd.io.cohorts.cohort import Cohort, CohortNight
from stgraph_kd.io.cohorts.discovery import files_in
from stgraph_kd.io.cohorts.opening import open_cohort
from stgraph_kd.io.hypnograms.formats import HYPNOGRAM_SUFFIXES
from stgraph_kd.io.label_check import label_check_features
from stgraph_kd.io.montage import Montage, Pick
from stgraph_kd.io.recordings.formats import DataPaths
from stgraph_kd.report.cells import as_one_line, as_text
from stgraph_kd.sleep import EPOCH_SECONDS, STAGE_NAMES, UNSCORED


@dataclass(frozen=True)
class Inspection:
    """What `stgraph_kd.inspect` has found. Printing it gives the text that the command shows."""

    #: For each usable night: its name, subject, hypnogram, channels, rates, hours and stage counts.
    nights: list[dict[str, Any]]
    #: Warnings about nights that would be used anyway.
    doubts: list[str]
    #: Why each of the other nights cannot be used.
    faults: list[str]
    #: Lines that say which nights, subjects and channels training would use.
    summary: list[str]
    #: How the hypnograms were read. Nights that were read alike are listed together.
    labels: list[str] = field(default_factory=list)
    #: Which signals make up each channel, and why the others are not used.
    signals: list[str] = field(default_factory=list)
    #: The files in the data folders that belong to no night.
    unused_files: list[str] = field(default_factory=list)
    #: The HTML page of spectrograms, if one was asked for.
    picture: Path | None = None

    def __str__(self) -> str:
        parts = []
        if self.nights:
            rows = [list(night.values()) for night in self.nights]
            parts.append(as_text([list(self.nights[0]), *rows], left=3))
        for title, lines in (
            ("Labels", self.labels),
            ("Signals", self.signals),
            ("Files that are not used", self.unused_files),
            ("Doubts", self.doubts),
            ("Unusable", self.faults),
            ("Training would use", self.summary),
        ):
            if lines:
                parts.append("\n  ".join([f"{title}:", *map(as_one_line, lines)]))
        if self.picture:
            parts.append(f"Pictures: {self.picture}")
        return "\n\n".join(parts)


class _ExaminedNight(NamedTuple):
    night: CohortNight
    picks: list[Pick]
    amplitudes: dict[str, float]
    label_mismatch: str | None
    #: A channel's name and its spectrogram, if pictures are asked for.
    image: tuple[str, NDArray[np.float16]] | None


def inspect(
    data: DataPaths,
    *,
    picture: bool = False,
    out: str | PathLike[str] | None = None,
    **options: Any,
) -> Inspection:
    """Read every night of a cohort as training would, and check its labels against its signal.

    Args:
        data: Folders of nights, manifests or recordings.
        picture: Whether to write an HTML page with each night's spectrogram under its hypnogram.
        out: The file for that page. By default `inspection.html`, numbered if that name is taken.
        **options: The fields of `stgraph_kd.config.ReadingSettings`.

    Returns:
        An object that prints as the command's output. `nights` has a row for each usable night,
        `doubts` the warnings, and `faults` the reason for each unusable night. `labels`, `signals`,
        `unused_files` and `summary` are lines of text, and `picture` is the page's path or None.
    """
    if out is not None and not (picture and Path(out).suffix.lower() in (".html", ".htm")):
        raise InputError("--out names the page that --picture writes, and ends in .html.")
    reading = make_settings(ReadingSettings, options)
    cohort = open_cohort(data, reading, unscored_too=True)
    unused = _describe_unused_files(data, cohort)
    try:
        if cohort.nights:
            cohort.choose_channels(reading.channels)
    except InputError as error:
        return Inspection([], cohort.doubts, [*cohort.faults, str(error)], [], unused_files=unused)

    examined = cohort.map_nights(lambda night: _examine(night, cohort, picture), "reading")
    cohort.note_unusual_gains([result.amplitudes for result in examined])
    page = _write_spectrogram_page(examined, out) if picture and examined else None
    mismatches = {id(result.night): result.label_mismatch for result in examined}
    cohort.map_nights(
        lambda night: cohort.check_label_mismatch(night, mismatches[id(night)]), "checking"
    )
    usable = set(map(id, cohort.nights))
    labels = _group_nights_by_lines(
        (result.night, _label_lines(result.night)) for result in examined
    )
    signals = _group_nights_by_lines(
        (result.night, _signal_lines(result.night.opened.montage, result.picks))
        for result in examined
    )
    for result in examined:
        signals += result.night.opened.recording.remarks
    return Inspection(
        nights=[_table_row(result) for result in examined if id(result.night) in usable],
        doubts=cohort.doubts,
        faults=cohort.faults,
        summary=_training_summary(cohort),
        labels=labels,
        signals=signals,
        unused_files=unused,
        picture=page,
    )


def _examine(night: CohortNight, cohort: Cohort, picture: bool) -> _ExaminedNight:
    """Read a night, and return its amplitudes, any label mismatch and perhaps its spectrogram.

    A mismatch is a message that the hypnogram does not fit the signals.
    """
    opened = night.opened
    picks = opened.pick(cohort.channels[night.source.cohort])
    amplitudes: dict[str, float] = {}
    mismatch = None
    image = None
    for columns, part in opened.read_channel_groups(picks):
        amplitudes.update(zip(part.channels, part.amplitudes.tolist(), strict=True))
        if columns.start == 0:
            mismatch = night.label_mismatch(label_check_features(part, opened.feature_names))
        if columns.start == 0 and picture:
            from stgraph_kd.report.inspection import spectrogram

            image = spectrogram(part)
    return _ExaminedNight(night, picks, amplitudes, mismatch, image)


def _write_spectrogram_page(
    examined: Sequence[_ExaminedNight], out: str | PathLike[str] | None
) -> Path:
    """Write an HTML page of each night's spectrogram and hypnogram, and return its path."""
    from stgraph_kd.report.inspection import Panel, write_page

    panels = [
        Panel(
            title=f"{printable(night.source.recording.name)}, of {night.source.subject}",
            stages=night.opened.stages,
            channel=image[0],
            image=image[1],
            is_spectrum=not night.opened.features,
            label_mismatch=mismatch,
            doubts=night.opened.recording.notes,
        )
        for night, _, _, mismatch, image in examined
        if image
    ]
    return write_page(panels, None if out is None else Path(out))


def _table_row(examined: _ExaminedNight) -> dict[str, Any]:
    """Return a night's row of the printed table, with its number of epochs in each stage."""
    source = examined.night.source
    opened = examined.night.opened
    montage = opened.montage
    used = {index for pick in examined.picks for index, _ in pick.terms}
    rates = sorted({rate for index, rate in enumerate(montage.rates) if index in used})
    counts = np.bincount(opened.stages % len(STAGE_NAMES), minlength=len(STAGE_NAMES))
    return {
        "night": printable(source.recording.name),
        "subject": source.subject,
        "hypnogram": _hypnogram_name(examined.night),
        "channels": f"{len(examined.picks)} of {len(montage.labels)}",
        "Hz": "/".join(f"{rate:.4g}" for rate in rates) or "features",
        "hours": f"{len(opened.stages) * EPOCH_SECONDS / 3600:.1f}",
        **dict(zip(STAGE_NAMES, counts.tolist(), strict=True)),
    }


def _hypnogram_name(night: CohortNight) -> str:
    """Return the name of a night's hypnogram file, or of the model's table that labels it.

    It is "its own" where the recording's annotations hold the stages, and else "none".
    """
    source = night.source
    # A model's uncorrected stages serve as labels only in a night that is listed for training.
    tables = [
        prediction.files[0]
        for prediction in night.external_predictions
        if prediction.is_corrected or source.part == "train"
    ]
    path = source.hypnogram or next(iter(tables), None)
    if path is None:
        return "its own" if night.by_scorer.any() else "none"
    is_beside = path.parent == source.recording.parent
    return printable(path.name if is_beside else "/".join(path.parts[-2:]))


def _label_lines(night: CohortNight) -> list[str]:
    """Return lines that say whose labels a night has, and how its hypnogram was read."""
    parse_log = night.opened.parse_log
    if any(prediction.is_corrected for prediction in night.external_predictions):
        if night.is_scored:
            return ["a model's stages, all of which a scorer has changed or checked"]
        return ["a model's stages, of which a scorer has changed or checked those counted above"]
    if parse_log is None:
        return [
            "only a model's stages, which are no labels" if night.source.model_files else "none"
        ]
    details = [f"read as {parse_log.dialect}", *parse_log.columns]
    if night.scorings:
        details.append(f"scored by {listing(night.scorings)}")
    if not night.is_scored:
        details.append("too scattered to test against")
    if night.source.coding:
        details.append(f"coding {night.source.coding}")
    return [", ".join(details), *(f"passed over {skipped}" for skipped in parse_log.passed_over)]


def _signal_lines(montage: Montage, picks: Sequence[Pick]) -> list[str]:
    """Return lines that say which signals make up each channel, and why the others are unused.

    Each of `picks` is one channel, as a signed sum of the signals that the file stores.
    """

    def formula(pick: Pick) -> str:
        stored = " ".join(
            f"minus {montage.labels[index]}" if sign < 0 else montage.labels[index]
            for index, sign in pick.terms
        )
        return pick.name if stored == pick.name else f"{pick.name} from {stored}"

    used = {index for pick in picks for index, _ in pick.terms}
    reasons = defaultdict(list)
    for index, (label, channel) in enumerate(zip(montage.labels, montage.channels, strict=True)):
        if index in used:
            continue
        if channel.kind == "other" and montage.rates:
            reasons["not known as EEG, EOG or chin"].append(label)
        elif not montage.is_usable(index):
            reasons["sampled too slowly or too fast"].append(label)
        else:
            reasons["not among the cohort's channels"].append(label)
    passed = [f"passed over as {why}: {listing(labels, 40)}" for why, labels in reasons.items()]
    return [listing(map(formula, picks), 40), *passed]


def _group_nights_by_lines(descriptions: Iterable[tuple[CohortNight, list[str]]]) -> list[str]:
    """Return each distinct description once, indented under the names of the nights it fits."""
    nights = defaultdict(list)
    for night, description in descriptions:
        nights[tuple(description)].append(printable(night.source.recording.name))
    lines = []
    for shared_lines, names in nights.items():
        lines.append(f"{listing(names, 3)}:")
        lines += [f"  {line}" for line in shared_lines]
    return lines


def _describe_unused_files(data: DataPaths, cohort: Cohort) -> list[str]:
    """Return lines about the files in `data` that belong to none of the cohort's nights."""
    accounted = {path.resolve() for path in cohort.files}
    # Companion files hold a part of a recording, or describe its channels, codes or subjects.
    companion = re.compile(r".*\.(fdt|eeg|vmrk)|.*_channels\.tsv|.*_events\.json|participants\.tsv")
    unused = [
        path
        for path in files_in(data)
        if path.resolve() not in accounted and not companion.fullmatch(path.name)
    ]
    tables = [path for path in unused if path.suffix.lower() in HYPNOGRAM_SUFFIXES]
    suffixes = Counter(path.suffix.lower() or "no suffix" for path in set(unused) - set(tables))
    lines = list(cohort.remarks)
    if tables:
        names = listing((printable(path.name) for path in tables), 6)
        lines.append(f"tables that are no night's hypnogram: {names}")
    if suffixes:
        counts = listing(f"{count} {suffix}" for suffix, count in sorted(suffixes.items()))
        lines.append(f"neither a night nor a hypnogram: {printable(counts)}")
    return lines


def _training_summary(cohort: Cohort) -> list[str]:
    """Return lines that say which nights, subjects and channels a training would use."""
    lines = []
    for name, channels in cohort.channels.items():
        nights = [night for night in cohort.nights if night.source.cohort == name]
        if not nights:
            continue
        layouts = ", ".join(sorted({night.source.layout for night in nights}))
        subjects = {night.source.subject for night in nights}
        scored = sum(int((night.stages != UNSCORED).sum()) for night in nights)
        minutes = {night.wake_minutes for night in nights} - {None}
        wake = f"trimmed to {minutes.pop():g} minutes around sleep" if minutes else "not trimmed"
        lines += [
            f"{name} ({layouts}): {pluralise(len(nights), 'night')} of "
            f"{pluralise(len(subjects), 'subject')}, {scored:,} scored epochs",
            f"  channels: {', '.join(channels)}",
            f"  wake: {wake}",
        ]
        joined = [channel for channel in cohort.companion_channels if channel in channels]
        if joined:
            lines.append(f"  the student's channels, from the joined files: {', '.join(joined)}")
    partly = [n.source.name for n in cohort.nights if n.by_scorer.any() and not n.is_scored]
    if partly:
        lines.append(
            f"A scorer has staged only parts of {pluralise(len(partly), 'night')}: "
            f"{listing(partly, 3)}. Such nights would teach, but no accuracy would be measured on "
            "them."
        )
    unscored = [night.source.name for night in cohort.nights if not night.by_scorer.any()]
    if unscored:
        lines.append(
            f"There are no scorer's stages for {pluralise(len(unscored), 'night')}: "
            f"{listing(unscored, 3)}. Put a hypnogram of the same name beside each, or give "
            "--pretrained yasa or --teacher-outputs, or name them as --unlabelled."
        )
    if lines and cohort.faults:
        lines.append("It would stop for the unusable nights, unless given --skip-bad.")
    return lines
