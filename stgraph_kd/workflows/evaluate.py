"""`evaluate`: the exported student against the scorer, on people it has not seen."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from stgraph_kd.config import ReadingSettings
from stgraph_kd.config.parsing import make_settings, read_config
from stgraph_kd.errors import InputError, TrainingError, listing, printable
from stgraph_kd.exporting.cached_onnx import cached_onnx_path
from stgraph_kd.io.cohorts.cohort import Cohort, CohortNight
from stgraph_kd.io.cohorts.opening import open_inputs
from stgraph_kd.io.label_check import NO_FIT_MESSAGE, label_check_features
from stgraph_kd.io.recordings.formats import DataPaths, as_paths
from stgraph_kd.metrics.scorers import compare_with_scorers
from stgraph_kd.metrics.scores import Array
from stgraph_kd.ownership import digest
from stgraph_kd.pretrained import is_packaged, resolve_model
from stgraph_kd.progress import log
from stgraph_kd.report.saving import describe_data, finish_run, without_folders
from stgraph_kd.runs import Predictions, Results, Run, load_history, open_run
from stgraph_kd.runs.failures import find_failures
from stgraph_kd.runs.folder import BEFORE_REFIT, describe_nights
from stgraph_kd.runs.origins import find_origin
from stgraph_kd.runs.predictions import BASELINE
from stgraph_kd.runs.quality import save_quality
from stgraph_kd.sleep import UNSCORED, as_four_stages, in_four_stages
from stgraph_kd.staging import Stager
from stgraph_kd.staging.card import ModelCard


def evaluate(
    run: str | PathLike[str],
    data: DataPaths,
    out: str | PathLike[str] | None = None,
    *,
    four_stages: bool = False,
    trained_in: str | PathLike[str] | None = None,
    report: bool = True,
    **options: Any,
) -> Results:
    """Score a run's student on scored nights, leaving out the subjects that it has seen.

    Its teacher and its student alone are scored beside it, where the run has them.

    Args:
        run: A finished run of `train` or `study`, or an `.onnx` file that was exported from one.
        data: Folders or manifests.
        out: Where the results and the report go. By default, under the run's `evaluations/`, or
            for a packaged student under that of the current folder.
        four_stages: Score wake, light sleep, deep sleep and REM.
        trained_in: The run of such a file, if it was exported on another machine.
        report: Draw the report.
        **options: Those of `stgraph_kd.config.ReadingSettings`. The run's own data is read as it
            was then.
    """
    trained, model = _run_and_model(resolve_model(run), trained_in)
    paths = [path.resolve() for path in as_paths(data)]
    reading = make_settings(ReadingSettings, _own_reading(trained, paths) | options)
    stager = Stager(model, channels=reading.channels, threads=1)
    inputs = open_inputs(data, reading, earlier=load_history(trained))
    cohort = inputs.labelled
    left_out = _leave_out(cohort, inputs.history.seen)

    beside, notes = ({}, []) if Path(run).is_file() else _stagers_beside(trained, cohort, reading)

    qualities = []

    def score(night: CohortNight) -> dict[str, Array]:
        opened = night.opened
        picks = stager.pick(opened)
        values = opened.read(picks)
        mismatch = night.label_mismatch(label_check_features(values, opened.feature_names))
        # To leave out the nights whose signal says little would flatter the student.
        if mismatch and mismatch.endswith(NO_FIT_MESSAGE):
            opened.recording.note(mismatch)
        else:
            cohort.check_label_mismatch(night, mismatch)
        answers = {}
        for name, by in {**beside, "student": stager}.items():
            own = by.pick(opened)
            read = values if own == picks else opened.read(own)
            probabilities, quality = by.stage_loaded_night(opened, own, read, night.kept)
            answers[name] = in_four_stages(probabilities) if four_stages else probabilities
        qualities.append((night.source.name, values.channels, quality))
        return answers

    by_night = cohort.map_nights(score, "staging")
    cohort.report_problems()
    answers = {name: [[night[name] for night in by_night]] for name in by_night[0]}
    predictions = Predictions.from_nights(cohort.nights, answers, "student")
    if not predictions.counted.any():
        raise InputError(f"No scored epoch has {listing(stager.card.channels)} usable.")
    earlier = trained.results
    channels_read = dict.fromkeys(name for _, names, _ in qualities for name in names)
    rows = predictions.scores(BASELINE)
    for name, row in rows.items():
        costs = earlier["teacher"] if name == "teacher" else _own_costs(earlier, stager.card)
        row |= {key: costs[key] for key in ("parameters", "flops", "bytes")}
    results = {
        "failures": find_failures(rows["student"], earlier.get("unseen_stages", ())),
        "method": "student",
        "methods": rows,
        "student": rows["student"],
        "scorers": _against_scorers(cohort.nights, predictions, four_stages),
        "notes": notes,
        "model": earlier["model"],
        "channels": {"student": list(channels_read)},
        "split": {"test": sorted({night.source.subject for night in cohort.nights})},
        "left_out": left_out,
        "doubts": without_folders(cohort.doubts, [n.source.recording for n in cohort.nights]),
        "data": describe_data(cohort.nights, reading),
        "milliseconds_per_epoch": {"student": earlier["milliseconds_per_epoch"]["student"]},
        "preprocessing": earlier.get("preprocessing", {}),
        "fine_tuned": earlier.get("fine_tuned", False),
    }

    # Another student or other nights get another folder, so no earlier result is lost.
    work = {
        "command": "evaluate",
        "run": trained.record["id"],
        "student": digest(stager.path.read_bytes()),
        **{name: value for name, value in asdict(reading).items() if name != "trust_labels"},
        "nights": describe_nights(
            (night.source, "", (night.digests()[0], night.kept), night.stages)
            for night in cohort.nights
        ),
    }
    work["four_stages"] = four_stages or None
    work["consensus"] = reading.consensus or None
    name = f"{printable(paths[0].stem)}-{digest(repr(work).encode())[:8]}"
    parent = Path() if is_packaged(trained.path) else trained.path
    folder = Run(Path(out) if out else parent / "evaluations" / name)
    folder.claim(work)
    with folder.rewriting():
        if stager.card.sfreq:
            save_quality(folder, qualities)
        results = finish_run(folder, "evaluate", predictions, results, report=report)
    return results | {"folder": str(folder.path)}


def _against_scorers(
    nights: Sequence[CohortNight], predictions: Predictions, four_stages: bool
) -> list[Results]:
    scorings: dict[str, Array] = {}
    for index, night in enumerate(nights):
        for name, stages in (night.scorings or {"the scorer": night.opened.stages}).items():
            own = scorings.setdefault(name, np.full(len(predictions.stages), UNSCORED))
            kept = stages[night.kept]
            own[predictions.epochs_of(index)] = as_four_stages(kept) if four_stages else kept
    return compare_with_scorers(
        predictions.predicted_by("student")[0],
        dict(sorted(scorings.items())),
        predictions.subjects[predictions.night],
        predictions.stage_names,
    )


def _own_costs(results: Results, card: ModelCard) -> Results:
    """An exported student may be one from the front of a study of widths."""
    rows = (row for row in results.get("front", ()) if row["parameters"] == card.parameters)
    return next(rows, results["student"])


def _stagers_beside(
    run: Run, cohort: Cohort, reading: ReadingSettings
) -> tuple[dict[str, Stager], list[str]]:
    """The teacher and the student alone, where these nights allow, and notes on them."""
    stagers = {}
    notes = []
    for name in ("teacher", BASELINE):
        if not (run.path / f"{name}.safetensors").exists():
            continue
        try:
            stager = Stager(cached_onnx_path(run, name), channels=reading.channels, threads=1)
            for night in cohort.nights:
                stager.pick(
                    replace(night.opened, recording=replace(night.opened.recording, notes=[]))
                )
            stagers[name] = stager
        except InputError, TrainingError:
            notes.append(
                f"The row {name} is left out, since that network cannot read these nights here."
            )
    if BASELINE in stagers and not run.results.get("refit", {}).get("with_baseline", True):
        notes.append("The student was refitted on all subjects, and the student alone was not.")
    return stagers, notes


def _run_and_model(given: Path, trained_in: str | PathLike[str] | None) -> tuple[Run, Path]:
    if not given.is_file():
        if trained_in is not None:
            raise InputError("--trained-in is for an exported file. Leave it out.")
        run = open_run(given)
        return run, run.file("student.onnx")
    card = Stager(given, threads=1).card
    run = find_origin(given, trained_in)
    students = run.file("student.onnx"), *run.path.glob(f"{BEFORE_REFIT}student.onnx")
    cards = [Stager(path, threads=1).card for path in students]
    own = [(each.channels, each.typical) for each in cards]
    # These come from the training nights, and so tell one run from another.
    if (card.channels, card.typical) not in own:
        raise InputError(
            f"{given} is not the student of {run.path}. Give --trained-in its own run."
        )
    return run, given


def _own_reading(run: Run, paths: list[Path]) -> dict[str, Any]:
    """How the run read its data, if these paths are a part of that."""
    before = read_config(run.file("config.toml"))
    own = [Path(path) for path in before["data"]]
    if not all(
        any(Path(printable(str(path))).is_relative_to(each) for each in own) for path in paths
    ):
        return {}
    names = {each.name for each in fields(ReadingSettings)} - {"channels"}
    return {name: value for name, value in before.items() if name in names}


def _leave_out(cohort: Cohort, seen: set[str]) -> list[str]:
    left_out = sorted({night.source.subject for night in cohort.nights} & seen)
    cohort.nights = [night for night in cohort.nights if night.source.subject not in seen]
    if left_out and not cohort.nights:
        raise InputError(
            f"The run has seen all of these subjects: {listing(left_out)}. Give it others. If they "
            "only share their names, tell the cohorts apart in a manifest's subject column."
        )
    if left_out:
        log.info(f"Left out, since the run has seen them: {listing(left_out)}.")
    return left_out
