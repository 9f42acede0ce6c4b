"""What the user is told before training starts: the data, the networks and the time."""

import time

import numpy as np

from stgraph_kd.data.graph import ChannelGraph
from stgraph_kd.errors import listing, pluralise
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.jobs import ROLES, Job
from stgraph_kd.experiment.loaders import caches_teacher
from stgraph_kd.experiment.network_plans import NetworkPlan
from stgraph_kd.experiment.trainers import build_trainer, job_store
from stgraph_kd.progress import log

_VALIDATION_OVERHEAD = 1.2
_CACHED_TEACHER_TIME_FACTOR = 0.4


def estimate_seconds(experiment: Experiment, job: Job) -> float:
    """Estimate how long a job takes, by timing a few of its steps with untrained networks."""
    experiment = experiment.for_job(job)
    plan = experiment.network_plan(job.role)
    if plan.is_trained or plan.is_frozen or job_store(experiment).is_done(job):
        return 0.0
    trainer = build_trainer(experiment, job)
    trainer.set_training_mode()
    times: list[float] = []
    began = time.perf_counter()
    for batch in trainer.task.batches(np.random.default_rng(0)):
        # Reading a value waits for a GPU.
        sum(term.item() for term in trainer.step(batch, 0.5).values())
        times.append(time.perf_counter() - began - sum(times))
        if len(times) == 6 or (len(times) > 1 and sum(times) > 0.5):
            break
    seconds = _VALIDATION_OVERHEAD * min(times) * trainer.task.steps * trainer.passes
    return seconds * (_CACHED_TEACHER_TIME_FACTOR if caches_teacher(experiment, job) else 1)


def seconds_of_teachers(experiment: Experiment, job: Job) -> float:
    """Estimate how long it takes to train all of a job's teachers."""
    return len(job.teachers) * estimate_seconds(experiment, job.teachers[-1]) if job.teachers else 0


def announce(experiment: Experiment, seconds: float) -> None:
    """Log the data, both networks and the estimated time."""
    _log_data(experiment)
    for role in ROLES:
        log.info(f"The {role} {_describe_network(experiment.network_plan(role))}")
    log.info(
        f"Estimated time: about {_format_duration(seconds)}. "
        f"Watch it with: tensorboard --logdir {experiment.run.path / 'tensorboard'}"
    )


def _log_data(experiment: Experiment) -> None:
    """Log the numbers of nights and subjects in each set, and where their labels come from."""
    data = experiment.data
    split = data.splits[0]
    folds = f", in each of {len(data.splits)} folds" if len(data.splits) > 1 else ""
    log.info(
        f"{len(data.nights)} nights, {sum(map(len, data.nights)):,} epochs: "
        f"{pluralise(len(split.train), 'subject')} for training, {len(split.validation)} for "
        f"validation and {len(split.test)} for the test{folds}."
    )
    if data.reference:
        log.info(
            "No night has a scorer's labels throughout. Scores are agreement with "
            f"{data.reference}."
        )
    unscored = [night for night in data.nights + data.unlabelled if not night.is_scored]
    corrected = [int(night.by_scorer.sum()) for night in unscored if night.by_scorer.any()]
    if corrected:
        log.info(
            f"A scorer has changed or checked {pluralise(sum(corrected), 'epoch')} of "
            f"{pluralise(len(corrected), 'night')}."
        )
    if data.unlabelled:
        used = len(data.unlabelled_for(split.train))
        log.info(
            f"Training uses {pluralise(used, 'unlabelled night')}, and leaves out "
            f"{len(data.unlabelled) - used} of held-out subjects."
        )


def _describe_network(plan: NetworkPlan) -> str:
    """Return the rest of a sentence "The student ..." on a network's size, channels and graph."""
    spec = plan.spec
    text = f"has {plan.parameter_count:,} parameters and reads {listing(spec.channels)}."
    if spec.neighbours is None:
        return text
    graph = ChannelGraph(spec.channels, spec.neighbours)
    text += f" Its graph is thinned: a channel is joined to at most {graph.max_neighbours} more."
    if plan.untransformed is None:
        text += " --neighbours sets how many."
        unplaced = int((~graph.pos.any(1)).sum())
        if unplaced:
            text += f" The {unplaced} of unknown place are joined by their order in the montage."
    return text


def _format_duration(seconds: float) -> str:
    if seconds > 5400:
        return f"{seconds / 3600:.1f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds > 90 else "a minute"
