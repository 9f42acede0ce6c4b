"""From TOML files and keyword arguments to checked settings, and back."""

import difflib
import math
import os
import tomllib
from collections.abc import Mapping
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import Any

from stgraph_kd import pretrained
from stgraph_kd.config.user_modules import with_module_folder
from stgraph_kd.errors import InputError, as_input_error

#: Options by name, before they are checked.
Options = dict[str, Any]

RECIPES = Path(__file__).parents[1] / "recipes"
#: These have no flag. They are given in Python or in a config file.
OBJECT_OPTIONS = (
    "teacher_adapter", "student_adapter", "transform", "variants", "space", "sampler", "pruner",
    "callbacks",
)  # fmt: skip
#: These are stored nowhere, and may change when a run resumes. The URL may hold a password.
UNSTORED_OPTIONS = (
    "workers", "storage", "device", "threads", "timeout", "sampler", "pruner", "callbacks",
    "report",
)  # fmt: skip
#: The table of a finished study's config that makes it one for `train`.
WINNER_TABLE = "winner"
PATH_OPTIONS = ("data", "unlabelled", "teacher_outputs", "teacher", "init", "python_path")
_DEEPEST_EXTENSION = 8


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_config(config: str | os.PathLike[str]) -> Options:
    """The options in a TOML file or a shipped recipe. Its paths count from its folder."""
    options: Options = {}
    path = _find_config(str(config), Path())
    for _ in range(_DEEPEST_EXTENSION):
        own = _read_toml(path)
        extended = own.pop("extends", None)
        options = override(own, options)
        if extended is None:
            return options
        path = _find_config(str(extended), path.parent)
    raise InputError(f"{path} extends itself.")


def override(options: Mapping[str, Any], changes: Mapping[str, Any]) -> Options:
    """`changes` win. Weights and ranges are changed one by one, and the others stay."""
    merged = {**options, **changes}
    for table in ("weights", "space"):
        if all(isinstance(each.get(table), dict) for each in (options, changes)):
            merged[table] = options[table] | changes[table]
    return merged


def make_settings[S](kind: type[S], options: Mapping[str, Any]) -> S:
    """Check options by name, type and range."""
    declared = {each.name: each for each in fields(kind)}  # type: ignore[arg-type]
    values = {}
    for name, value in options.items():
        if value is None:
            continue
        if name not in declared:
            close = difflib.get_close_matches(name, declared, 1)
            hint = f"Did you mean {close[0]!r}?" if close else "See --help."
            raise InputError(f"There is no option {name!r} here. {hint}")
        values[name] = _checked(declared[name], value)
    return kind(**values)


def as_options(settings: Any) -> Options:
    """The settings as TOML can hold them, without those that are not stored."""
    options = {}
    for each in fields(settings):
        value = getattr(settings, each.name)
        is_empty_table = each.default is MISSING and not value
        if value is not None and each.name not in UNSTORED_OPTIONS and not is_empty_table:
            options[each.name] = value.as_options() if hasattr(value, "as_options") else value
    return options


def _find_config(name: str, folder: Path) -> Path:
    """Only a bare name may mean a recipe. A path that is wrong must not find one."""
    recipes = {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}
    if (folder / name).is_file():
        return folder / name
    if name in recipes:
        return recipes[name]
    raise InputError(
        f"{folder / name} is neither a file nor a recipe. The recipes are {', '.join(recipes)}."
    )


def _read_toml(path: Path) -> Options:
    with as_input_error(path, "TOML"):
        content = tomllib.loads(path.read_text("utf-8-sig"))
    options = {key.replace("-", "_"): value for key, value in content.items()}
    for key in options.keys() & set(PATH_OPTIONS):
        options[key] = _resolved_option(key, options[key], path.parent)
    for adapter in (options.get("teacher_adapter"), options.get("student_adapter")):
        if isinstance(adapter, dict) and "weights" in adapter:
            adapter["weights"] = _resolved(adapter["weights"], path.parent)
    return with_module_folder(options, path.parent)


def _resolved_option(name: str, value: Any, base: Path) -> Any:
    """A packaged student keeps its name, so that a stored config serves on another machine."""
    is_named = name in ("init", "teacher") and str(value) in pretrained.PACKAGED_STUDENTS
    if is_named and not (base / value / "run.json").exists():
        return str(value)
    return _resolved(value, base)


def _resolved(value: Any, base: Path) -> Any:
    if isinstance(value, list | tuple):
        return [_resolved(each, base) for each in value]
    if isinstance(value, str | os.PathLike):
        return str((base / Path(value).expanduser()).resolve())
    return value


def _checked(option: Field[Any], value: Any) -> Any:
    import msgspec

    if option.default == () and isinstance(value, str | os.PathLike):
        value = [value]
    if option.name in PATH_OPTIONS:
        value = _resolved_option(option.name, value, Path())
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
