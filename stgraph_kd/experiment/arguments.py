"""Merging a call's keywords with its config file into checked settings."""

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

_OBJECT_CONVERTERS = {
    "teacher_adapter": Adapter.from_option,
    "student_adapter": Adapter.from_option,
    "transform": NamedTransform.from_option,
}


def resolve_arguments[S: Settings](
    settings_class: type[S],
    data: DataPaths | None,
    config: str | PathLike[str] | None,
    options: Mapping[str, Any],
    defaults: Options | None = None,
) -> tuple[list[Path], S]:
    """Return a call's data paths and its checked settings.

    `options` override the config file, which overrides `defaults`.
    """
    from_file = (defaults or {}) | (read_config(config) if config else {})
    winner = from_file.pop(WINNER_TABLE, None)
    if settings_class is TrainSettings:
        from_file = _as_train_config(from_file, winner)
    elif settings_class is CompareSettings and "refit" in from_file:
        from_file = _as_compare_config(from_file)
    data_in_file = from_file.pop("data", ())
    paths = as_paths(data or data_in_file)
    if not paths:
        raise InputError("Name the data: a folder of nights, or a manifest.")
    merged = override(from_file, options)
    merged = with_module_folder(merged, Path.cwd())
    add_to_import_path(merged.get("python_path", ()))
    for name, convert in _OBJECT_CONVERTERS.items():
        if merged.get(name) is not None:
            merged[name] = convert(merged[name])
    if isinstance(merged.get("method"), type):
        merged["method"] = import_name(merged["method"])
    return paths, make_settings(settings_class, merged)


def _as_compare_config(config: Options) -> Options:
    """Return the config of a `train` or `tune` run without the options that `compare` lacks.

    A study's winner is not used either, because subjects who will be tested have chosen it.
    """
    warm_start = [option.name for option in fields(WarmStartSettings)]
    inherited = [flag(name) for name in warm_start if config.get(name)]
    if inherited:
        raise InputError(
            f"This config's run was given {listing(inherited)}. A comparison trains every network "
            "anew in each fold, so take that line out of a copy of the file."
        )
    dropped = {"refit", "trials", "trial_passes", "space"}
    return {name: value for name, value in config.items() if name not in dropped}


def _as_train_config(config: Options, winner: object) -> Options:
    """Return a config for `train`, without the search options of a finished tuning study.

    `winner`, if it is a dict, holds the options of the study's best trial, and overrides them.
    """
    dropped = {option.name for option in fields(TuneSettings)} - set(vars(TrainSettings()))
    if "folds" in config:
        raise InputError("This config is a comparison's. Give it to compare.")
    if not isinstance(winner, dict):
        search_options = sorted(dropped & config.keys())
        if search_options:
            raise InputError(
                f"This config is a study's, with {listing(search_options)}, and has no "
                f"[{WINNER_TABLE}]. Give it to tune. A finished study's results.json has the "
                "winning weights as knobs."
            )
        return config
    if "method" in winner:
        dropped |= {option.name for option in fields(LossSettings)} - {"paper"}
        dropped.add("teachers")
    if winner.get("method") == BASELINE:
        dropped.add("teacher")
    return {name: value for name, value in config.items() if name not in dropped} | winner
