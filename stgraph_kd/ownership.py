"""The one rule of what may be overwritten.

A file may be replaced only if we wrote it, it is unchanged since, and the new one is about the
same thing. A ledger in the folder remembers the first two. It is a SQLite file, whose
transactions also keep two commands apart.
"""

import hashlib
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

from stgraph_kd.errors import InputError, printable
from stgraph_kd.files import write_file
from stgraph_kd.progress import log

LEDGER = ".stgraph_kd.db"
_PATIENCE_SECONDS = 600


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


class Ledger:
    """What we have written into one folder. Get it from `open_ledger`."""

    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder = folder
        self._connection = connection

    def may_write(self, name: str, about: str) -> bool:
        path = self.folder / name
        if not (path.exists() or path.is_symlink()):
            # The folder may be copied to a system on which N.csv and n.csv are one file.
            query = "SELECT name FROM files WHERE name = ? COLLATE NOCASE"
            twins = self._connection.execute(query, [printable(name)]).fetchall()
            return not any((self.folder / twin).exists() for (twin,) in twins)
        return path.is_file() and self._entry(name) == (digest(path.read_bytes()), about)

    def write(self, name: str, content: bytes, about: str, note: str = "") -> None:
        """Write a file that `may_write` allows. `note` is kept with its entry."""
        write_file(self.folder / name, content, durable=False)
        self.record(name, content, about, note)

    def record(self, name: str, content: bytes, about: str, note: str = "") -> None:
        entry = printable(name), digest(content), about, note
        self._connection.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?)", entry)

    def entries(self) -> list[tuple[str, str, str]]:
        """The name, topic and note of each file that is still there, the latest last."""
        present = {printable(path.name) for path in self.folder.iterdir()}
        rows = self._connection.execute("SELECT name, about, note FROM files ORDER BY rowid")
        return [row for row in rows if row[0] in present]

    def files_about(self, about: str) -> list[tuple[str, str]]:
        """Their names and notes, the latest last."""
        query = "SELECT name, note FROM files WHERE about = ? ORDER BY rowid"
        return self._connection.execute(query, [about]).fetchall()

    def note_of(self, name: str) -> str:
        query = "SELECT note FROM files WHERE name = ?"
        row = self._connection.execute(query, [printable(name)]).fetchone()
        return row[0] if row else ""

    def _entry(self, name: str) -> tuple[str, str] | None:
        query = "SELECT digest, about FROM files WHERE name = ?"
        return self._connection.execute(query, [printable(name)]).fetchone()


@contextmanager
def open_ledger(folder: Path) -> Iterator[Ledger]:
    """No other command writes into the folder until the block ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(folder / LEDGER, timeout=_PATIENCE_SECONDS)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            connection.execute("BEGIN EXCLUSIVE")
            connection.execute(
                "CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, digest, about, note)"
            )
            try:
                yield Ledger(folder, connection)
            finally:  # What was written before an error is written all the same.
                connection.commit()
    except sqlite3.Error as error:
        raise OSError(f"{folder / LEDGER} cannot be used: {error}.") from error


@contextmanager
def rewriting(folder: Path, patterns: Iterable[str]) -> Iterator[None]:
    """For files that must keep their names. Those that are not ours are copied aside first."""
    patterns = list(patterns)

    def names() -> list[str]:
        paths = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
        return [path.relative_to(folder).as_posix() for path in paths if path.is_file()]

    has_ledger = (folder / LEDGER).exists()
    with open_ledger(folder) as ledger:
        if changed := [name for name in names() if not ledger.may_write(name, "")]:
            aside = _copy_aside(folder, changed)
            if has_ledger:
                log.warning(
                    f"{len(changed)} files have been changed since they were written. Copies are "
                    f"in {aside}."
                )
            else:
                log.info(f"The earlier files are kept in {aside}.")
        before = {name: (folder / name).stat() for name in names()}
        try:
            yield
        finally:
            # A new file takes the old one's place, so what was written has a new inode.
            for name in names():
                if name not in before or (folder / name).stat().st_ino != before[name].st_ino:
                    ledger.record(name, (folder / name).read_bytes(), "")


def write_new(path: Path, content: bytes) -> None:
    """Write a file outside any ledger. One that is there must hold the same already."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        file = path.open("xb")
    except FileExistsError:
        check_free(path, content)
        return
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()
        raise


def check_free(path: Path, content: bytes) -> None:
    if (path.exists() or path.is_symlink()) and not (
        path.is_file() and path.read_bytes() == content
    ):
        raise InputError(f"{path} holds something else. Move it, or choose another --out.")


def _copy_aside(folder: Path, names: list[str]) -> Path:
    aside = next(path for n in count(1) if not (path := folder / f"kept-{n}").exists())
    for name in names:
        (aside / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(folder / name, aside / name)
    return aside
