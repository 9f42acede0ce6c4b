"""The report's tables of the options and loss weights that a run used."""

import json
from collections.abc import Mapping
from dataclasses import fields
from pathlib import PurePath
from typing import Any

from stgraph_kd.config import CompareSettings, TuneSettings
from stgraph_kd.config.parsing import PATH_OPTIONS, flag, read_config
from stgraph_kd.report.cells import Table, significant_digits
from stgraph_kd.report.glossary import WEIGHT_MEANINGS
from stgraph_kd.runs import Run


def settings_tables(run: Run, results: Mapping[str, Any]) -> dict[str, Table]:
    """Return the tables "weights" and "settings", or no tables for an evaluation."""
    if not (run.path / "config.toml").exists():
        return {}
    params = results["knobs"]
    if results["command"] == "compare":
        params = params[results["method"]][0]
    weights = (
        [name, significant_digits(value), WEIGHT_MEANINGS.get(name)]
        for name, value in params.items()
    )
    return {
        "weights": [["setting", "value", "meaning"], *weights],
        "settings": _options_table(read_config(run.path / "config.toml")),
    }


def _options_table(options: Mapping[str, Any]) -> Table:
    """Return a row for each option, with its value and the first sentence of its help."""
    declared = {
        field.name: field
        for settings in (CompareSettings, TuneSettings)
        for field in fields(settings)
    }
    table: Table = [["option", "value", "meaning"]]
    for name, value in options.items():
        if name in declared and value != []:
            meaning = declared[name].metadata["help"].partition(". ")[0].removesuffix(".")
            table.append([flag(name).removeprefix("--"), _format_option(name, value), meaning])
    return table


def _format_option(name: str, value: Any) -> str:
    """Return an option's value as text, with paths reduced to their last part."""
    if isinstance(value, list):
        return ", ".join(_format_option(name, item) for item in value)
    # Folders are often named after patients, and reports are passed around.
    if name in PATH_OPTIONS:
        return PurePath(value).name
    if name.endswith("_adapter"):
        return str(value["model"])
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
