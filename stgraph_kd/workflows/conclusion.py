"""The end of a run: the test, and the files that it leaves."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.errors import TrainingError, warn
from stgraph_kd.files import write_file
from stgraph_kd.io.positions import channel_distances, channel_positions
from stgraph_kd.metrics import graph_liveliness
from stgraph_kd.models import Network, save_network
from stgraph_kd.runs import Predictions
from stgraph_kd.training.prediction import portray
from stgraph_kd.workflows.costs import measure
from stgraph_kd.workflows.experiment import Experiment, sighting
from stgraph_kd.workflows.jobs import Job, Workshop
from stgraph_kd.workflows.onnx_export import describe, to_onnx
from stgraph_kd.workflows.results import describe_data, finish

BASELINE = "scratch"


def save_networks(
    experiment: Experiment, networks: Mapping[str, Network], job: Job, folder: Path
) -> None:
    for role, network in networks.items():
        save_network(network, folder / f"{role}.safetensors")
    student = networks["student"]
    nights = experiment.of(job.train)
    spans = {
        name: [
            span
            for n in nights
            if name in n.channels and (span := n.amplitudes[n.channels.index(name)])
        ]
        for name in student.spec.channels
    }
    amplitudes = {name: float(np.median(each or [100.0])) for name, each in spans.items()}
    card = describe(
        student, experiment.requests, amplitudes, any_montage=experiment.channel_dropout > 0
    )
    try:
        write_file(folder / "student.onnx", to_onnx(student, card))
    except TrainingError as error:
        if not experiment.student.adapter:
            raise
        warn(f"{error} Its weights are saved, but there is no student.onnx.")


def save_seen(experiment: Experiment, job: Job) -> None:
    nights = experiment.of({*job.train, *job.validation}) + experiment.unlabelled_beside(job.train)
    experiment.inherited.plus(map(sighting, nights)).save(experiment.run)


def _graphs(
    networks: Mapping[str, Network], night: PreparedNight, history: list[dict[str, Any]]
) -> dict[str, Any]:
    arrays: dict[str, Any] = {"night": night.source.recording.stem, "stages": night.stages}
    for role, network in networks.items():
        portrait = portray(network, night)
        arrays |= {f"{role}_similarity": portrait.distances, "similarity_epochs": portrait.epochs}
        if portrait.adjacency is None:
            continue
        arrays |= {
            role: portrait.adjacency,
            f"{role}_channels": portrait.channels,
            f"{role}_positions": channel_positions(portrait.channels),
            f"{role}_distances": channel_distances(portrait.channels),
        }
        if moves := {
            i: each["graphs"][role]
            for i, each in enumerate(history, 1)
            if role in each.get("graphs", ())
        }:
            arrays |= {f"{role}_history": list(moves.values()), "history_passes": list(moves)}
    return arrays


def conclude(
    workshop: Workshop,
    nights: Sequence[PreparedNight],
    probabilities: Mapping[str, Sequence[Sequence[Any]]],
    student: str,
    shown: Job,
    details: Mapping[str, Any],
) -> dict[str, Any]:
    """Score the test nights' probabilities [method][seed][night], and write the results.

    Args:
        student: The method that the run is about.
        shown: The job whose graphs and costs stand for it.
    """
    experiment = workshop.experiment
    predictions = Predictions.gather(
        [(n.source, n.kept.start, n.stages) for n in nights], probabilities, student
    )
    networks = workshop.networks(shown)
    if "teacher" in probabilities and "teacher" not in networks and shown.teacher:
        networks |= workshop.networks(shown.teacher)
    graphs = _graphs(
        networks, experiment.of(experiment.splits[0].test)[0], workshop.obtain(shown).history
    )
    experiment.run.write_arrays("graphs.npz", graphs)

    methods = predictions.scores(BASELINE)
    costs = {role: measure(network) for role, network in networks.items()}
    for name, row in methods.items():
        row |= costs["teacher" if name == "teacher" else "student"][0]
    results: dict[str, Any] = {"teacher": None, **details}
    for role, name in (("teacher", "teacher"), ("student", student)):
        if name in methods:
            results[role] = methods[name] | {
                "graph": graph_liveliness(graphs[role]) if role in graphs else None
            }
    kept = [(night.source, night.wake_minutes, len(night)) for night in experiment.nights]
    results |= {
        "method": student,
        "methods": methods,
        "model": experiment.student.spec.model,
        "channels": {role: list(network.spec.channels) for role, network in networks.items()},
        "cached_teacher_encoder": workshop.caches_teacher(shown),
        "data": describe_data(kept, experiment.settings)
        | {"unlabelled_nights": len(experiment.unlabelled_beside(shown.train))},
        "milliseconds_per_epoch": {role: cost[1] for role, cost in costs.items()},
    }
    return finish(experiment.run, experiment.command, predictions, results)
