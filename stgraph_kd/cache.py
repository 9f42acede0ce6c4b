"""The prepared cache. It is disposable: whatever is missing from it is computed again."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from platformdirs import user_cache_path

from stgraph_kd.files import OUR_PREFIX, PARTIAL_SUFFIX, atomic_write, write_file

# Raise this when reading or a preprocessing changes its output.
VERSION = 7
_LARGEST_KEPT_MAP = 2**25


def cache_folder() -> Path:
    """A folder of our own, even if the variable names one that holds other things."""
    return Path(os.environ.get("STGRAPH_KD_CACHE") or user_cache_path("stgraph_kd")) / "prepared"


def entry(*key: object, suffix: str) -> Path:
    name = xxhash.xxh3_128_hexdigest(repr((VERSION, key)).encode())
    return cache_folder() / f"{OUR_PREFIX}{name}{suffix}"


def save(path: Path, content: bytes | str) -> None:
    with _unless_in_use(path):
        write_file(path, content, durable=False)


def save_array(path: Path, values: NDArray[Any]) -> None:
    with _unless_in_use(path), atomic_write(path, durable=False) as file:
        np.save(file, values)


@contextmanager
def _unless_in_use(path: Path) -> Iterator[None]:
    """Windows replaces no file that is open or mapped. An entry's name says what it holds."""
    try:
        yield
    except PermissionError:
        if not path.exists():
            raise


def is_complete(path: Path) -> bool:
    try:
        np.load(path, mmap_mode="r")
    except OSError, ValueError, EOFError:  # Absent, or cut short by a power failure.
        return False
    return True


def memory_map(path: Path) -> NDArray[Any]:
    """A large array is mapped anew for each read, so that its pages do not stay in the process."""
    kept = _kept_map(path)
    return _map(path) if kept is None else kept


def close_maps() -> None:
    _kept_map.cache_clear()


@lru_cache(maxsize=200)  # Each map holds a file descriptor, and macOS allows 256.
def _kept_map(path: Path) -> NDArray[Any] | None:
    return _map(path) if path.stat().st_size <= _LARGEST_KEPT_MAP else None


def _map(path: Path) -> NDArray[Any]:
    return np.asarray(np.load(path, mmap_mode="r"))


def file_digest(path: Path, skip: int = 0) -> str:
    """A hash of the bytes after `skip`, remembered for as long as the file is untouched."""
    status = path.stat()
    stamp = entry(
        path.resolve(), skip, status.st_size, status.st_mtime_ns, status.st_ctime_ns, suffix=".hash"
    )
    if stamp.exists() and len(known := stamp.read_text()) == 32:
        return known
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        file.seek(skip)
        while block := file.read(2**20):
            digest.update(block)
    save(stamp, digest.hexdigest())
    return digest.hexdigest()


def cache_files() -> list[Path]:
    """Only files with the very names that we give. The folder may hold the user's too."""
    ours = re.compile(
        rf"\.?{OUR_PREFIX}[0-9a-f]{{32}}(\.npy|\.json|\.hash|\.onnx|{PARTIAL_SUFFIX})"
    )
    return [path for path in cache_folder().glob("*") if ours.fullmatch(path.name)]


def clear_cache() -> None:
    close_maps()
    for path in cache_files():
        path.unlink(missing_ok=True)
