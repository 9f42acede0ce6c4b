"""Many files staged into one folder, without loss to what it holds."""

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from stgraph_kd.errors import InputError, listing, printable, warn
from stgraph_kd.files import as_csv
from stgraph_kd.io.recordings.formats import (
    UNREAD_FORMAT,
    DataPaths,
    PathOrName,
    as_paths,
    files_under,
    is_of_unread_format,
    recordings_among,
)
from stgraph_kd.io.recordings.signals import thread_count
from stgraph_kd.ownership import Ledger, digest, open_ledger
from stgraph_kd.progress import log, progress_bar
from stgraph_kd.runs import Run
from stgraph_kd.runs.origins import find_origin, note_table
from stgraph_kd.staging.lights import LightsTime, lights_columns
from stgraph_kd.staging.result import Staging
from stgraph_kd.staging.review import Stretch
from stgraph_kd.staging.stager import Stager

STATISTICS_TABLE = "sleep_statistics.csv"
_STRETCHES_SHOWN = 3


@dataclass
class StagedFiles:
    #: The CSV written for each recording.
    written: dict[Path, Path] = field(default_factory=dict)
    #: Why each of the others could not be staged.
    failed: dict[Path, str] = field(default_factory=dict)
    statistics: dict[Path, dict[str, float | None]] = field(default_factory=dict)
    #: The stretches of each that are most worth a scorer's look.
    review: dict[Path, list[Stretch]] = field(default_factory=dict)
    #: False if the student's confidence was not fitted to a scorer's labels.
    is_calibrated: bool = True
    #: The channels that each was staged from.
    channels: dict[Path, tuple[str, ...]] = field(default_factory=dict)
    #: For a packaged student, a short account of its training data and its limits.
    about: str = ""

    def describe(self, recording: Path) -> str:
        night = self.statistics[recording]
        parts = [f"{night['total_sleep']:g} of {night['time_in_bed']:g} minutes asleep"]
        if self.about:  # Such a student has picked its channel by itself.
            parts.insert(0, f"from {listing(self.channels[recording])}")
        if night["minutes_unscored"]:
            parts.append(f"{night['minutes_unscored']:g} unscored")
        if night["confidence"] is not None:
            remark = "" if self.is_calibrated else " (not calibrated)"
            parts.append(f"confidence {night['confidence']:.0f} %{remark}")
        if worthiest := self.review[recording][:_STRETCHES_SHOWN]:
            parts.append(f"review epochs {listing(f'{a}-{b - 1}' for a, b, _ in worthiest)} first")
        return f"{self.written[recording]}: {'; '.join(parts)}"


def stage(
    model: PathOrName,
    files: DataPaths,
    out: PathOrName,
    *,
    channels: Sequence[str] = (),
    edf: bool = False,
    picture: bool = False,
    lights_off: LightsTime = None,
    lights_on: LightsTime = None,
    four_stages: bool = False,
) -> StagedFiles:
    """Stage files and folders into `out`: a CSV a night, and one table of sleep statistics.

    A file that cannot be staged is listed in the result and does not stop the others.

    Args:
        model: A run folder, an exported `.onnx` file, `"sleep-edf"` or `"sleep-edf-live"`.
        files: Recordings, feature nights, or folders of them.
        out: A folder, which holds the stages of one model only.
        channels: Where the recordings call a channel otherwise: `"C3-M2=its label"`.
        edf: Also write EDF+ annotations.
        picture: Also draw the hypnogram and the probabilities.
        lights_off: A clock time, or seconds from the start. By default, from the annotations.
        lights_on: Likewise.
        four_stages: Give wake, light sleep, deep sleep and REM.
    """
    recordings = _recordings(files)
    # Several nights get a thread each, and a single one gets them all.
    stager = Stager(model, channels=channels, threads=int(len(recordings) > 1))
    if Path(out).is_file():
        raise InputError(f"{out} is a file. Give --out a folder.")
    mark = b"in four stages" if four_stages else b""
    folder = _StagedFolder(Path(out), digest(stager.path.read_bytes() + mark), _run_of(stager))

    def attempt(path: Path) -> Staging | InputError:
        try:
            return stager.stage_quietly(path, lights_off, lights_on, four_stages)
        except InputError as error:
            return error

    warn(*stager.warnings)
    staged = StagedFiles(is_calibrated=stager.card.calibrated is not False, about=stager.card.about)
    try:
        with progress_bar(
            len(recordings), "staging", "night", shown=len(recordings) > 1
        ) as progress:
            for path, staging in zip(recordings, _a_few_ahead(attempt, recordings), strict=True):
                progress.update()
                if isinstance(staging, InputError):
                    staged.failed[path] = str(staging)
                    continue
                warn(*staging.doubts)
                contents = {".csv": staging.as_csv()}
                if edf:
                    contents[".predicted.edf"] = staging.as_edf()
                if picture:
                    contents[".predicted.png"] = staging.as_png()
                staged.written[path] = folder.add(path, staging, contents)
                staged.statistics[path] = staging.statistics
                staged.channels[path] = staging.channels
                staged.review[path] = staging.review
    finally:
        if staged.written:
            folder.write_table()
    return staged


