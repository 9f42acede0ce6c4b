"""Many files staged into one folder, without loss to what it holds."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from stgraph_kd.errors import InputError, printable
from stgraph_kd.files import as_csv
from stgraph_kd.io.cohorts.discovery import Data, as_paths
from stgraph_kd.io.recordings.formats import PathOrName, files_under, recordings_among
from stgraph_kd.ownership import Ledger, digest, open_ledger
from stgraph_kd.progress import bar, log
from stgraph_kd.staging.lights import Moment
from stgraph_kd.staging.result import Staging
from stgraph_kd.staging.stager import Stager

_TABLE = "sleep_statistics.csv"


@dataclass
class Staged:
    #: The CSV written for each recording.
    written: dict[Path, Path] = field(default_factory=dict)
    #: Why each of the others could not be staged.
    failed: dict[Path, str] = field(default_factory=dict)
    statistics: dict[Path, dict[str, float | None]] = field(default_factory=dict)


def stage(
    model: PathOrName,
    files: Data,
    out: PathOrName,
    *,
    channels: Sequence[str] = (),
    edf: bool = False,
    picture: bool = False,
    lights_off: Moment = None,
    lights_on: Moment = None,
) -> Staged:
    """Stage files and folders into `out`: a CSV a night, and one table of sleep statistics.

    A file that cannot be staged is listed in the result and does not stop the others.

    Args:
        model: A run folder or an exported `.onnx` file.
        files: Recordings, feature nights, or folders of them.
        out: A folder, which holds the stages of one model only.
        channels: Where the recordings call a channel otherwise: `"C3-M2=its label"`.
        edf: Also write EDF+ annotations.
        picture: Also draw the hypnogram and the probabilities.
        lights_off: A clock time, or seconds from the start. By default, from the annotations.
        lights_on: Likewise.
    """
    stager = Stager(model, channels=channels)
    recordings = _recordings(files)
    if Path(out).is_file():
        raise InputError(f"{out} is a file. Give --out a folder.")
    folder = _StagedFolder(Path(out), digest(stager.path.read_bytes()))
    staged = Staged()
    try:
        with bar(len(recordings), "staging", "night", shown=len(recordings) > 1) as progress:
            for path in recordings:
                progress.update()
                try:
                    staging = stager.stage(path, lights_off=lights_off, lights_on=lights_on)
                except InputError as error:
                    staged.failed[path] = str(error)
                    continue
                contents = {".csv": staging.as_csv()}
                if edf:
                    contents[".predicted.edf"] = staging.as_edf()
                if picture:
                    contents[".predicted.png"] = staging.as_png()
                staged.written[path] = folder.add(path, staging, contents)
                staged.statistics[path] = staging.statistics
    finally:
        if staged.written:
            folder.write_table()
    return staged


def _recordings(files: Data) -> list[Path]:
    found: dict[Path, Path] = {}
    for path in as_paths(files):
        inside = recordings_among(files_under(path)) if path.is_dir() else [path]
        if not inside:
            raise InputError(f"{path} holds no recordings.")
        found |= {each.resolve(): each for each in inside}
    return list(found.values())


class _StagedFolder:
    """In its ledger a file is about a model and a night, and a night's CSV notes its table row."""

    def __init__(self, path: Path, model: str) -> None:
        self._path = path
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
            note = json.dumps({"source": source, "row": _row(name, recording, staging)})
            for ending, content in contents.items():
                ledger.write(name + ending, content, about, note if ending == ".csv" else "")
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
            headings = list(ordered[-1])
            table = [headings, *([row.get(key) for key in headings] for row in ordered)]
            ledger.write(_TABLE, as_csv(table).encode(), self._model)

    def _check(self, ledger: Ledger) -> None:
        # Once a night of ours is there, no other model's command can have come in.
        if self._names_given:
            return
        if any(not about.startswith(self._model) for _, about, _ in ledger.entries()):
            raise InputError(f"{self._path} holds another model's stages. Choose another --out.")
        self._check_table(ledger)

    def _check_table(self, ledger: Ledger) -> None:
        if not ledger.may_write(_TABLE, self._model):
            raise InputError(
                f"{self._path / _TABLE} is not as stage left it. Move it, or choose another --out."
            )

    def _free_name(
        self, ledger: Ledger, names: Iterable[str], about: str, endings: list[str]
    ) -> str:
        taken = self._names_given | {Path(_TABLE).stem}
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
    return {"night": name, **figures, "doubts": doubts}
