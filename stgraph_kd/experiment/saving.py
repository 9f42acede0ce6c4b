"""The end of `train` and `tune`: one student is tested, saved and exported."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from stgraph_kd.config.parsing import Options
from stgraph_kd.errors import TrainingError, warn
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.job_store import JobStore
from stgraph_kd.experiment.jobs import Job, Role, is_teacher_name, teacher_name
from stgraph_kd.experiment.results import experiment_card, student_failures, write_results
from stgraph_kd.experiment.run_identity import config_text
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
    """Test, save and export the networks of finished jobs, and return the run's results.

    Args:
        job: The training whose student is tested and kept.
        refit: Whether the jobs were repeated on all subjects. Those networks are then kept.
        details: What the command adds to the results.
        others: The jobs of other students, which are tested too.
        pareto_front: By trial number, the students of other sizes that can be exported.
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
        tested = _load_networks(store, students)
        for network in tested.values():
            calibrate(network, experiment.data.nights_of(job.validation))
        nights = experiment.data.test_nights(split)
        teachers = [network for name, network in tested.items() if is_teacher_name(name)]
        rows = {"teacher": teachers[:1], ALL_TEACHERS: teachers if len(teachers) > 1 else []}
        rows |= {
            student.method: [tested[student.method]]
            for student in sorted(students, key=_is_baseline)
        }
        probabilities = {
            name: [[predict_together(networks, night) for night in nights]]
            for name, networks in rows.items()
            if networks
        }
        failures = student_failures(experiment, nights, probabilities, job.method)

        kept, kept_job = tested, job
        if refit:
            _save_networks(experiment, job, tested, BEFORE_REFIT, failures)
            kept_job = refit_job(experiment, job)
            kept = _load_networks(store, [refit_job(experiment, student) for student in students])
            # No subjects are left for calibration, so they keep the tested networks' temperature.
            for name, network in kept.items():
                network.spec = tested[name].spec
            details["refit"] = {
                "subjects": list(kept_job.train),
                "note": "The scores are those of the earlier model, in before_refit/. The "
                "refitted model has seen every subject, and has no test score.",
            }
        _save_networks(experiment, kept_job, kept, "", failures)
        if "teacher" in kept:
            card = experiment_card(experiment, kept_job, kept["teacher"])
            details["teacher_card"] = asdict(replace(card, any_montage=False))
        if winner:
            write_file(run.path / "config.toml", config_text(experiment, winner))
        if pareto_front:
            details["front"] = [
                _save_pareto_student(experiment, number, trial)
                for number, trial in pareto_front.items()
            ]

        shown: dict[Role, Network] = {"teacher": teachers[0]} if teachers else {}
        shown["student"] = tested[job.method]
        distilled = next((student for student in students if student.teachers), None)
        jobs = {"teacher": distilled.teachers[0]} if distilled else {}
        jobs |= {student.method: student for student in students}
        details["teachers"] = len(teachers)
        return write_results(
            experiment,
            nights,
            probabilities,
            method=job.method,
            jobs=jobs,
            networks=shown,
            details=details,
        )


def _is_baseline(job: Job) -> bool:
    """Return whether this training is of the baseline, which learns without a teacher."""
    return job.method == BASELINE


def _load_networks(store: JobStore[Network], students: Sequence[Job]) -> dict[str, Network]:
    """Load the students that these trainings made, by distillation method, and their teachers.

    The teachers' keys are "teacher", "teacher-2" and so on.
    """
    networks = {}
    for job in students:
        networks[job.method] = store.network(job)
        for member, teacher in enumerate(store.teachers(job)):
            networks[teacher_name(member)] = teacher
    return networks


def _save_networks(
    experiment: Experiment,
    job: Job,
    networks: Mapping[str, Network],
    folder: str,
    failures: list[str],
) -> None:
    """Write the teachers, the baseline, the student and the subjects they have seen to `folder`.

    `folder` lies within the run. `failures` are warnings to store in the student's ONNX metadata.
    """
    path = experiment.run.path / folder
    for name, network in networks.items():
        is_separate_baseline = name == BASELINE and not _is_baseline(job)
        if is_separate_baseline or is_teacher_name(name):
            save_network(network, path / f"{name}.safetensors")
    if _is_baseline(job):  # This file may be left from before the study was extended.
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
    """Write a student's weights and ONNX file. A user's model that cannot export only warns."""
    save_network(student, folder / "student.safetensors")
    card = replace(experiment_card(experiment, job, student), failures=failures)
    try:
        write_file(folder / "student.onnx", to_onnx(student, card))
    except TrainingError as error:
        if not experiment.student.adapter:
            raise
        warn(f"{error} Its weights are saved, but there is no student.onnx.")


def _save_pareto_student(experiment: Experiment, trial: int, job: Job) -> Results:
    """Test and save a trial's student that is on the Pareto front of size and loss.

    Return its trial number, width, sizes and test macro-F1.
    """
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
