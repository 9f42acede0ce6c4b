"""Scoring the test predictions, and writing the results, curves and graphs of a run."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from stgraph_kd.config import CompareSettings
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.experiment.checks import stages_among
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.jobs import ROLES, Job, Role
from stgraph_kd.experiment.loaders import caches_teacher
from stgraph_kd.experiment.report_graphs import graph_arrays
from stgraph_kd.experiment.trainers import job_store, uses_graph_head
from stgraph_kd.exporting.costs import measure_cost
from stgraph_kd.exporting.model_card import make_card
from stgraph_kd.metrics import graph_variability, summarise
from stgraph_kd.metrics.scores import Array
from stgraph_kd.models import Network
from stgraph_kd.report.saving import describe_data, finish_run, without_folders
from stgraph_kd.runs import Predictions, Results
from stgraph_kd.runs.curves import CURVES, TrainingHistory, as_curves
from stgraph_kd.runs.failures import find_failures
from stgraph_kd.runs.predictions import ALL_TEACHERS, BASELINE
from stgraph_kd.runs.quality import save_quality
from stgraph_kd.runs.results import Details, Outcome
from stgraph_kd.sleep import STAGES
from stgraph_kd.staging.card import ModelCard
from stgraph_kd.staging.doubts import find_doubts, quality_doubts

#: Probabilities [epoch, stage], indexed by the row's name, the seed and the night.
ProbabilitiesByRow = Mapping[str, Sequence[Sequence[Array]]]


def write_results(
    experiment: Experiment,
    nights: Sequence[PreparedNight],
    probabilities: ProbabilitiesByRow,
    *,
    method: str,
    jobs: Mapping[str, Job],
    networks: Mapping[Role, Network],
    details: Details,
    baseline: str = BASELINE,
) -> Results:
    """Score the probabilities for the test nights, finish the run, and return its results.

    Args:
        method: The row whose student the run reports as its own.
        jobs: For each row, the job whose curves and size are shown.
        networks: The networks of `method`'s job, whose graphs and costs are shown.
        details: What the command adds to the results.
        baseline: The row that the others are tested against.
    """
    external = _external_teacher_row(experiment, nights, probabilities)
    predictions = Predictions.from_nights(nights, {**probabilities, **external}, method, external)
    store = job_store(experiment)
    job = jobs[method]
    histories = {name: store.load(row_job).history for name, row_job in jobs.items()}
    experiment.run.write_json(CURVES, as_curves(histories))
    tested = experiment.data.test_nights(experiment.data.splits[0])
    graphs_by_pass = _graphs_by_pass(job, histories[method], histories.get("teacher", ()))
    graphs = graph_arrays(networks, tested, graphs_by_pass)
    experiment.run.write_arrays("graphs.npz", graphs)
    student = networks["student"]
    if student.detector:
        save_quality(experiment.run, (_channel_quality(student, night) for night in tested))

    costs = {role: measure_cost(network) for role, network in networks.items()}
    rows = predictions.scores(baseline)
    for name, row in rows.items():
        sizes = costs["teacher" if name in ("teacher", ALL_TEACHERS) else "student"].sizes
        if name in jobs and jobs[name].variant != job.variant:  # That row has other networks.
            sizes = measure_cost(store.network(jobs[name])).sizes
        if name == ALL_TEACHERS:
            sizes = {key: details["teachers"] * size for key, size in sizes.items()}
        row |= dict.fromkeys(sizes) if name in external else sizes

    def row_with_graph(role: Role, name: str) -> Results:
        return rows[name] | {"graph": graph_variability(graphs[role]) if role in graphs else None}

    experiment = experiment.for_job(job)
    settings = experiment.settings
    outcome = Outcome(
        failures=student_failures(experiment, nights, probabilities, method),
        teacher=row_with_graph("teacher", "teacher") if "teacher" in rows else None,
        student=row_with_graph("student", method),
        method=method,
        methods=rows,
        baseline=baseline,
        reference=experiment.data.reference,
        outside=next(iter(external), None),
        graph_head=uses_graph_head(experiment, job),
        unseen_stages=_unseen_stages(experiment),
        doubts=_collect_doubts(experiment, job, student),
        fine_tuned=experiment.student.weights is not None,
        inherited_teacher=experiment.teacher.weights is not None,
        model=experiment.student.spec.model,
        channels={role: list(network.spec.channels) for role, network in networks.items()},
        neighbours={
            role: network.channel_graph.max_neighbours
            for role, network in networks.items()
            if network.spec.neighbours
        },
        cached_teacher_encoder=caches_teacher(experiment, job),
        data=describe_data(experiment.data.nights, settings)
        | _count_training_labels(experiment, job),
        notes=_notes_on_external_teacher(predictions),
        milliseconds_per_epoch={role: cost.milliseconds for role, cost in costs.items()},
        preprocessing={role: cost.preprocessing for role, cost in costs.items()},
    )
    results = {**outcome, **details}
    return finish_run(
        experiment.run, settings.COMMAND, predictions, results, report=settings.report
    )


def _channel_quality(network: Network, night: PreparedNight) -> tuple[str, list[str], Array]:
    """Return a night's name, the network's channels in it, and their quality [epoch, channel]."""
    is_read = np.isin(night.channels, network.spec.channels)
    quality = network.assess_channels(night).quality.numpy()[:, is_read]
    return night.source.name, list(compress(night.channels, is_read)), quality


def student_failures(
    experiment: Experiment,
    nights: Sequence[PreparedNight],
    probabilities: ProbabilitiesByRow,
    method: str,
) -> list[str]:
    """Return what the test shows to be wrong with one row's student."""
    predictions = Predictions.from_nights(nights, probabilities, method)
    scores = summarise(predictions.confusions(method).mean(0).sum(0))
    row_name = method if isinstance(experiment.settings, CompareSettings) else None
    return find_failures(scores, _unseen_stages(experiment), experiment.data.reference, row_name)


