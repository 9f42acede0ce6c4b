"""Where the modules are that options name as `module:name`."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

_NAMING_OPTIONS = ("model", "transform", "method", "methods")


def with_module_folder(options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Return the options with `folder` in their `python_path`, if it holds a module of theirs."""
    modules = {name.partition(":")[0].partition(".")[0] for name in _names(options) if ":" in name}
    if not any((folder / name).is_dir() or (folder / f"{name}.py").is_file() for name in modules):
        return dict(options)
    folders = [*_as_list(options.get("python_path", ())), str(folder.resolve())]
    return {**options, "python_path": list(dict.fromkeys(folders))}


def add_to_import_path(folders: Iterable[str]) -> None:
    """They come last, and so hide no installed package."""
    sys.path += [str(folder) for folder in _as_list(folders) if str(folder) not in sys.path]


def _names(table: Mapping[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _names(value)
        elif key in _NAMING_OPTIONS:
            yield from (each for each in _as_list(value) if isinstance(each, str))


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
