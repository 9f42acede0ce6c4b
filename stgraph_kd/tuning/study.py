"""A study that any number of workers may join, leave or be killed in.

A trial that is RUNNING with nobody holding its lock has lost its worker. The next free worker
takes it over, with the same hyperparameters and from its checkpoint, so the study ends with
exactly the trials asked for.
"""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import optuna
import sqlalchemy
from filelock import Timeout
from optuna.trial import FrozenTrial

from stgraph_kd.config import LossSettings, Sharing
from stgraph_kd.errors import InputError
from stgraph_kd.experiments.design import WIDTHS, widest_within
from stgraph_kd.experiments.experiment import Experiment
from stgraph_kd.experiments.jobs import Job, without_teacher
from stgraph_kd.experiments.worker import Worker
from stgraph_kd.training.hyperparameters import WIDTH, fixed_knobs
from stgraph_kd.training.tensorboard_logger import Judge
from stgraph_kd.tuning.search import Search, quiet_optuna
from stgraph_kd.tuning.space import Space, Spans
from stgraph_kd.tuning.storage import open_study, patiently
from stgraph_kd.tuning.trials import Outcome, begin_trial, run_trial

_POLL_SECONDS = 0.1
# Up to this many workers draw the same trials.
_TRIALS_AT_ONCE = 4
_TRIALS_DESPITE_A_TIMEOUT = 3


@dataclass(frozen=True, kw_only=True)
class Study:
    name: str
    #: What every trial does, but for its number and hyperparameters. They share its seed, and so
    #: their start and their batches, with each other and with the student alone.
    job: Job
    search: Search
    trials: int
    url: sqlalchemy.URL | None
    #: By `time.time`. No trial begins after it.
    deadline: float = math.inf

    def work(self, worker: Worker, *, wait: bool = True) -> optuna.Study:
        """Train trials until all have finished or, without `wait`, until none is free.

        Returns a copy of the study, which needs no server.
        """
        worker.complete(*self.job.teachers)
        with quiet_optuna():
            return patiently(lambda: self._work(worker, wait), remote=self.url is not None)

    def has_work(self, experiment: Experiment) -> bool:
        """Whether a trial is enqueued or was left unfinished."""
        if not (self.url or (experiment.run.path / "study.db").exists()):
            return False
        with quiet_optuna():
            trials = open_study(experiment.run, self.url, self.name, self.search).trials
        return not all(trial.state.is_finished() for trial in trials)

    def job_of(self, trial: FrozenTrial) -> Job:
        hyperparameters = self.search.hyperparameters(trial)
        job = replace(self.job, name=self._name(trial.number), hyperparameters=hyperparameters)
        return without_teacher(job, job.name) if hyperparameters.is_alone else job

    def _name(self, number: int) -> str:
        return f"{self.job.name}{number:02d}"

    def _work(self, worker: Worker, wait: bool) -> optuna.Study:
        run = worker.experiment.run
        study = open_study(run, self.url, self.name, self.search)
        while True:
            with ExitStack() as locks:
                with run.lock():
                    trial = self._claim(worker, study, locks)
                    trials = study.get_trials(deepcopy=False)
                if trial:
                    self._run(worker, study, trial)
                elif wait and not (self._has_enough(trials) and _are_finished(trials)):
                    time.sleep(_POLL_SECONDS)
                else:
                    snapshot = optuna.create_study(directions=study.directions)
                    snapshot.add_trials(trials)
                    return snapshot

    def _run(self, worker: Worker, study: optuna.Study, trial: FrozenTrial) -> None:
        if study.get_trials(deepcopy=False)[trial.number].state.is_finished():
            return  # Its worker told the result between our look and our lock.
        job = self.job_of(trial)
        experiment = worker.experiment.with_student_width(job.hyperparameters.student_width)
        logs = experiment.run.path / "tensorboard"

        def train(judge: Judge) -> Outcome:
            return Outcome(worker.train(job, judge).kept, experiment.student.parameters)

        run_trial(
            study,
            self.search,
            trial,
            train,
            seen=self._seen_by(trial.number, experiment),
            name=job.name,
            logs=logs,
            is_only_study=experiment.command == "tune",
        )
        worker.store.discard_checkpoint(job)

    def _has_enough(self, trials: Sequence[FrozenTrial]) -> bool:
        is_late = len(trials) >= _TRIALS_DESPITE_A_TIMEOUT and time.time() > self.deadline
        return is_late or len(trials) >= self.trials

    def _seen_by(self, number: int, experiment: Experiment) -> int:
        """How many trials' results this one depends on. Timing changes nothing on one machine."""
        if number < self.search.opening:
            return 0
        at_once = max(_TRIALS_AT_ONCE, experiment.workers)
        return number if self.url else max(self.search.opening, number + 1 - at_once)

    def _claim(self, worker: Worker, study: optuna.Study, locks: ExitStack) -> FrozenTrial | None:
        """An abandoned, enqueued or new trial, whose lock goes to `locks`. None if none is free."""
        trials = study.get_trials(deepcopy=False)
        number = len(trials)
        for trial in trials:
            if trial.state.is_finished():
                continue
            if "knobs" not in trial.user_attrs:
                number = trial.number
                break
            with suppress(Timeout):
                lock = worker.store.lock(self._name(trial.number))
                locks.enter_context(lock.acquire(blocking=False))
                return trial
        if number == len(trials) and self._has_enough(trials):
            return None
        seen = self._seen_by(number, worker.experiment)
        # Machines cannot know how many others there are, and wait for the first results only.
        if not _are_finished(trials[: min(seen, self.search.opening) if self.url else seen]):
            return None
        # Files of this name can only be left from a database that has since been emptied.
        worker.store.forget(replace(self.job, name=self._name(number)))
        trial = begin_trial(study, self.search, number, seen)
        locks.enter_context(worker.store.lock(self._name(number)))
        return trial


def _are_finished(trials: Sequence[FrozenTrial]) -> bool:
    return all(trial.state.is_finished() for trial in trials)


def search_around(
    experiment: Experiment, job: Job, loss: LossSettings, sharing: Sharing, given: Spans
) -> Search:
    """A search of all that neither the user nor the networks have settled."""
    fixed = {*fixed_knobs(loss), *experiment.unusable[job.method]}
    if len(job.teachers) > 1 or job.freeze_teacher:
        fixed.add("feedback")
    start = job.hyperparameters
    if WIDTH in given:
        given = {**given, WIDTH: _widths(experiment, given[WIDTH])}
        start = start.replace({WIDTH: experiment.student.spec.width})
    return Search(
        space=Space.around(start, fixed, given),
        seed=job.seed,
        with_alone=experiment.command == "tune",
        sampler=sharing.sampler,
        pruner=sharing.pruner,
        prune=sharing.prune,
    )


def _widths(experiment: Experiment, span: Sequence[float | str]) -> list[int]:
    """The part of the user's range that `--max-parameters` allows."""
    settings = experiment.settings
    student = experiment.student
    if settings.student_width or student.adapter or student.weights:
        raise InputError(
            f"[space] has {WIDTH}, which comes from an option, an adapter or an earlier run."
        )
    if len(span) != 2 or not all(end in WIDTHS for end in span):
        raise InputError(
            f"[space] takes {WIDTH} as two whole numbers from {WIDTHS[0]} to {WIDTHS[-1]}."
        )
    low, high = map(int, span)
    if settings.max_parameters:
        widest = widest_within(settings.max_parameters, student).spec.width
        if widest < low:
            raise InputError(f"--max-parameters allows no {WIDTH} over {widest}.")
        high = min(high, widest)
    return [low, high]
