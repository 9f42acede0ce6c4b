"""`train` and `study` (the command `tune`): one split, and one student to keep."""

from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from stgraph_kd.config import TrainSettings, TuneSettings
from stgraph_kd.errors import InputError
from stgraph_kd.io.cohorts.discovery import Data
from stgraph_kd.models import save_network
from stgraph_kd.progress import log
from stgraph_kd.training.methods import METHODS, given_knobs
from stgraph_kd.training.prediction import predict
from stgraph_kd.workflows.conclusion import BASELINE, conclude, save_networks, save_seen
from stgraph_kd.workflows.experiment import Experiment, set_up, settle
from stgraph_kd.workflows.jobs import Job, Workshop, derive_seed
from stgraph_kd.workflows.rehearsal import Rehearsal
from stgraph_kd.workflows.search import Search
from stgraph_kd.workflows.storage import check_url
from stgraph_kd.workflows.study import Study, trial_rows
from stgraph_kd.workflows.workers import computing, follow, worker_count

#: About what pruning leaves of an average trial.
PRUNED_SHARE = 0.55


def _student_job(rehearsal: Rehearsal, name: str) -> Job:
    experiment = rehearsal.experiment
    settings = rehearsal.experiment.settings
    split = experiment.splits[0]
    teacher = Job(
        "teacher", split.train, split.validation, derive_seed(settings.seed, 0), role="teacher"
    )
    return Job(
        name,
        split.train,
        split.validation,
        derive_seed(settings.seed, 1),
        method=settings.method,
        knobs=rehearsal.knobs(settings),
        freeze_teacher=settings.freeze_teacher,
        teacher=teacher,
    )


def _on_everyone(experiment: Experiment, job: Job) -> Job:
    everyone = tuple(sorted({night.subject for night in experiment.nights}))
    teacher = job.teacher and _on_everyone(experiment, job.teacher)
    return replace(job, name=f"refit-{job.name}", train=everyone, validation=(), teacher=teacher)


def _begin(
    command: str, data: list[Path], out: str | PathLike[str], settings: TrainSettings
) -> Experiment:
    given_knobs(settings)
    if METHODS[settings.method].teacher == "none" and settings.unlabelled:
        raise InputError(
            "Without a teacher, unlabelled nights teach nothing. Choose another --method."
        )
    if METHODS[settings.method].teacher in ("none", "fresh") and settings.teacher:
        raise InputError(f"{settings.method} uses no trained teacher. Leave --teacher out.")
    return set_up(command, data, out, settings)


def _end(
    experiment: Experiment, job: Job, alone: Job | None, details: dict[str, Any]
) -> dict[str, Any]:
    workshop = Workshop(experiment)
    run = experiment.run
    split = experiment.splits[0]
    refit = _on_everyone(experiment, job) if getattr(experiment.settings, "refit", False) else None
    networks = workshop.networks(job)
    final = workshop.networks(refit) if refit else networks
    tested = {
        "teacher" if role == "teacher" else job.method: network
        for role, network in sorted(networks.items(), reverse=True)
    }
    with workshop.lock("results"):
        # Another machine may have come first.
        if run.finished and len(run.results.get("trials", ())) == len(details.get("trials", ())):
            return run.results
        (run.path / "results.json").unlink(missing_ok=True)
        if alone:
            tested[BASELINE] = workshop.networks(alone)["student"]
            save_network(tested[BASELINE], run.path / "scratch.safetensors")
        if refit:
            save_networks(experiment, networks, job, run.path / "before_refit")
            details["refit"] = {
                "subjects": list(refit.train),
                "note": "The scores are those of the earlier model, in before_refit/. The "
                "refitted model has seen every subject, and has no test score.",
            }
        save_networks(experiment, final, refit or job, run.path)
        save_seen(experiment, refit or job)
        nights = experiment.of(split.test)
        probabilities = {
            name: [[predict(network, night) for night in nights]]
            for name, network in tested.items()
        }
        details |= {"split": asdict(split), "knobs": dict(job.knobs)}
        return conclude(workshop, nights, probabilities, job.method, job, details)


def train(
    data: Data | None,
    out: str | PathLike[str],
    *,
    config: str | PathLike[str] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train a teacher and distil a student with fixed weights. Returns `results.json`.

    Args:
        data: Folders or manifests.
        out: The run folder. The same call again goes on where it stopped.
        config: A TOML file or the name of a recipe.
        options: Those of `stgraph_kd.config.TrainSettings`.
    """
    paths, settings = settle(TrainSettings, data, config, options)
    experiment = _begin("train", paths, out, settings)
    if experiment.run.finished:
        log.info("This run is finished already.")
        return experiment.run.results
    with computing(experiment):
        rehearsal = Rehearsal(experiment)
        job = _student_job(rehearsal, "student")
        seconds = sum(rehearsal.seconds(each) for each in (job, job.needs) if each)
        rehearsal.open_folder(seconds * (2.4 if settings.refit else 1))
        return _end(experiment, job, None, {"dropped_terms": rehearsal.dropped})


@dataclass
class _TuningPlan:
    beside: list[Job]
    study: Study

    def __call__(self, workshop: Workshop) -> None:
        workshop.share(self.beside)
        self.trials = self.study.work(workshop)
        for job in self.beside:
            workshop.obtain(job)


def study(
    data: Data | None,
    out: str | PathLike[str],
    *,
    config: str | PathLike[str] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train a teacher, search the loss weights, and keep the best student.

    The arguments are those of `train`, with the options of `stgraph_kd.config.TuneSettings`.
    """
    paths, settings = settle(TuneSettings, data, config, options)
    url = check_url(settings.storage) if settings.storage else None
    experiment = _begin("tune", paths, out, settings)
    if experiment.run.finished and len(experiment.run.results["trials"]) >= settings.trials:
        log.info("This study is finished already. Raise --trials to go on.")
        return experiment.run.results
    with computing(experiment):
        rehearsal = Rehearsal(experiment)
        job = _student_job(rehearsal, "trial-")
        search = Search(
            job.method, job.knobs, frozenset({*given_knobs(settings), *rehearsal.impossible})
        )
        tuning = Study("tune", job, search, settings.trials, settings.prune, url)
        alone = (
            None if job.method == BASELINE else Job(BASELINE, job.train, job.validation, job.seed)
        )
        # These need no trial, so they fill the other workers' wait for the teacher.
        beside = [job.needs, _on_everyone(experiment, job).needs if settings.refit else None, alone]
        plan = _TuningPlan([each for each in beside if each], tuning)

        trial = rehearsal.seconds(job)
        teacher = rehearsal.seconds(job.needs) if job.needs else 0
        trials = (
            settings.trials * (PRUNED_SHARE if settings.prune else 1) / worker_count(experiment)
        )
        rehearsal.open_folder(teacher + trial * (max(trials, 1) + 1.8 * settings.refit))
        follow(experiment, plan)
        winner = tuning.winner(plan.trials)
        details = {
            "trials": trial_rows(plan.trials),
            "winner": winner.number,
            "searched": list(search.distributions),
            "dropped_terms": rehearsal.dropped,
        }
        return _end(experiment, tuning.job_of(winner), alone, details)
