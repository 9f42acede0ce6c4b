"""`stage`, which stages many recordings into one folder and overwrites none of the user's files."""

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
    """The result of `stage`. Each dict has the recordings' paths as its keys."""

    #: The CSV written for each recording.
    written: dict[Path, Path] = field(default_factory=dict)
    #: The error message for each recording that could not be staged.
    failed: dict[Path, str] = field(default_factory=dict)
    #: The sleep statistics of each recording, as in `Staging.statistics`.
    statistics: dict[Path, dict[str, float | None]] = field(default_factory=dict)
    #: The stretches of each recording that a scorer should review, the most doubtful first.
    review: dict[Path, list[Stretch]] = field(default_factory=dict)
    #: The recordings whose confidence is not calibrated, because of the model or their length.
    uncalibrated: set[Path] = field(default_factory=set)
    #: The channels that each recording was staged from.
    channels: dict[Path, tuple[str, ...]] = field(default_factory=dict)
    #: For a packaged student, a short account of its training data and its limits.
    about: str = ""

    def describe(self, recording: Path) -> str:
        """Return the line that the `stage` command prints for one staged recording."""
        night = self.statistics[recording]
        parts = [f"{night['total_sleep']:g} of {night['time_in_bed']:g} minutes asleep"]
        if self.about:  # A packaged student picks its own channel, so say which.
            parts.insert(0, f"from {listing(self.channels[recording])}")
        if night["minutes_unscored"]:
            parts.append(f"{night['minutes_unscored']:g} unscored")
        if night["confidence"] is not None:
            remark = " (not calibrated)" if recording in self.uncalibrated else ""
            parts.append(f"confidence {night['confidence']:.0f} %{remark}")
        stretches = self.review[recording][:_STRETCHES_SHOWN]
        if stretches:
            ranges = listing(f"{start}-{stop - 1}" for start, stop, _ in stretches)
            parts.append(f"review epochs {ranges} first")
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
    """Stage recordings, and write a CSV for each night and one table of sleep statistics.

    A file that cannot be staged is listed in the result and does not stop the others.

    A file in `out` is overwritten only if `stage` wrote it for the same night and model, and it is
    unchanged since. The hidden file `.stgraph_kd.db` records this. Otherwise the new files get the
    name of the recording's folder as a prefix. Several commands may write into one folder at once.

    Args:
        model: A run folder, an exported `.onnx` file, `"sleep-edf"` or `"sleep-edf-live"`.
        files: Recordings, feature nights, or folders of them.
        out: The output folder. It is refused if it holds another model's stages, or if its
            `sleep_statistics.csv` has been edited.
        channels: The labels of channels that the recordings name differently from the model, each
            as `"C3-M2=its label"`.
        edf: Whether to write EDF+ annotations too.
        picture: Whether to draw the hypnogram and the probabilities too.
        lights_off: The start of the sleep statistics, as a clock time or as seconds from the start.
            By default, it comes from the annotations, or else is the start of the recording.
        lights_on: The end of the sleep statistics, in the same form.
        four_stages: Whether to give wake, light sleep, deep sleep and REM.

    Returns:
        An object whose dicts `written` (the CSV's path), `failed` (the error message),
        `statistics`, `review` and `channels` have the recordings' paths as their keys.
    """
    recordings = _find_recordings(files)
    # Several nights get one thread each, and a single night gets all cores.
    stager = Stager(model, channels=channels, threads=1 if len(recordings) > 1 else 0)
    if Path(out).is_file():
        raise InputError(f"{out} is a file. Give --out a folder.")
    model_digest = stager.digest
    if four_stages:
        model_digest = digest(stager.path.read_bytes() + b"in four stages")
    folder = _StagedFolder(Path(out), model_digest, _try_find_run(stager))

    def stage_or_return_error(path: Path) -> Staging | InputError:
        try:
            return stager.stage_quietly(path, lights_off, lights_on, four_stages)
        except InputError as error:
            return error

    warn(*stager.warnings)
    staged = StagedFiles(about=stager.card.about)
    try:
        with progress_bar(
            len(recordings), "staging", "night", shown=len(recordings) > 1
        ) as progress:
            stagings = _map_in_threads(stage_or_return_error, recordings)
            for path, staging in zip(recordings, stagings, strict=True):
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
                if not staging.is_calibrated:
                    staged.uncalibrated.add(path)
                staged.review[path] = staging.review
    finally:
        if staged.written:
            folder.write_table()
    return staged


def _try_find_run(stager: Stager) -> Run | None:
    """Return the run that the stager's model was exported from, or None if that is unknown."""
    try:
        return find_origin(stager.path, None)
    except InputError:
        return None


def _map_in_threads[T](work: Callable[[Path], T], paths: Sequence[Path]) -> Iterator[T]:
    """Yield `work(path)` for each path in order, working ahead by one path for each thread.

    `ThreadPoolExecutor.map` would work ahead without bound, and hold every result in memory.
    """
    threads = thread_count()
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[T]] = deque()
        for path in paths:
            pending.append(pool.submit(work, path))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _find_recordings(data: DataPaths) -> list[Path]:
    """List the given files and the recordings in the given folders, each only once."""
    by_resolved_path: dict[Path, Path] = {}
    for path in as_paths(data):
        files = files_under(path) if path.is_dir() else []
        recordings = recordings_among(files) if path.is_dir() else [path]
        unread = listing(printable(file.name) for file in files if is_of_unread_format(file))
        if not recordings:
            raise InputError(f"{path} holds no recordings that we read. {unread}".strip())
        if unread:
            warn(f"Left out, since {UNREAD_FORMAT}: {unread}.")
        by_resolved_path |= {recording.resolve(): recording for recording in recordings}
    return list(by_resolved_path.values())


