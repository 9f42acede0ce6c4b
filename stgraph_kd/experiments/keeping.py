"""The end of `train` and `tune`: one student is tested, saved and exported."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from stgraph_kd.errors import TrainingError, warn
from stgraph_kd.experiments.design import Role
from stgraph_kd.experiments.experiment import Experiment
from stgraph_kd.experiments.jobs import BASELINE, Job
from stgraph_kd.experiments.results import experiment_card, write_results
from stgraph_kd.experiments.store import JobStore
from stgraph_kd.exporting.onnx_file import to_onnx
from stgraph_kd.files import write_file
from stgraph_kd.models import Network, save_network
from stgraph_kd.runs import Results, save_history
from stgraph_kd.training.prediction import calibrate, predict


def keep_student(
    experiment: Experiment, job: Job, *, refit: Job | None, alone: Job | None, details: Results
) -> Results:
    """Write all that a run leaves. It trains nothing: the jobs must be done.

    Args:
        job: The training whose networks are tested.
        refit: The same on every subject, whose student is then the one that is kept.
        alone: The student alone, to test beside it.
        details: What the command adds to the results.
    """
    run = experiment.run
    store = JobStore(experiment)
    split = experiment.splits[0]
    with store.lock("results"), run.rewriting():
        # Another machine may have come first.
        if run.finished and len(run.results.get("trials", ())) == len(details.get("trials", ())):
            return run.results
        (run.path / "results.json").unlink(missing_ok=True)
        details = details | {"split": asdict(split), "knobs": job.hyperparameters.knobs}
        networks = store.networks(job)
        tested = {"teacher": networks["teacher"]} if "teacher" in networks else {}
        tested[job.method] = networks["student"]
        if alone:
            tested[BASELINE] = store.networks(alone)["student"]
        for network in tested.values():
            calibrate(network, experiment.nights_of(job.validation))
        if alone:
            save_network(tested[BASELINE], run.path / "scratch.safetensors")

        kept = networks
        if refit:
            _save_networks(experiment, job, networks, run.path / "before_refit")
            kept = store.networks(refit)
            # Nobody is left to calibrate these on, and they were trained in the same way.
            for role, network in kept.items():
                network.spec = networks[role].spec
            details["refit"] = {
                "subjects": list(refit.train),
                "note": "The scores are those of the earlier model, in before_refit/. The "
                "refitted model has seen every subject, and has no test score.",
            }
        _save_networks(experiment, refit or job, kept, run.path)
        _save_history(experiment, refit or job)
        if "teacher" in kept:
            card = experiment_card(experiment, refit or job, kept["teacher"])
            details["teacher_card"] = asdict(replace(card, any_montage=False))

        nights = experiment.nights_of(split.test)
        answers = {
            name: [[predict(network, night) for night in nights]]
            for name, network in tested.items()
        }
        return write_results(
            experiment,
            nights,
            answers,
            method=job.method,
            job=job,
            networks=networks,
            details=details,
        )


def _save_networks(
    experiment: Experiment, job: Job, networks: Mapping[Role, Network], folder: Path
) -> None:
    for role, network in networks.items():
        save_network(network, folder / f"{role}.safetensors")
    student = networks["student"]
    card = experiment_card(experiment, job, student)
    try:
        write_file(folder / "student.onnx", to_onnx(student, card))
    except TrainingError as error:
        if not experiment.student.adapter:
            raise
        warn(f"{error} Its weights are saved, but there is no student.onnx.")


def _save_history(experiment: Experiment, job: Job) -> None:
    parts = experiment.splits[0].parts
    unlabelled = [night.subject for night in experiment.unlabelled_beside(job.train)]
    for subject in (*job.train, *unlabelled):
        parts[subject] = "train"
    save_history(experiment.run, experiment.history.after(parts))
