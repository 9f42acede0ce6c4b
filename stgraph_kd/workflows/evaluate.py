"""`evaluate`: the exported student against the scorer, on people it has not seen."""

from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import xxhash

from stgraph_kd.config import Reading
from stgraph_kd.config.parsing import make_settings, read_config
from stgraph_kd.errors import InputError, listing, warn
from stgraph_kd.io.cohorts.cohort import CohortNight, open_cohort
from stgraph_kd.io.cohorts.discovery import Data, as_paths
from stgraph_kd.metrics.scores import Array
from stgraph_kd.progress import log
from stgraph_kd.report.finishing import describe_data, finish
from stgraph_kd.runs import Predictions, Run, Seen, open_run
from stgraph_kd.runs.seen import NightIdentity
from stgraph_kd.staging import Stager


def evaluate(
    run: str | PathLike[str], data: Data, out: str | PathLike[str] | None = None, **options: Any
) -> dict[str, Any]:
    """Score a run's student on scored nights, leaving out the subjects that it has seen.

    Args:
        out: Where the results and the report go. By default, under the run's `evaluations/`.
        options: Those of `stgraph_kd.config.Reading`. The run's own data is read as it was then.
    """
    trained = open_run(run)
    paths = [path.resolve() for path in as_paths(data)]
    model = trained.file("student.onnx")
    before = read_config(trained.file("config.toml"))
    if set(map(str, paths)) <= set(before["data"]):
        options = {
            f.name: before[f.name]
            for f in fields(Reading)
            if f.name in before and f.name != "channels"
        } | options
    reading = make_settings(Reading, options)
    work = {
        "command": "evaluate",
        "run": trained.record["id"],
        "data": list(map(str, paths)),
        **vars(reading),
    }
    name = f"{paths[0].stem}-{xxhash.xxh32_hexdigest(repr(work).encode())}"
    folder = Run(Path(out) if out else trained.path / "evaluations" / name)
    folder.check(work)
    stager = Stager(model, channels=reading.channels, threads=1)
    cohort = open_cohort(data, reading)

    identities = cohort.each(
        lambda e: NightIdentity(e.source.subject, e.source.scope, e.digests()[0]), "checking"
    )
    seen = Seen.of(trained)
    if known := seen.among(identities):
        cohort.nights = [entry for entry in cohort.nights if entry.source.subject not in known]
        if not cohort.nights:
            raise InputError(
                f"The run has seen all of these subjects: {listing(sorted(known))}. Give it "
                "others. If "
                "they only share their names, tell the cohorts apart in a manifest's subject "
                "column."
            )
        log.info(f"Left out, since the run has seen them: {listing(sorted(known))}.")
    if namesakes := ({s.subject for s in identities} - known) & {s.subject for s in seen.nights}:
        warn(
            f"{listing(sorted(namesakes))} are taken for other people than their namesakes in "
            "the run's own cohort."
        )

    def score(entry: CohortNight) -> Array:
        night = stager.read(entry.opened)
        return stager.probabilities(night.signals[entry.kept], night.channels)

    probabilities = cohort.each(score, "staging")
    cohort.report_problems()
    predictions = Predictions.gather(cohort.nights, {"student": [probabilities]}, "student")
    earlier = trained.results
    row = predictions.scores("")["student"] | {
        key: earlier["student"][key] for key in ("parameters", "flops", "bytes")
    }
    results = {
        "method": "student",
        "methods": {"student": row},
        "student": row,
        "model": earlier["model"],
        "channels": {"student": stager.card.channels},
        "split": {"test": sorted({entry.source.subject for entry in cohort.nights})},
        "left_out": sorted(known),
        "data": describe_data(cohort.nights, reading),
        "milliseconds_per_epoch": {"student": earlier["milliseconds_per_epoch"]["student"]},
    }
    folder.claim(work)
    return finish(folder, "evaluate", predictions, results) | {"folder": str(folder.path)}
