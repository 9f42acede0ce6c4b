"""The start of a run: its folder is claimed, and the user is told what will happen."""

import time
from dataclasses import asdict

import numpy as np
import tomli_w

from stgraph_kd.config.parsing import WINNER, Options, as_options
from stgraph_kd.data.graph import ChannelGraph
from stgraph_kd.errors import InputError, listing, printable
from stgraph_kd.experiments.design import ROLES, Design
from stgraph_kd.experiments.experiment import Experiment
from stgraph_kd.experiments.feeding import caches_teacher
from stgraph_kd.experiments.jobs import Job
from stgraph_kd.experiments.planning import describe_work
from stgraph_kd.experiments.store import JobStore
from stgraph_kd.experiments.trainers import build_trainer
from stgraph_kd.files import write_file
from stgraph_kd.progress import log

_VALIDATION_OVERHEAD = 1.2
_SHARE_WITH_CACHED_TEACHER = 0.4


def estimate_seconds(experiment: Experiment, job: Job) -> float:
    """About how long a job takes, from a few of its steps with untrained networks."""
    if JobStore(experiment).is_done(job) or experiment.design(job.role).is_frozen:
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


def config_text(experiment: Experiment, winner: Options | None = None) -> str:
    """The content of `config.toml`."""
    options = {"data": [str(path) for path in experiment.data]} | as_options(experiment.settings)
    try:
        return printable(tomli_w.dumps(options | ({WINNER: winner} if winner else {})))
    except TypeError as error:
        raise InputError(
            f"An adapter's arguments must be plain values that TOML can hold: {error}"
        ) from None


def open_folder(experiment: Experiment, seconds: float) -> None:
    """Claim the run folder, and say what is about to happen and how long it may take."""
    config = config_text(experiment)
    run = experiment.run
    work = describe_work(experiment.command, experiment.settings, run) | experiment.fingerprint
    run.claim(work, [asdict(split) for split in experiment.splits])
    path = run.path / "config.toml"
    # A winner stays there until the study has another.
    if not path.exists() or not path.read_bytes().startswith(config.encode()):
        with run.rewriting():
            write_file(path, config)
    _tell_of_data(experiment)
    for role in ROLES:
        log.info(f"The {role} {_describe_network(experiment.design(role))}")
    log.info(
        f"Estimated time: about {_duration(seconds)}. "
        f"Watch it with: tensorboard --logdir {run.path / 'tensorboard'}"
    )


def _tell_of_data(experiment: Experiment) -> None:
    split = experiment.splits[0]
    folds = len(experiment.splits)
    log.info(
        f"{len(experiment.nights)} nights, {sum(map(len, experiment.nights)):,} epochs: "
        f"{len(split.train)} subjects train, {len(split.validation)} validate and "
        f"{len(split.test)} test{f', in each of {folds} folds' if folds > 1 else ''}."
    )
    if experiment.reference:
        log.info(
            "No night has a scorer's labels throughout. Scores are agreement with "
            f"{experiment.reference}."
        )
    partly = [n for n in experiment.nights + experiment.unlabelled if not n.is_scored]
    if corrected := [int(night.by_scorer.sum()) for night in partly if night.by_scorer.any()]:
        log.info(
            f"A scorer has changed or checked {sum(corrected):,} epochs of {len(corrected)} nights."
        )
    if experiment.unlabelled:
        used = len(experiment.unlabelled_beside(split.train))
        log.info(
            f"{used} unlabelled nights are used; {len(experiment.unlabelled) - used} are "
            "of subjects held out."
        )


def _describe_network(design: Design) -> str:
    spec = design.spec
    text = f"has {design.parameters:,} parameters and reads {listing(spec.channels)}."
    if spec.neighbours is None:
        return text
    graph = ChannelGraph(spec.channels, spec.neighbours)
    text += f" Its graph is thinned: a channel is joined to at most {graph.most_neighbours} more."
    if design.untransformed is None:
        text += " --neighbours sets how many."
        if unplaced := int((~graph.pos.any(1)).sum()):
            text += f" The {unplaced} of unknown place are joined by their order in the montage."
    return text


def _duration(seconds: float) -> str:
    if seconds > 5400:
        return f"{seconds / 3600:.1f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds > 90 else "a minute"
