"""Protects the user's files from being overwritten.

A file may be replaced only if this package wrote it, it is unchanged since, and the new content is
about the same thing, such as the same model and night. A ledger in each folder records this. The
ledger is a SQLite file, whose transactions also keep two commands from writing at once.
"""

import hashlib
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

from stgraph_kd.errors import InputError, pluralise, printable
from stgraph_kd.files import write_file
from stgraph_kd.progress import log

LEDGER = ".stgraph_kd.db"
_LOCK_TIMEOUT_SECONDS = 600


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


class Ledger:
    """The record of the files that the package has written into one folder.

    Each entry has a file's name, the digest of its content, a key `about` that identifies what the
    file describes, and a free-form `note`. Get a ledger from `open_ledger`.
    """

    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder = folder
        self._connection = connection

    def may_write(self, name: str, about: str) -> bool:
        """Return whether the name is free, or is our own unchanged file with the same `about`."""
        path = self.folder / name
        if not (path.exists() or path.is_symlink()):
            # The folder may be copied to a system on which N.csv and n.csv are one file.
            query = "SELECT name FROM files WHERE name = ? COLLATE NOCASE"
            case_variants = self._connection.execute(query, [printable(name)]).fetchall()
            return not any((self.folder / variant).exists() for (variant,) in case_variants)
        return path.is_file() and self._digest_and_about(name) == (digest(path.read_bytes()), about)

    def write(self, name: str, content: bytes, about: str, note: str = "") -> None:
        """Write a file that `may_write` allows. `note` is kept with its entry."""
        write_file(self.folder / name, content, durable=False)
        self.record(name, content, about, note)

    def record(self, name: str, content: bytes, about: str, note: str = "") -> None:
        """Enter a file that has already been written into the ledger."""
        entry = printable(name), digest(content), about, note
        self._connection.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?)", entry)

    def entries(self) -> list[tuple[str, str, str]]:
        """Return the name, `about` and note of each file that still exists, oldest first."""
        present = {printable(path.name) for path in self.folder.iterdir()}
        rows = self._connection.execute("SELECT name, about, note FROM files ORDER BY rowid")
        return [row for row in rows if row[0] in present]

    def files_about(self, about: str) -> list[tuple[str, str]]:
        """Return the name and note of each file with this `about`, oldest first."""
        query = "SELECT name, note FROM files WHERE about = ? ORDER BY rowid"
        return self._connection.execute(query, [about]).fetchall()

    def note_of(self, name: str) -> str:
        query = "SELECT note FROM files WHERE name = ?"
        row = self._connection.execute(query, [printable(name)]).fetchone()
        return row[0] if row else ""

    def _digest_and_about(self, name: str) -> tuple[str, str] | None:
        """Return a file's recorded hash and `about`, or None if this package has not written it.

        `about` is a key for what the file describes, such as a model and a night.
        """
        query = "SELECT digest, about FROM files WHERE name = ?"
        return self._connection.execute(query, [printable(name)]).fetchone()


@contextmanager
def open_ledger(folder: Path) -> Iterator[Ledger]:
    """Yield a folder's ledger, locked so that other commands wait until the block ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(folder / LEDGER, timeout=_LOCK_TIMEOUT_SECONDS)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            connection.execute("BEGIN EXCLUSIVE")
            connection.execute(
                "CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, digest, about, note)"
            )
            try:
                yield Ledger(folder, connection)
            finally:  # Files that were written before an error must be recorded too.
                connection.commit()
    except sqlite3.Error as error:
        raise OSError(f"{folder / LEDGER} cannot be used: {error}.") from error


@contextmanager
def rewriting(folder: Path, patterns: Iterable[str]) -> Iterator[None]:
    """Let the block overwrite the files that match `patterns`, and record what it writes.

    Matching files that the user has changed or added are first copied to a folder `kept-N`.
    """
    patterns = list(patterns)

    def matching_names() -> list[str]:
        paths = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
        return [path.relative_to(folder).as_posix() for path in paths if path.is_file()]

    has_ledger = (folder / LEDGER).exists()
    with open_ledger(folder) as ledger:
        changed = [name for name in matching_names() if not ledger.may_write(name, "")]
        if changed:
            backup = _back_up(folder, changed)
            if has_ledger:
                files = pluralise(len(changed), "file")
                log.warning(f"You have changed {files} here. Your versions are kept in {backup}.")
            else:
                log.info(f"The earlier files are kept in {backup}.")
        stats_before = {name: (folder / name).stat() for name in matching_names()}
        try:
            yield
        finally:
            # Files are replaced atomically, so a file that was written has a new inode.
            for name in matching_names():
                before = stats_before.get(name)
                if before is None or (folder / name).stat().st_ino != before.st_ino:
                    ledger.record(name, (folder / name).read_bytes(), "")


def write_new(path: Path, content: bytes) -> None:
    """Write a file without a ledger, refusing to replace one that has different content."""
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
    """Raise an `InputError` if `path` exists and does not hold exactly `content`."""
    exists = path.exists() or path.is_symlink()
    if exists and not (path.is_file() and path.read_bytes() == content):
        raise InputError(f"{path} holds something else. Move it, or choose another --out.")


def _back_up(folder: Path, names: list[str]) -> Path:
    """Copy the named files into a new subfolder `kept-N`, and return that subfolder."""
    candidates = (folder / f"kept-{number}" for number in count(1))
    backup = next(path for path in candidates if not path.exists())
    for name in names:
        (backup / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(folder / name, backup / name)
    return backup