def _run_of(stager: Stager) -> Run | None:
    try:
        return find_origin(stager.path, None)
    except InputError:
        return None


def _a_few_ahead[T](work: Callable[[Path], T], paths: Sequence[Path]) -> Iterator[T]:
    """`map` in threads. The pool's own would run ahead without bound, and keep every result."""
    with ThreadPoolExecutor(threads := thread_count()) as pool:
        pending: deque[Future[T]] = deque()
        for path in paths:
            pending.append(pool.submit(work, path))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _recordings(data: DataPaths) -> list[Path]:
    found: dict[Path, Path] = {}
    for path in as_paths(data):
        files = files_under(path) if path.is_dir() else []
        inside = recordings_among(files) if path.is_dir() else [path]
        unread = listing(printable(file.name) for file in files if is_of_unread_format(file))
        if not inside:
            raise InputError(f"{path} holds no recordings that we read. {unread}".strip())
        if unread:
            warn(f"Left out, since {UNREAD_FORMAT}: {unread}.")
        found |= {each.resolve(): each for each in inside}
    return list(found.values())


class _StagedFolder:
    """In its ledger a file is about a model and a night, and a night's CSV notes its table row."""

    def __init__(self, path: Path, model: str, run: Run | None) -> None:
        self._path = path
        self._run = run
        self._model = model
        self._names_given: set[str] = set()

    def add(self, recording: Path, staging: Staging, contents: dict[str, bytes]) -> Path:
        """Write a night's files, whose endings are the keys, under the first name that is free."""
        about = f"{self._model} {staging.fingerprint}"
        source = digest(bytes(recording.resolve()))
        with open_ledger(self._path) as ledger:
            self._check(ledger)
            earlier = [name for name, note in ledger.files_about(about) if source in note]
            name = self._free_name(ledger, _names(recording, earlier), about, list(contents))
            self._names_given.add(name.casefold())
            run = self._run and str(self._run.path.resolve())
            note = json.dumps({"source": source, "row": _row(name, recording, staging), "run": run})
            for ending, content in contents.items():
                ledger.write(name + ending, content, about, note if ending == ".csv" else "")
        if self._run:
            note_table(staging.probabilities, self._run)
        if name != printable(recording.stem) and f"{name}.csv" not in earlier:
            log.warning(
                f"{self._path / recording.stem}.* is another night's or has been changed, so "
                f"{recording} is written as {name}.csv."
            )
        return self._path / f"{name}.csv"

    def write_table(self) -> None:
        with open_ledger(self._path) as ledger:
            self._check_table(ledger)
            # A night whose file was corrected, and which was then staged again, is listed once.
            notes = [(about, json.loads(note)) for _, about, note in ledger.entries() if note]
            rows = {(about, note["source"]): note["row"] for about, note in notes}
            ordered = sorted(rows.values(), key=lambda row: row["night"])
            headings = list(max(ordered, key=len))
            table = [headings, *([row.get(key) for key in headings] for row in ordered)]
            ledger.write(STATISTICS_TABLE, as_csv(table).encode(), self._model)

    def _check(self, ledger: Ledger) -> None:
        # Once a night of ours is there, no other model's command can have come in.
        if self._names_given:
            return
        if any(not about.startswith(self._model) for _, about, _ in ledger.entries()):
            raise InputError(
                f"{self._path} holds another model's stages, or another number of them. Choose "
                "another --out."
            )
        self._check_table(ledger)

    def _check_table(self, ledger: Ledger) -> None:
        if not ledger.may_write(STATISTICS_TABLE, self._model):
            raise InputError(
                f"{self._path / STATISTICS_TABLE} is not as stage left it. Move it, or choose "
                "another --out."
            )

    def _free_name(
        self, ledger: Ledger, names: Iterable[str], about: str, endings: list[str]
    ) -> str:
        taken = self._names_given | {Path(STATISTICS_TABLE).stem}
        return next(
            name
            for name in names
            if name.casefold() not in taken
            and all(ledger.may_write(name + ending, about) for ending in endings)
        )


def _names(recording: Path, earlier: list[str]) -> Iterator[str]:
    """For a night's files, the best first: what it had before, its stem, and longer ones."""
    yield from (file.removesuffix(".csv") for file in reversed(earlier))
    yield printable(recording.stem)
    longer = printable(f"{recording.resolve().parent.name}_{recording.stem}")
    yield longer
    yield from (f"{longer}_{number}" for number in count(2))


def _row(name: str, recording: Path, staging: Staging) -> dict[str, object]:
    figures = {key: value and round(value, 2) for key, value in staging.statistics.items()}
    # Folders are often named after patients, and the table is passed around.
    doubts = " ".join(staging.doubts).replace(printable(str(recording)), printable(recording.name))
    fragile = {key: "none" if v is None else v for key, v in staging.fragile_statistics.items()}
    return {
        "night": name,
        **figures,
        **lights_columns(staging.in_bed),
        "doubts": doubts,
        "unsure": "; ".join(f"{key} may be {value}" for key, value in fragile.items()),
        "calibrated": "yes" if staging.is_calibrated else "no",
        "channels": ", ".join(staging.channels),
    }
