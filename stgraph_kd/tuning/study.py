"""A study that any number of workers may join, leave or be killed in.

A trial that is RUNNING with nobody holding its lock waits for a worker. The next free one trains
it, from its checkpoint if it has one. So the study ends with exactly the trials asked for.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import optuna
import sqlalchemy
import torch
from filelock import Timeout
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from stgraph_kd.errors import InputError, warn
from stgraph_kd.experiment.jobs import Job
from stgraph_kd.experiment.workers import Worker
from stgraph_kd.progress import log
from stgraph_kd.runs import Run
from stgraph_kd.training.checkpoint import PassRecord, describe_scores, log_loss
from stgraph_kd.training.hyperparameters import WIDTH_PARAM, Params
from stgraph_kd.training.tensorboard_logger import log_trial
from stgraph_kd.tuning.pruner import KNOWN_TRIALS_ATTR, CautiousMedianPruner
from stgraph_kd.tuning.sampler import RANDOM_STARTUP_TRIALS, StatelessTPESampler
from stgraph_kd.tuning.space import Space
from stgraph_kd.tuning.storage import STORAGE_ERRORS, Retry, SharedStudy, quiet_optuna
from stgraph_kd.tuning.trial_records import ORIGIN_ATTR, PARAMS_ATTR, PruningCallback

StudyCallback = Callable[[optuna.Study, FrozenTrial], None]

_POLL_SECONDS = 0.1
# Trials are drawn in rounds of this size, so that up to this many workers get the same trials.
_TRIALS_IN_A_ROUND = 4
_MIN_TRIALS_DESPITE_TIMEOUT = 3


@dataclass(frozen=True, kw_only=True)
class Study:
    name: str
    #: The job that every trial copies, with its own name and hyperparameters. The trials and the
    #: baseline share its seed, and so their initial weights and batches.
    job: Job
    space: Space
    trials: int
    #: Whether the baseline is one of the planned trials.
    enqueues_baseline: bool = False
    #: False for the studies of a comparison, which share one TensorBoard.
    is_only_study: bool = True
    sampler: BaseSampler | None = None
    pruner: BasePruner | None = None
    prune: bool = True
    callbacks: Sequence[StudyCallback] = ()
    #: The database server, if there is one.
    url: sqlalchemy.URL | None = None
    #: The `time.time()` after which no trial begins.
    deadline: float = math.inf

    def __post_init__(self) -> None:
        for name, kind in (("sampler", BaseSampler), ("pruner", BasePruner)):
            if not isinstance(getattr(self, name), kind | None):
                raise InputError(f"{name} takes one of optuna.{name}s, from Python.")
        if not isinstance(self.callbacks, Sequence) or not all(map(callable, self.callbacks)):
            raise InputError("callbacks takes a list of functions of a study and a trial.")
        if self.pruner and not self.prune:
            raise InputError("A pruner has no effect with --no-prune.")
        if self.pruner and self.space.has_width:
            raise InputError(f"With {WIDTH_PARAM} a study has two objectives, and cannot prune.")

    def optimize(self, worker: Worker[Any], *, wait: bool = True) -> list[FrozenTrial]:
        """Train trials until all have finished or, without `wait`, until none is free."""
        worker.ensure_trained(*self.job.teachers)
        run = worker.trainer_factory.run
        retry = Retry(is_remote=self.url is not None)
        study = None
        while True:
            with quiet_optuna(), retry, ExitStack() as locks:
                study = study or self.open(run)
                with run.lock():
                    trial = self._next_trial(worker, study, locks)
                    trials = study.get_trials(deepcopy=False)
                    is_over = _are_finished(trials) and self._has_enough(study)
                if trial:
                    self._run_trial(worker, study, trial)
                elif wait and not is_over:
                    time.sleep(_POLL_SECONDS)
                else:
                    return trials

    def _run_trial(self, worker: Worker[Any], study: SharedStudy, stored: FrozenTrial) -> None:
        """Train a trial, and report its outcome to the study, TensorBoard and the callbacks."""
        job = self.job_of(stored)
        trial = study.live_trial(stored.number)
        may_prune = self.prune and stored.user_attrs.get(ORIGIN_ATTR) == "drawn"
        pruning = PruningCallback(trial, stored.last_step or 0, may_prune=may_prune)
        record = values = None
        try:
            record = worker.train(job, [] if self.space.has_width else [pruning]).kept_pass
            values = self._record_objectives(worker, job, trial, record)
            state, outcome = TrialState.COMPLETE, describe_scores(record)
        except optuna.TrialPruned:
            state, outcome = TrialState.PRUNED, "pruned"
        except (OSError, MemoryError, torch.OutOfMemoryError, InputError, *STORAGE_ERRORS):
            raise  # The trial is not at fault, so it stays RUNNING for a worker to take over.
        except Exception as error:
            state, outcome = TrialState.FAIL, f"failed: {error}"
            trial.set_user_attr("cause", f"{type(error).__name__}: {error}")

        params = {name: stored.user_attrs[PARAMS_ATTR][name] for name in self.space.ranges}
        folder = worker.trainer_factory.run.path / "tensorboard" / job.name
        log_trial(folder, params, record or state.name.lower(), declare=self.is_only_study)
        finished = study.tell(trial, values, state)
        worker.store.discard_checkpoint(job)
        remark = " (the baseline)" if self.job.teachers and not job.teachers else ""
        log.info(f"{job.name}: {outcome:<40}  {_format_params(params)}{remark}")
        for callback in self.callbacks:
            callback(study, finished)

    def _record_objectives(
        self, worker: Worker[Any], job: Job, trial: optuna.Trial, record: PassRecord
    ) -> list[float]:
        """Store a trial's scores and size as user attributes, and return its objective values.

        Those are the validation log loss and, if the width is searched, the number of parameters.
        """
        parameters = worker.trainer_factory.student_parameters(job)
        trial.set_user_attr("macro_f1", record["student"])
        trial.set_user_attr("parameters", parameters)
        trial.set_user_attr("log_losses", record["log_losses"])
        return [log_loss(record), parameters] if self.space.has_width else [log_loss(record)]

    def open(self, run: Run) -> SharedStudy:
        return SharedStudy.open(
            run,
            self.url,
            self.name,
            self.space,
            trials=self.trials,
            sampler=self.sampler or StatelessTPESampler(self.job.seed, self._n_startup_trials),
            pruner=self.pruner or CautiousMedianPruner(),
        )

    def load(self, run: Run) -> optuna.Study:
        """Return the plain Optuna study, for the user to keep."""
        with quiet_optuna():
            return self.open(run).as_plain_study()

    def has_work(self, run: Run) -> bool:
        """Return whether a trial is enqueued or was left unfinished."""
        if not (self.url or (run.path / "study.db").exists()):
            return False
        with quiet_optuna():
            return not _are_finished(self.open(run).get_trials(deepcopy=False))

    def job_of(self, trial: FrozenTrial) -> Job:
        """Return the job that trains a trial. It has no teacher if no loss term needs one."""
        hyperparameters = self.space.start.replace(trial.user_attrs[PARAMS_ATTR])
        name = self._job_name(trial.number)
        job = replace(self.job, name=name, hyperparameters=hyperparameters, is_trial=True)
        return job.without_teacher(name) if hyperparameters.is_baseline else job

    def _job_name(self, trial_number: int) -> str:
        """Return the name of a trial's training, which its files and TensorBoard folder bear."""
        return f"{self.job.name}{trial_number:02d}"

    def _next_trial(
        self, worker: Worker[Any], study: SharedStudy, locks: ExitStack
    ) -> FrozenTrial | None:
        """Return a trial to train, with its lock added to `locks`, or None if none is free."""
        for running in study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            if PARAMS_ATTR not in running.user_attrs:  # Its worker was killed while it drew them.
                self._draw_params(worker, study, study.live_trial(running.number))
        while self._draws_in_rounds and self._may_ask(worker, study):
            self._ask_next_trial(worker, study)
        while True:
            trial = self._claim_running_trial(worker, study, locks)
            if trial or not self._may_ask(worker, study):
                return trial
            self._ask_next_trial(worker, study)

    def _claim_running_trial(
        self, worker: Worker[Any], study: SharedStudy, locks: ExitStack
    ) -> FrozenTrial | None:
        """Return a RUNNING trial that no worker holds, with its lock added to `locks`, or None."""
        for running in study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            with suppress(Timeout):
                lock = worker.store.lock(self._job_name(running.number))
                locks.enter_context(lock.acquire(blocking=False))
                # Its worker may have finished it after we listed it and before we locked it.
                trial = study.get_trials(deepcopy=False)[running.number]
                if not trial.state.is_finished():
                    return trial
        return None

    @property
    def _draws_in_rounds(self) -> bool:
        """Whether several trials are drawn together, once all before them have finished.

        The trials then do not depend on timing. Otherwise one is drawn whenever a worker is free.
        """
        return not (self.url or self.sampler or self.callbacks or self.deadline < math.inf)

    @property
    def _n_startup_trials(self) -> int:
        """The number of planned and random trials, which need no other trial's result."""
        return len(self._planned_trials) + RANDOM_STARTUP_TRIALS

    def _prerequisite_trials(self, worker: Worker[Any], number: int) -> int:
        """Return how many of the first trials must have finished before this one is drawn."""
        startup = self._n_startup_trials
        if self.sampler or number < startup:
            return 0
        if not self._draws_in_rounds:
            return startup
        round_size = max(_TRIALS_IN_A_ROUND, worker.trainer_factory.workers)
        return number - (number - startup) % round_size

    def _may_ask(self, worker: Worker[Any], study: SharedStudy) -> bool:
        """Return whether a trial is enqueued, or another is wanted and can be drawn now."""
        trials = study.get_trials(deepcopy=False)
        if any(trial.state == TrialState.WAITING for trial in trials):
            return True
        prerequisites = trials[: self._prerequisite_trials(worker, len(trials))]
        return _are_finished(prerequisites) and not self._has_enough(study)

    def _has_enough(self, study: SharedStudy) -> bool:
        """Return whether no more trials are wanted, by their number, the timeout or a stop."""
        count = len(study.get_trials(deepcopy=False))
        is_late = count >= _MIN_TRIALS_DESPITE_TIMEOUT and time.time() > self.deadline
        return count >= self.trials or is_late or study.is_stopped

    @property
    def _planned_trials(self) -> list[Params]:
        """The hyperparameters of the trials that are fixed in advance, at most half of all."""
        if self.sampler:  # Most samplers need to draw every parameter of every trial.
            return []
        plans = self.space.planned_trials(with_baseline=self.enqueues_baseline)
        return plans[: max(1, self.trials // 2)]

    def _ask_next_trial(self, worker: Worker[Any], study: SharedStudy) -> None:
        """Add a RUNNING trial: one that is enqueued, else the next planned, else a drawn one."""
        trials = study.get_trials(deepcopy=False)
        planned = sum(trial.user_attrs.get(ORIGIN_ATTR) == "planned" for trial in trials)
        is_waiting = any(trial.state == TrialState.WAITING for trial in trials)
        if planned < len(self._planned_trials) and not is_waiting:
            study.enqueue_trial(
                dict(self._planned_trials[planned]), user_attrs={ORIGIN_ATTR: "planned"}
            )
        self._draw_params(worker, study, study.ask())

    def _draw_params(self, worker: Worker[Any], study: SharedStudy, trial: optuna.Trial) -> None:
        """Draw a trial's hyperparameters, and store them as its user attribute.

        They are stored last, so that a trial whose worker is killed here is drawn again.
        """
        # Files of this name can only be left from a database that has since been emptied.
        worker.store.delete(self._job_name(trial.number))
        enqueued = study.enqueued_params(trial.number)
        if ORIGIN_ATTR not in trial.user_attrs:
            trial.set_user_attr(ORIGIN_ATTR, "drawn" if enqueued is None else "enqueued")
        if self._draws_in_rounds:
            trial.set_user_attr(KNOWN_TRIALS_ATTR, self._prerequisite_trials(worker, trial.number))
        try:
            hyperparameters = self.space.suggest(trial, enqueued or {})
        except (ValueError, TypeError) as error:
            if enqueued is None:
                raise
            warn(f"The enqueued trial {trial.number} cannot be trained. {error}")
            trial.set_user_attr("cause", str(error))
            study.tell(trial, state=TrialState.FAIL)
        else:
            trial.set_user_attr(PARAMS_ATTR, hyperparameters.params)


def _are_finished(trials: Sequence[FrozenTrial]) -> bool:
    return all(trial.state.is_finished() for trial in trials)


def _format_params(params: Params) -> str:
    return " ".join(
        f"{k}={v if isinstance(v, str) else format(v, '.3g')}" for k, v in params.items()
    )
