"""Reading options from TOML files and keyword arguments, checking them, and writing them back."""

import difflib
import math
import os
import tomllib
from collections.abc import Mapping
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import Any

from stgraph_kd import pretrained
from stgraph_kd.config.options import CompareSettings, TrainSettings, TuneSettings
from stgraph_kd.config.user_modules import with_module_folder
from stgraph_kd.errors import InputError, as_input_error, listing

#: Options by name, before they are checked.
Options = dict[str, Any]

RECIPES = Path(__file__).parents[1] / "recipes"
#: The options that have no flag. They are given in Python or in a config file.
OBJECT_OPTIONS = (
    "teacher_adapter", "student_adapter", "transform", "variants", "space", "sampler", "pruner",
    "callbacks",
)  # fmt: skip
#: The options that are not stored and may change when a run resumes. The URL in `storage` may hold
#: a password.
UNSTORED_OPTIONS = (
    "workers", "storage", "device", "threads", "timeout", "sampler", "pruner", "callbacks",
    "report",
)  # fmt: skip
#: The table in a finished study's config file from which `train` repeats the winning trial.
WINNER_TABLE = "winner"
PATH_OPTIONS = ("data", "unlabelled", "teacher_outputs", "teacher", "init", "python_path")
_MAX_EXTENDS_DEPTH = 8


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_config(config: str | os.PathLike[str]) -> Options:
    """Return the options in a TOML file or a packaged recipe, and in the files that it extends.

    Relative paths in a file are resolved against that file's folder.
    """
    options: Options = {}
    path = _find_config(str(config), Path())
    for _ in range(_MAX_EXTENDS_DEPTH):
        in_file = _read_toml(path)
        extended = in_file.pop("extends", None)
        options = override(in_file, options)
        if extended is None:
            return options
        path = _find_config(str(extended), path.parent)
    raise InputError(f"{path} extends itself.")


def override(options: Mapping[str, Any], changes: Mapping[str, Any]) -> Options:
    """Return `options` with `changes` applied. `weights` and `space` are merged key by key."""
    merged = {**options, **changes}
    for table in ("weights", "space"):
        if isinstance(options.get(table), dict) and isinstance(changes.get(table), dict):
            merged[table] = options[table] | changes[table]
    return merged


def make_settings[S](settings_class: type[S], options: Mapping[str, Any]) -> S:
    """Return the settings for these options, after checking their names, types and ranges."""
    declared = {option.name: option for option in fields(settings_class)}  # type: ignore[arg-type]
    values = {}
    for name, value in options.items():
        if value is None:
            continue
        if name not in declared:
            close = difflib.get_close_matches(name, declared, 1)
            guess = f"Did you mean {close[0]!r}?" if close else "See --help."
            hint = commands_with_option(name) or guess
            raise InputError(f"There is no option {name!r} here. {hint}")
        values[name] = _check_value(declared[name], value)
    return settings_class(**values)


def commands_with_option(name: str) -> str | None:
    """Return a sentence that names the training commands with this option, if there are any."""
    commands = [
        f"`{settings_class.COMMAND}`"
        for settings_class in (TrainSettings, TuneSettings, CompareSettings)
        if name in {option.name for option in fields(settings_class)}
    ]
    return f"It is an option of {listing(commands)}." if commands else None


def as_options(settings: Any) -> Options:
    """Return the options that a run stores, as values that TOML can hold."""
    options = {}
    for option in fields(settings):
        value = getattr(settings, option.name)
        is_empty_table = option.default is MISSING and not value
        if value is not None and option.name not in UNSTORED_OPTIONS and not is_empty_table:
            options[option.name] = value.as_options() if hasattr(value, "as_options") else value
    return options


def _find_config(name: str, folder: Path) -> Path:
    """Return the path of the config file `name` in `folder`, or else of the recipe of that name."""
    recipes = {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}
    if (folder / name).is_file():
        return folder / name
    if name in recipes:
        return recipes[name]
    raise InputError(
        f"{folder / name} is neither a file nor a recipe. The recipes are {', '.join(recipes)}."
    )


def _read_toml(path: Path) -> Options:
    """Return one file's options, with underscores in their keys and with absolute paths."""
    with as_input_error(path, "TOML"):
        content = tomllib.loads(path.read_text("utf-8-sig"))
    options = {key.replace("-", "_"): value for key, value in content.items()}
    for key in options.keys() & set(PATH_OPTIONS):
        options[key] = _resolve_path_option(key, options[key], path.parent)
    for adapter in (options.get("teacher_adapter"), options.get("student_adapter")):
        if isinstance(adapter, dict) and "weights" in adapter:
            adapter["weights"] = _absolute_paths(adapter["weights"], path.parent)
    return with_module_folder(options, path.parent)


def _resolve_path_option(name: str, value: Any, base: Path) -> Any:
    """Return an option's value as absolute paths, unless it names a packaged student.

    A packaged student keeps its name, so that a stored config also works on another machine.
    """
    if name in ("init", "teacher") and pretrained.names_packaged_student(str(value), base):
        return str(value)
    return _absolute_paths(value, base)


def _absolute_paths(value: Any, base: Path) -> Any:
    """Return a path or a list of paths resolved against `base`, and any other value unchanged."""
    if isinstance(value, list | tuple):
        return [_absolute_paths(path, base) for path in value]
    if isinstance(value, str | os.PathLike):
        return str((base / Path(value).expanduser()).resolve())
    return value


def _check_value(option: Field[Any], value: Any) -> Any:
    """Return the value in the option's type, or raise if it has a wrong type or is out of range."""
    import msgspec

    if option.default == () and isinstance(value, str | os.PathLike):
        value = [value]
    if option.name in PATH_OPTIONS:
        value = _resolve_path_option(option.name, value, Path())
    try:
        value = msgspec.convert(value, option.type)
    except msgspec.ValidationError as error:
        raise InputError(f"{flag(option.name)}: {error}.") from None
    least = option.metadata["least"]
    most = option.metadata["most"]
    if least is None:
        return value
    if most is not None and not least <= value <= most:
        raise InputError(f"{flag(option.name)} must be between {least} and {most}, not {value}.")
    if most is None and not least <= value < math.inf:
        raise InputError(f"{flag(option.name)} must be finite and at least {least}, not {value}.")
    return value
