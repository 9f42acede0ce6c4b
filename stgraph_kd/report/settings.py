"""What a run was asked for, as tables."""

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
    """None for an evaluation."""
    if not (run.path / "config.toml").exists():
        return {}
    knobs = results["knobs"]
    if results["command"] == "compare":
        knobs = knobs[results["method"]][0]
    weights = (
        [name, significant_digits(value), WEIGHT_MEANINGS.get(name)]
        for name, value in knobs.items()
    )
    return {
        "weights": [["setting", "value", "meaning"], *weights],
        "settings": _options_table(read_config(run.path / "config.toml")),
    }


def _options_table(options: Mapping[str, Any]) -> Table:
    declared = {
        each.name: each for kind in (CompareSettings, TuneSettings) for each in fields(kind)
    }
    table: Table = [["option", "value", "meaning"]]
    for name, value in options.items():
        if name in declared and value != []:
            meaning = declared[name].metadata["help"].partition(". ")[0].removesuffix(".")
            table.append([flag(name).removeprefix("--"), _as_text(name, value), meaning])
    return table


def _as_text(name: str, value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(_as_text(name, each) for each in value)
    # Folders are often named after patients, and reports are passed around.
    if name in PATH_OPTIONS:
        return PurePath(value).name
    if name.endswith("_adapter"):
        return str(value["model"])
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
