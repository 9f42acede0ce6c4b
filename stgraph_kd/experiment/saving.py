"""The end of `train` and `tune`: one student is tested, saved and exported."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from stgraph_kd.config.parsing import Options
from stgraph_kd.errors import TrainingError, warn
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.job_store import JobStore
from stgraph_kd.experiment.jobs import Job, Role, teacher_name
from stgraph_kd.experiment.results import experiment_card, student_failures, write_results
from stgraph_kd.experiment.run_folder import config_text
from stgraph_kd.experiment.sleep_jobs import refit_job
from stgraph_kd.experiment.trainers import job_store
from stgraph_kd.exporting.costs import measure_cost
from stgraph_kd.exporting.onnx_file import to_onnx
from stgraph_kd.files import write_file
from stgraph_kd.metrics import confusion_matrix
from stgraph_kd.metrics.scores import json_float, macro_f1
from stgraph_kd.models import Network, save_network
from stgraph_kd.runs import Results, save_history
from stgraph_kd.runs.folder import BEFORE_REFIT, pareto_front_folder
from stgraph_kd.runs.predictions import ALL_TEACHERS, BASELINE
from stgraph_kd.runs.results import Details
from stgraph_kd.sleep import most_likely
from stgraph_kd.training.prediction import calibrate, predict, predict_together


def save_student_run(
    experiment: Experiment,
    job: Job,
    *,
    refit: bool,
    details: Details,
    others: Sequence[Job] = (),
    pareto_front: Mapping[int, Job] | None = None,
    winner: Options | None = None,
) -> Results:
    """Write all that a run leaves. It trains nothing: the jobs must be done.

    Args:
        job: The training whose student is tested and kept.
        refit: Whether the jobs were done again on every subject, and those networks are kept.
        details: What the command adds to the results.
        others: Students of other methods, to test beside it.
        pareto_front: By trial, the students of other sizes that can be exported.
        winner: The options with which `train` repeats `job`.
    """
    run = experiment.run
    store = job_store(experiment)
    split = experiment.data.splits[0]
    with store.lock("results"), run.rewriting():
        # Another machine may have come first.
        if run.finished and len(run.results.get("trials", ())) >= len(details.get("trials", ())):
            return run.results
        (run.path / "results.json").unlink(missing_ok=True)
        details = details.copy()
        details["split"] = asdict(split)
        details["knobs"] = job.hyperparameters.params
        students = [job, *others]
        tested = _networks(store, students)
        for network in tested.values():
            calibrate(network, experiment.data.nights_of(job.validation))
        nights = experiment.data.test_nights(split)
        teachers = [network for name, network in tested.items() if name.startswith("teacher")]
        rows = {"teacher": teachers[:1], ALL_TEACHERS: teachers if teachers[1:] else []}
        rows |= {each.method: [tested[each.method]] for each in sorted(students, key=_is_baseline)}
        answers = {
            name: [[predict_together(networks, night) for night in nights]]
            for name, networks in rows.items()
            if networks
        }
        failures = student_failures(experiment, nights, answers, job.method)

        kept, kept_job = tested, job
        if refit:
            _save(experiment, job, tested, BEFORE_REFIT, failures)
            kept_job = refit_job(experiment, job)
            kept = _networks(store, [refit_job(experiment, each) for each in students])
            # Nobody is left to calibrate these on, and they were trained in the same way.
            for name, network in kept.items():
                network.spec = tested[name].spec
            details["refit"] = {
                "subjects": list(kept_job.train),
                "note": "The scores are those of the earlier model, in before_refit/. The "
                "refitted model has seen every subject, and has no test score.",
            }
        _save(experiment, kept_job, kept, "", failures)
        if "teacher" in kept:
            card = experiment_card(experiment, kept_job, kept["teacher"])
            details["teacher_card"] = asdict(replace(card, any_montage=False))
        if winner:
            write_file(run.path / "config.toml", config_text(experiment, winner))
        if pareto_front:
            details["front"] = [
                _save_pareto_student(experiment, *each) for each in pareto_front.items()
            ]

        shown: dict[Role, Network] = {"teacher": teachers[0]} if teachers else {}
        shown["student"] = tested[job.method]
        taught = next((each for each in students if each.teachers), None)
        jobs = {"teacher": taught.teachers[0]} if taught else {}
        jobs |= {each.method: each for each in students}
        details["teachers"] = len(teachers)
        return write_results(
            experiment,
            nights,
            answers,
            method=job.method,
            jobs=jobs,
            networks=shown,
            details=details,
        )


def _is_baseline(job: Job) -> bool:
    return job.method == BASELINE


def _networks(store: JobStore[Network], students: Sequence[Job]) -> dict[str, Network]:
    """Each student by its method, and the teachers by their names."""
    networks = {}
    for job in students:
        networks[job.method] = store.network(job)
        networks |= {teacher_name(k): each for k, each in enumerate(store.teachers(job))}
    return networks


def _save(
    experiment: Experiment,
    job: Job,
    networks: Mapping[str, Network],
    folder: str,
    failures: list[str],
) -> None:
    path = experiment.run.path / folder
    for name, network in networks.items():
        if name == BASELINE != job.method or name.startswith("teacher"):
            save_network(network, path / f"{name}.safetensors")
    if _is_baseline(job):  # It may be left from before the study was extended.
        (path / f"{BASELINE}.safetensors").unlink(missing_ok=True)
    _save_student(experiment, job, networks[job.method], path, failures)

    parts = experiment.data.splits[0].parts
    unlabelled = [night.subject for night in experiment.data.unlabelled_for(job.train)]
    for subject in (*job.train, *unlabelled):
        parts[subject] = "train"
    save_history(experiment.run, experiment.data.history.with_parts(parts), folder)


def _save_student(
    experiment: Experiment, job: Job, student: Network, folder: Path, failures: list[str]
) -> None:
    save_network(student, folder / "student.safetensors")
    card = replace(experiment_card(experiment, job, student), failures=failures)
    try:
        write_file(folder / "student.onnx", to_onnx(student, card))
    except TrainingError as error:
        if not experiment.student.adapter:
            raise
        warn(f"{error} Its weights are saved, but there is no student.onnx.")


def _save_pareto_student(experiment: Experiment, trial: int, job: Job) -> Results:
    student = job_store(experiment).network(job)
    calibrate(student, experiment.data.nights_of(job.validation))
    nights = experiment.data.test_nights(experiment.data.splits[0])
    probabilities = [predict(student, night) for night in nights]
    failures = student_failures(experiment, nights, {job.method: [probabilities]}, job.method)
    _save_student(
        experiment, job, student, experiment.run.path / pareto_front_folder(trial), failures
    )
    stages = np.concatenate([night.stages for night in nights])
    confusion = confusion_matrix(stages, most_likely(np.concatenate(probabilities)))
    test = {"macro_f1": json_float(macro_f1(confusion))}
    return {"trial": trial, "width": student.spec.width, **measure_cost(student).sizes, **test}
