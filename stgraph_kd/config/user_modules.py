"""Making a user's modules importable, where options name them as `module:name`."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

_OPTIONS_THAT_NAME_CODE = ("model", "transform", "method", "methods")


def with_module_folder(options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Return the options with `folder` added to `python_path`, if they name a module in it."""
    import_names = [name for name in _code_names(options) if ":" in name]
    modules = {name.partition(":")[0].partition(".")[0] for name in import_names}
    if not any((folder / name).is_dir() or (folder / f"{name}.py").is_file() for name in modules):
        return dict(options)
    folders = [*_as_list(options.get("python_path", ())), str(folder.resolve())]
    return {**options, "python_path": list(dict.fromkeys(folders))}


def add_to_import_path(folders: Iterable[str]) -> None:
    """Append the folders to `sys.path`, where they cannot hide an installed package."""
    sys.path += [str(folder) for folder in _as_list(folders) if str(folder) not in sys.path]


def _code_names(table: Mapping[str, Any]) -> Iterator[str]:
    """Yield every model, transform and method name in a table of options and its subtables."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _code_names(value)
        elif key in _OPTIONS_THAT_NAME_CODE:
            yield from (name for name in _as_list(value) if isinstance(name, str))


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
