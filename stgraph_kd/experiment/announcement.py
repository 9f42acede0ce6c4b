"""What the user is told before training starts: the data, the networks and the time."""

import time

import numpy as np

from stgraph_kd.data.graph import ChannelGraph
from stgraph_kd.errors import listing
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.jobs import ROLES, Job
from stgraph_kd.experiment.loaders import caches_teacher
from stgraph_kd.experiment.networks import NetworkPlan
from stgraph_kd.experiment.trainers import build_trainer, job_store
from stgraph_kd.progress import log

_VALIDATION_OVERHEAD = 1.2
_SHARE_WITH_CACHED_TEACHER = 0.4


def estimate_seconds(experiment: Experiment, job: Job) -> float:
    """About how long a job takes, from a few of its steps with untrained networks."""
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
    return seconds * (_SHARE_WITH_CACHED_TEACHER if caches_teacher(experiment, job) else 1)


def seconds_of_teachers(experiment: Experiment, job: Job) -> float:
    return len(job.teachers) * estimate_seconds(experiment, job.teachers[-1]) if job.teachers else 0


def announce(experiment: Experiment, seconds: float) -> None:
    _tell_of_data(experiment)
    for role in ROLES:
        log.info(f"The {role} {_describe_network(experiment.network_plan(role))}")
    log.info(
        f"Estimated time: about {_duration(seconds)}. "
        f"Watch it with: tensorboard --logdir {experiment.run.path / 'tensorboard'}"
    )


def _tell_of_data(experiment: Experiment) -> None:
    split = experiment.data.splits[0]
    folds = len(experiment.data.splits)
    log.info(
        f"{len(experiment.data.nights)} nights, {sum(map(len, experiment.data.nights)):,} epochs: "
        f"{len(split.train)} subjects train, {len(split.validation)} validate and "
        f"{len(split.test)} test{f', in each of {folds} folds' if folds > 1 else ''}."
    )
    if experiment.data.reference:
        log.info(
            "No night has a scorer's labels throughout. Scores are agreement with "
            f"{experiment.data.reference}."
        )
    partly = [n for n in experiment.data.nights + experiment.data.unlabelled if not n.is_scored]
    if corrected := [int(night.by_scorer.sum()) for night in partly if night.by_scorer.any()]:
        log.info(
            f"A scorer has changed or checked {sum(corrected):,} epochs of {len(corrected)} nights."
        )
    if experiment.data.unlabelled:
        used = len(experiment.data.unlabelled_for(split.train))
        log.info(
            f"{used} unlabelled nights are used; {len(experiment.data.unlabelled) - used} are "
            "of subjects held out."
        )


def _describe_network(plan: NetworkPlan) -> str:
    spec = plan.spec
    text = f"has {plan.parameter_count:,} parameters and reads {listing(spec.channels)}."
    if spec.neighbours is None:
        return text
    graph = ChannelGraph(spec.channels, spec.neighbours)
    text += f" Its graph is thinned: a channel is joined to at most {graph.max_neighbours} more."
    if plan.untransformed is None:
        text += " --neighbours sets how many."
        if unplaced := int((~graph.pos.any(1)).sum()):
            text += f" The {unplaced} of unknown place are joined by their order in the montage."
    return text


def _duration(seconds: float) -> str:
    if seconds > 5400:
        return f"{seconds / 3600:.1f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds > 90 else "a minute"
