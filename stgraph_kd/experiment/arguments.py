"""From a call's keywords and config file to checked settings."""

from collections.abc import Mapping
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

from stgraph_kd.config import (
    CompareSettings,
    LossSettings,
    Settings,
    TrainSettings,
    TuneSettings,
    WarmStartSettings,
)
from stgraph_kd.config.parsing import (
    WINNER_TABLE,
    Options,
    flag,
    make_settings,
    override,
    read_config,
)
from stgraph_kd.config.user_modules import add_to_import_path, with_module_folder
from stgraph_kd.distill.methods import import_name
from stgraph_kd.errors import InputError, listing
from stgraph_kd.experiment.channel_graphs import NamedTransform
from stgraph_kd.io.recordings.formats import DataPaths, as_paths
from stgraph_kd.models import Adapter
from stgraph_kd.runs.predictions import BASELINE

_OBJECTS = {
    "teacher_adapter": Adapter.from_option,
    "student_adapter": Adapter.from_option,
    "transform": NamedTransform.from_option,
}


def resolve_arguments[S: Settings](
    kind: type[S],
    data: DataPaths | None,
    config: str | PathLike[str] | None,
    options: Mapping[str, Any],
    defaults: Options | None = None,
) -> tuple[list[Path], S]:
    """The data and the checked settings of a call. Options win over the config file."""
    from_file = (defaults or {}) | (read_config(config) if config else {})
    winner = from_file.pop(WINNER_TABLE, None)
    if kind is TrainSettings:
        from_file = _for_training(from_file, winner)
    elif kind is CompareSettings and "refit" in from_file:
        from_file = _for_comparison(from_file)
    data_in_file = from_file.pop("data", ())
    paths = as_paths(data or data_in_file)
    if not paths:
        raise InputError("Name the data: a folder of nights, or a manifest.")
    merged = override(from_file, options)
    merged = with_module_folder(merged, Path.cwd())
    add_to_import_path(merged.get("python_path", ()))
    for name, make in _OBJECTS.items():
        if merged.get(name) is not None:
            merged[name] = make(merged[name])
    if isinstance(merged.get("method"), type):
        merged["method"] = import_name(merged["method"])
    return paths, make_settings(kind, merged)


def _for_comparison(config: Options) -> Options:
    """A run's own config. Its winner is left out, since people who will be tested chose it."""
    if inherited := [
        flag(each.name) for each in fields(WarmStartSettings) if config.get(each.name)
    ]:
        raise InputError(
            f"This config's run was given {listing(inherited)}. A comparison trains every network "
            "anew in each fold, so take that line out of a copy of the file."
        )
    of_one_run = {"refit", "trials", "trial_passes", "space"}
    return {name: value for name, value in config.items() if name not in of_one_run}


def _for_training(config: Options, winner: object) -> Options:
    """A finished study's config, as that of its winner."""
    of_search = {each.name for each in fields(TuneSettings)} - set(vars(TrainSettings()))
    if "folds" in config:
        raise InputError("This config is a comparison's. Give it to compare.")
    if not isinstance(winner, dict):
        if found := sorted(of_search & config.keys()):
            raise InputError(
                f"This config is a study's, with {listing(found)}, and has no [{WINNER_TABLE}]. "
                "Give it to tune. A finished study's results.json has the winning weights as knobs."
            )
        return config
    if "method" in winner:
        of_search |= {each.name for each in fields(LossSettings)} - {"paper"} | {"teachers"}
    if winner.get("method") == BASELINE:
        of_search.add("teacher")
    return {name: value for name, value in config.items() if name not in of_search} | winner
