"""A study that any number of workers may join, leave or be killed in.

A trial that is RUNNING with nobody holding its lock has lost its worker. The next free worker
takes it over, with the same hyperparameters and from its checkpoint, so the study ends with
exactly the trials asked for.
"""

import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import optuna
import sqlalchemy
from filelock import Timeout
from optuna.trial import FrozenTrial

from stgraph_kd.config import LossSettings
from stgraph_kd.experiments.experiment import Experiment
from stgraph_kd.experiments.jobs import Job
from stgraph_kd.experiments.worker import Worker
from stgraph_kd.training.hyperparameters import fixed_knobs
from stgraph_kd.training.tensorboard_logger import declare_hyperparameters
from stgraph_kd.training.torch_state import derive_seed
from stgraph_kd.tuning.search import Search, quiet_optuna, should_prune
from stgraph_kd.tuning.storage import open_study, patiently
from stgraph_kd.tuning.trials import report_score, run_trial

_POLL_SECONDS = 0.1


@dataclass(frozen=True, kw_only=True)
class Study:
    name: str
    #: What every trial does, but for its number and hyperparameters. They share its seed, and so
    #: their start and their sequences, with each other and with the student alone.
    job: Job
    search: Search
    trials: int
    prune: bool
    url: sqlalchemy.URL | None

    def work(self, worker: Worker, *, wait: bool = True) -> list[FrozenTrial]:
        """Train trials until all have finished or, without `wait`, until none is free."""
        if self.job.teacher:
            worker.complete(self.job.teacher)
        with quiet_optuna():
            return patiently(lambda: self._work(worker, wait), remote=self.url is not None)

    def _work(self, worker: Worker, wait: bool) -> list[FrozenTrial]:
        study = open_study(worker.experiment.run, self.url, self.name)
        while not self._is_finished(study):
            with ExitStack() as locks:
                if trial := self._claim(worker, study, locks):
                    self._run(worker, study, trial)
                elif wait:
                    time.sleep(_POLL_SECONDS)
                else:
                    break
        return study.get_trials()

    def _run(self, worker: Worker, study: optuna.Study, trial: FrozenTrial) -> None:
        if study.get_trials(deepcopy=False)[trial.number].state.is_finished():
            return  # Its worker told the result between our look and our lock.
        job = self.job_of(trial)
        logs = worker.experiment.run.path / "tensorboard"
        if trial.number == 0 and worker.experiment.command == "tune":
            declare_hyperparameters(logs, [*self.search.names, "state"])

        def judge(scores: list[float]) -> None:
            report_score(study, trial, scores)
            if self.prune and should_prune(scores, self._rivals(worker, study, trial, len(scores))):
                raise optuna.TrialPruned

        def train() -> float:
            return worker.train(job, judge).best

        run_trial(study, trial, train, name=job.name, searched=self.search.names, logs=logs)
        worker.store.discard_checkpoint(job)

    def job_of(self, trial: FrozenTrial) -> Job:
        return replace(
            self.job,
            name=f"{self.job.name}{trial.number:02d}",
            hyperparameters=self.search.hyperparameters(trial),
        )

    def _is_finished(self, study: optuna.Study) -> bool:
        trials = study.get_trials(deepcopy=False)
        return len(trials) >= self.trials and all(trial.state.is_finished() for trial in trials)

    def _claim(self, worker: Worker, study: optuna.Study, locks: ExitStack) -> FrozenTrial | None:
        """An abandoned trial or a new one, whose lock goes to `locks`. None if none is free."""
        with worker.experiment.run.lock():
            trials = study.get_trials(deepcopy=False)
            for trial in trials:
                if not trial.state.is_finished():
                    with suppress(Timeout):
                        lock = worker.store.lock(self.job_of(trial).name)
                        locks.enter_context(lock.acquire(blocking=False))
                        return trial
            number = len(trials)
            if number >= self.trials:
                return None
            if not self.url:
                # On one machine the sampler sees a fixed set of trials, so timing changes nothing.
                unseen = max(4, 2 * worker.experiment.workers) - 1
                trials = trials[: max(0, number - unseen)]
                if not all(trial.state.is_finished() for trial in trials):
                    return None
            proposal = self.search.propose(number, trials, derive_seed(self.job.seed, number, 1))
            proposal.number = number
            job = self.job_of(proposal)
            # Files of this name can only be left from a database that has since been emptied.
            worker.store.forget(job)
            study.add_trial(proposal)
            locks.enter_context(worker.store.lock(job.name))
            return study.get_trials(deepcopy=False)[number]

    def _rivals(
        self, worker: Worker, study: optuna.Study, trial: FrozenTrial, step: int
    ) -> list[FrozenTrial]:
        """The earlier trials. On one machine we wait, rarely, until they have come as far."""
        while True:
            earlier = study.get_trials(deepcopy=False)[: trial.number]
            running = [each for each in earlier if not each.state.is_finished()]
            behind = [each for each in running if step not in each.intermediate_values]
            if self.url or not any(worker.store.is_taken(self.job_of(each)) for each in behind):
                return earlier
            time.sleep(_POLL_SECONDS)


def search_around(experiment: Experiment, job: Job, settings: LossSettings) -> Search:
    """A search of all that neither the user nor the networks have settled."""
    fixed = {*fixed_knobs(settings), *experiment.unusable[job.method]}
    return Search(job.hyperparameters, frozenset(fixed))