def _external_teacher_row(
    experiment: Experiment, nights: Sequence[PreparedNight], other_rows: ProbabilitiesByRow
) -> ProbabilitiesByRow:
    """Return the external teacher's test probabilities by seed and night, under its name.

    Return {} unless every test night has both those probabilities and a scorer's labels.
    """
    probabilities = [night.pseudo_labels for night in nights if night.pseudo_labels is not None]
    if experiment.data.reference or len(probabilities) < len(nights):
        return {}
    name = experiment.data.external_teacher_name
    is_taken = name in (*other_rows, "teacher", "student", BASELINE)
    seeds = len(next(iter(other_rows.values())))
    return {f"{name} (outside)" if is_taken else name: [probabilities] * seeds}


def _notes_on_external_teacher(predictions: Predictions) -> list[str]:
    """Return a caveat for each external teacher that has left test epochs without a stage."""
    notes = []
    for name in predictions.methods[predictions.is_outside].tolist():
        blank = int((predictions.predicted_by(name)[0, predictions.counted] < 0).sum())
        if blank:
            notes.append(f"The row {name} leaves out {blank:,} test epochs that it did not stage.")
    return notes


def _count_training_labels(experiment: Experiment, job: Job) -> Results:
    """Return the numbers of unlabelled nights and of epochs labelled by a scorer or a model."""
    unlabelled = experiment.data.unlabelled_for(job.train)
    nights = experiment.data.nights_of(job.train) + unlabelled
    by_scorer = sum(int(night.by_scorer.sum()) for night in nights)
    by_model = sum(
        int((night.pseudo_labels.any(1) & ~night.by_scorer).sum())
        for night in nights
        if night.pseudo_labels is not None and night.uses_pseudo_labels
    )
    return {
        "unlabelled_nights": len(unlabelled),
        "training_labels": {"scorer": by_scorer, "model": by_model},
    }


def experiment_card(experiment: Experiment, job: Job, network: Network) -> ModelCard:
    """Return the model card of a network that this job has trained."""
    nights = experiment.data.training_nights(job.train)
    channel_statistics = [night.channel_statistics for night in nights]
    any_montage = experiment.channel_dropout > 0
    return make_card(network, experiment.data.requests, channel_statistics, any_montage=any_montage)


def _collect_doubts(experiment: Experiment, job: Job, student: Network) -> list[str]:
    """Return the warnings from reading, and those on nights that are unlike the training set."""
    card = experiment_card(experiment, job, student)
    doubts = list(experiment.data.doubts)
    nights = experiment.data.nights + experiment.data.test_only_nights + experiment.data.unlabelled
    for night in nights:
        statistics = {
            name: values
            for name, values in night.channel_statistics.items()
            if name in card.channels
        }
        quality = student.assess_channels(night).quality.numpy()
        unusual = find_doubts(card, statistics) + quality_doubts(card, night.channels, quality)
        doubts += [*night.doubts, *(f"{night.source.recording}: {doubt}" for doubt in unusual)]
    return without_folders(doubts, [night.source.recording for night in nights])


def _unseen_stages(experiment: Experiment) -> list[str]:
    """Return the stages that are missing from the training set of at least one fold."""
    spec = experiment.student.spec
    seen = [
        stages_among(experiment.data.nights_of(split.train), spec)
        for split in experiment.data.splits
    ]
    return [stage for stage in STAGES if not all(stage in stages for stages in seen)]


def _graphs_by_pass(
    job: Job, student_history: TrainingHistory, teacher_history: TrainingHistory
) -> dict[Role, dict[int, Any]]:
    """Return each network's mean graph by pass. A frozen teacher's come from its own training."""

    def by_pass(history: TrainingHistory, role: Role) -> dict[int, Any]:
        return {
            number: record["graphs"][role]
            for number, record in enumerate(history, 1)
            if role in record.get("graphs", ())
        }

    graphs_by_pass = {role: by_pass(student_history, role) for role in ROLES}
    if job.teachers and not graphs_by_pass["teacher"]:
        # In its own training, the teacher is the trainer's student.
        graphs_by_pass["teacher"] = by_pass(teacher_history, "student")
    return graphs_by_pass
