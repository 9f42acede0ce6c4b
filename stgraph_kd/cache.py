"""The on-disk cache of prepared nights, file hashes and converted models.

The cache can be deleted at any time, because whatever is missing from it is computed again.
"""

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
_MAX_BYTES_KEPT_MAPPED = 2**25


def cache_folder() -> Path:
    """Return the cache's own subfolder, since `STGRAPH_KD_CACHE` may hold other files."""
    return Path(os.environ.get("STGRAPH_KD_CACHE") or user_cache_path("stgraph_kd")) / "prepared"


def entry(*key: object, suffix: str) -> Path:
    """Return the path of the cache file for a key, whether or not the file exists."""
    name = xxhash.xxh3_128_hexdigest(repr((VERSION, key)).encode())
    return cache_folder() / f"{OUR_PREFIX}{name}{suffix}"


def save(path: Path, content: bytes | str) -> None:
    with _ignore_if_open_elsewhere(path):
        write_file(path, content, durable=False)


def save_array(path: Path, values: NDArray[Any]) -> None:
    with _ignore_if_open_elsewhere(path), atomic_write(path, durable=False) as file:
        np.save(file, values)


@contextmanager
def _ignore_if_open_elsewhere(path: Path) -> Iterator[None]:
    """Ignore the error that Windows raises when the file to replace is open or mapped.

    An entry is named by a hash of its key, so the existing file has the same content.
    """
    try:
        yield
    except PermissionError:
        if not path.exists():
            raise


def is_complete(path: Path) -> bool:
    """Return whether a `.npy` file exists and can be opened."""
    try:
        np.load(path, mmap_mode="r")
    except OSError, ValueError, EOFError:  # Absent, or cut short by a power failure.
        return False
    return True


def memory_map(path: Path) -> NDArray[Any]:
    """Return a `.npy` file as a read-only, memory-mapped array.

    Small files stay mapped. A large file is mapped again for each read, so that its pages do not
    stay in the process.
    """
    mapped = _cached_map(path)
    return _open_map(path) if mapped is None else mapped


def close_maps() -> None:
    _cached_map.cache_clear()


@lru_cache(maxsize=200)  # Each map holds a file descriptor, and macOS allows 256.
def _cached_map(path: Path) -> NDArray[Any] | None:
    """Return a memory map of a small .npy file, which stays open, or None for a large file."""
    return _open_map(path) if path.stat().st_size <= _MAX_BYTES_KEPT_MAPPED else None


def _open_map(path: Path) -> NDArray[Any]:
    return np.asarray(np.load(path, mmap_mode="r"))


def file_digest(path: Path, skip: int = 0) -> str:
    """Return a hash of a file after its first `skip` bytes. It is cached until the file changes."""
    status = path.stat()
    digest_file = entry(
        path.resolve(), skip, status.st_size, status.st_mtime_ns, status.st_ctime_ns, suffix=".hash"
    )
    cached_digest = digest_file.read_text() if digest_file.exists() else ""
    if len(cached_digest) == 32:
        return cached_digest
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        file.seek(skip)
        while block := file.read(2**20):
            digest.update(block)
    save(digest_file, digest.hexdigest())
    return digest.hexdigest()


def cache_files() -> list[Path]:
    """List the files that are named like cache entries, since the folder may hold others too."""
    entry_name = re.compile(
        rf"\.?{OUR_PREFIX}[0-9a-f]{{32}}(\.npy|\.json|\.hash|\.onnx|{PARTIAL_SUFFIX})"
    )
    return [path for path in cache_folder().glob("*") if entry_name.fullmatch(path.name)]


def clear_cache() -> None:
    close_maps()
    for path in cache_files():
        path.unlink(missing_ok=True)