class _StagedFolder:
    """The output folder of `stage`, which is written through its ledger.

    In the ledger, a file's `about` is the model's digest and the night's fingerprint. The note of a
    night's CSV holds its row of sleep statistics, so that the table covers earlier commands too.
    """

    def __init__(self, path: Path, model_digest: str, run: Run | None) -> None:
        self._path = path
        self._run = run
        self._model_digest = model_digest
        self._names_written: set[str] = set()

    def add(self, recording: Path, staging: Staging, contents: dict[str, bytes]) -> Path:
        """Write a night's `contents` by file ending under a free name, and return the CSV path."""
        about = f"{self._model_digest} {staging.fingerprint}"
        source = digest(bytes(recording.resolve()))
        with open_ledger(self._path) as ledger:
            self._check_folder(ledger)
            earlier = [name for name, note in ledger.files_about(about) if source in note]
            candidates = _candidate_names(recording, earlier)
            name = self._first_free_name(ledger, candidates, about, list(contents))
            self._names_written.add(name.casefold())
            run = str(self._run.path.resolve()) if self._run else None
            row = _statistics_row(name, recording, staging)
            note = json.dumps({"source": source, "row": row, "run": run})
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
        """Write `sleep_statistics.csv`, with a row for every night in the folder."""
        with open_ledger(self._path) as ledger:
            self._check_table_is_unedited(ledger)
            # A night whose file was corrected, and which was then staged again, is listed once.
            notes = [(about, json.loads(note)) for _, about, note in ledger.entries() if note]
            rows = {(about, note["source"]): note["row"] for about, note in notes}
            ordered = sorted(rows.values(), key=lambda row: row["night"])
            headings = list(max(ordered, key=len))
            table = [headings, *([row.get(key) for key in headings] for row in ordered)]
            ledger.write(STATISTICS_TABLE, as_csv(table).encode(), self._model_digest)

    def _check_folder(self, ledger: Ledger) -> None:
        """Refuse a folder that holds another model's stages or an edited CSV of sleep statistics.

        `ledger` lists the files written there, each with a key that begins with its model's hash.
        """
        # Once this command has written a night, commands with another model are refused.
        if self._names_written:
            return
        if any(not about.startswith(self._model_digest) for _, about, _ in ledger.entries()):
            raise InputError(
                f"{self._path} holds another model's stages, or another number of them. Choose "
                "another --out."
            )
        self._check_table_is_unedited(ledger)

    def _check_table_is_unedited(self, ledger: Ledger) -> None:
        """Raise if the folder's CSV of sleep statistics was edited, or is another model's.

        `ledger` records the hash of each file that this package has written there.
        """
        if not ledger.may_write(STATISTICS_TABLE, self._model_digest):
            raise InputError(
                f"{self._path / STATISTICS_TABLE} is not as stage left it. Move it, or choose "
                "another --out."
            )

    def _first_free_name(
        self, ledger: Ledger, names: Iterable[str], about: str, endings: list[str]
    ) -> str:
        """Return the first file stem in `names` that, with each ending, overwrites no user's file.

        `ledger` lists the files that we wrote. One may be replaced if its key (model, night) is
        `about`.
        """
        taken = self._names_written | {Path(STATISTICS_TABLE).stem}
        return next(
            name
            for name in names
            if name.casefold() not in taken
            and all(ledger.may_write(name + ending, about) for ending in endings)
        )


def _candidate_names(recording: Path, earlier: list[str]) -> Iterator[str]:
    """Yield ever more stems for a night's output files, in order of preference.

    First come those of its `earlier` CSV files, then the recording's, then that with its folder.
    """
    yield from (file.removesuffix(".csv") for file in reversed(earlier))
    yield printable(recording.stem)
    longer = printable(f"{recording.resolve().parent.name}_{recording.stem}")
    yield longer
    yield from (f"{longer}_{number}" for number in count(2))


def _statistics_row(name: str, recording: Path, staging: Staging) -> dict[str, object]:
    """Return a night's row of `sleep_statistics.csv`, by column.

    "doubts" has the warnings, and "unsure" the statistics that hinge on a few uncertain epochs.
    """
    statistics = {key: value and round(value, 2) for key, value in staging.statistics.items()}
    # Folders are often named after patients, and the table is passed around.
    doubts = " ".join(staging.doubts).replace(printable(str(recording)), printable(recording.name))
    fragile = {key: "none" if v is None else v for key, v in staging.fragile_statistics.items()}
    return {
        "night": name,
        **statistics,
        **lights_columns(staging.in_bed),
        "doubts": doubts,
        "unsure": "; ".join(f"{key} may be {value}" for key, value in fragile.items()),
        "calibrated": "yes" if staging.is_calibrated else "no",
        "channels": ", ".join(staging.channels),
    }
