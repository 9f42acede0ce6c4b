"""The command `evaluate`, which scores an exported student on subjects that it has not seen."""

from collections.abc import Sequence
from dataclasses import asdict, fields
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

    If the run has a teacher and a baseline that can read these nights, they are scored too. An
    `.onnx` file is scored by itself.

    Args:
        run: A finished run of `train` or `study`, an `.onnx` file that was exported from one, or
            the name of a packaged student.
        data: Folders of scored nights, or manifests.
        out: The folder for the results and the report. By default it is a new folder in the run's
            `evaluations/`, or in `./evaluations/` for a packaged student.
        four_stages: Whether to score wake, light sleep, deep sleep and REM in place of five stages.
        trained_in: The run that the `.onnx` file comes from, which knows the subjects that the
            student has seen. It is needed on another machine, or after the cache was cleared.
        report: Whether to draw the report.
        **options: The fields of `stgraph_kd.config.ReadingSettings`. If `data` is part of the run's
            own data, the run's options are the defaults.

    Returns:
        The content of `results.json`, with the output folder's path as `folder`. `student` holds
        the student's scores, `methods` those of every network, and `left_out` the subjects seen.
    """
    trained, model = _find_run_and_onnx(resolve_model(run), trained_in)
    paths = [path.resolve() for path in as_paths(data)]
    reading = make_settings(ReadingSettings, _stored_reading_options(trained, paths) | options)
    stager = Stager(model, channels=reading.channels, threads=1)
    inputs = open_inputs(data, reading, earlier=load_history(trained))
    cohort = inputs.labelled
    left_out = _remove_seen_subjects(cohort, inputs.history.seen)

    other_stagers: dict[str, Stager] = {}
    notes: list[str] = []
    if not Path(run).is_file():
        other_stagers, notes = _teacher_and_baseline_stagers(trained, cohort, reading)

    qualities = []

    def stage_night(night: CohortNight) -> dict[str, Array]:
        """Return each network's probabilities by name, and record the student's signal quality."""
        opened = night.opened
        picks = stager.pick_usable(opened)
        values = opened.read(picks)
        mismatch = night.label_mismatch(label_check_features(values, opened.feature_names))
        # Leaving out the nights whose signal carries little information would inflate the score.
        if mismatch and mismatch.endswith(NO_FIT_MESSAGE):
            opened.recording.note(mismatch)
        else:
            cohort.check_label_mismatch(night, mismatch)
        by_network = {}
        for name, network in {**other_stagers, "student": stager}.items():
            its_picks = picks if network is stager else network.pick(opened)
            loaded = values if its_picks == picks else opened.read(its_picks)
            probabilities, quality = network.stage_loaded_night(
                opened, its_picks, loaded, night.kept
            )
            by_network[name] = in_four_stages(probabilities) if four_stages else probabilities
        qualities.append((night.source.name, values.channels, quality))
        return by_network

    by_night = cohort.map_nights(stage_night, "staging")
    cohort.report_problems()
    by_row = {name: [[night[name] for night in by_night]] for name in by_night[0]}
    predictions = Predictions.from_nights(cohort.nights, by_row, "student")
    if not predictions.counted.any():
        raise InputError(f"No scored epoch has {listing(stager.card.channels)} usable.")
    run_results = trained.results
    channels_read = dict.fromkeys(name for _, names, _ in qualities for name in names)
    rows = predictions.scores(BASELINE)
    for name, row in rows.items():
        costs = (
            run_results["teacher"]
            if name == "teacher"
            else _student_costs(run_results, stager.card)
        )
        row |= {key: costs[key] for key in ("parameters", "flops", "bytes")}
    results = {
        "failures": find_failures(rows["student"], run_results.get("unseen_stages", ())),
        "method": "student",
        "methods": rows,
        "student": rows["student"],
        "scorers": _agreement_with_scorers(cohort.nights, predictions, four_stages),
        "notes": notes,
        "model": run_results["model"],
        "channels": {"student": list(channels_read)},
        "split": {"test": sorted({night.source.subject for night in cohort.nights})},
        "left_out": left_out,
        "doubts": without_folders(cohort.doubts, [n.source.recording for n in cohort.nights]),
        "data": describe_data(cohort.nights, reading),
        "milliseconds_per_epoch": {"student": run_results["milliseconds_per_epoch"]["student"]},
        "preprocessing": run_results.get("preprocessing", {}),
        "fine_tuned": run_results.get("fine_tuned", False),
    }

    # Another student or other nights get another folder, so no earlier result is lost.
    work = {
        "command": "evaluate",
        "run": trained.record["id"],
        "student": stager.digest,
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


def _agreement_with_scorers(
    nights: Sequence[CohortNight], predictions: Predictions, four_stages: bool
) -> list[Results]:
    """Return records of the student's agreement with each human scorer, such as kappa.

    With `four_stages`, N1 and N2 count as one stage.
    """
    scorings: dict[str, Array] = {}
    for index, night in enumerate(nights):
        for name, stages in (night.scorings or {"the scorer": night.opened.stages}).items():
            all_epochs = scorings.setdefault(name, np.full(len(predictions.stages), UNSCORED))
            kept = stages[night.kept]
            all_epochs[predictions.epochs_of(index)] = as_four_stages(kept) if four_stages else kept
    return compare_with_scorers(
        predictions.predicted_by("student")[0],
        dict(sorted(scorings.items())),
        predictions.subjects[predictions.night],
        predictions.stage_names,
    )


def _student_costs(results: Results, card: ModelCard) -> Results:
    """Return the entry of a run's results with the size of the student whose metadata is `card`.

    That is the Pareto-front trial with as many parameters, or else the run's main student.
    """
    rows = (row for row in results.get("front", ()) if row["parameters"] == card.parameters)
    return next(rows, results["student"])


def _teacher_and_baseline_stagers(
    run: Run, cohort: Cohort, reading: ReadingSettings
) -> tuple[dict[str, Stager], list[str]]:
    """Return the run's teacher and baseline by name, if they can read these nights.

    Also return caveats for the report, such as that one of them is left out.
    """
    stagers = {}
    notes = []
    for name in ("teacher", BASELINE):
        if not (run.path / f"{name}.safetensors").exists():
            continue
        try:
            stager = Stager(cached_onnx_path(run, name), channels=reading.channels, threads=1)
            for night in cohort.nights:
                stager.pick(night.opened.without_notes())  # This raises if a channel is missing.
            stagers[name] = stager
        except InputError, TrainingError:
            notes.append(
                f"The row {name} is left out, since that network cannot read these nights here."
            )
    if BASELINE in stagers and not run.results.get("refit", {}).get("with_baseline", True):
        notes.append("The student was refitted on all subjects, and the baseline was not.")
    return stagers, notes


def _find_run_and_onnx(given: Path, trained_in: str | PathLike[str] | None) -> tuple[Run, Path]:
    """Return the run and the student's ONNX file, given the path of either.

    For an exported file, `trained_in` names the run folder that it came from.
    """
    if not given.is_file():
        if trained_in is not None:
            raise InputError("--trained-in is for an exported file. Leave it out.")
        run = open_run(given)
        return run, run.file("student.onnx")
    card = Stager(given, threads=1).card
    run = find_origin(given, trained_in)
    students = run.file("student.onnx"), *run.path.glob(f"{BEFORE_REFIT}student.onnx")
    cards = [Stager(path, threads=1).card for path in students]
    # A card's typical values come from the training nights, and so tell one run from another.
    fingerprints = [(known.channels, known.typical) for known in cards]
    if (card.channels, card.typical) not in fingerprints:
        raise InputError(
            f"{given} is not the student of {run.path}. Give --trained-in its own run."
        )
    return run, given


def _stored_reading_options(run: Run, paths: list[Path]) -> dict[str, Any]:
    """Return the run's reading options except `channels`, or {} if a path is not in its data."""
    config = read_config(run.file("config.toml"))
    run_data = [Path(path) for path in config["data"]]
    for path in paths:
        as_stored = Path(printable(str(path)))
        if not any(as_stored.is_relative_to(folder) for folder in run_data):
            return {}
    names = {option.name for option in fields(ReadingSettings)} - {"channels"}
    return {name: value for name, value in config.items() if name in names}


def _remove_seen_subjects(cohort: Cohort, seen: set[str]) -> list[str]:
    """Remove the nights of `seen` subjects from the cohort, and return the subjects removed."""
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
