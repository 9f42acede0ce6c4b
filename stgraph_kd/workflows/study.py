"""A study that any number of workers may join, leave or be killed in.

A trial that is RUNNING with nobody holding its lock has lost its worker. The next free worker
takes it over, with the same knobs and from its checkpoint, so the study ends with exactly the
trials asked for.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import optuna
import sqlalchemy
from filelock import BaseFileLock, Timeout
from optuna.trial import FrozenTrial, TrialState

from stgraph_kd.errors import InputError, TrainingError
from stgraph_kd.progress import log
from stgraph_kd.workflows.board import declare_hyperparameters, log_hyperparameters
from stgraph_kd.workflows.jobs import Job, Workshop, derive_seed
from stgraph_kd.workflows.search import Search, lags
from stgraph_kd.workflows.storage import STORAGE_ERRORS, open_study, patiently
from stgraph_kd.workflows.workers import worker_count

_POLL_SECONDS = 0.1


def describe_knobs(knobs: dict[str, Any], names: list[str]) -> str:
    return " ".join(
        f"{name}={knobs[name]:.3g}" if isinstance(knobs[name], float) else f"{name}={knobs[name]}"
        for name in names
    )


@dataclass(frozen=True)
class Study:
    name: str
    #: What every trial does, but for its name, seed and knobs.
    job: Job
    search: Search
    trials: int
    prune: bool
    url: sqlalchemy.URL | None

    def job_of(self, trial: FrozenTrial) -> Job:
        name = f"{self.job.name}{trial.number:02d}"
        seed = derive_seed(self.job.seed, trial.number)
        return replace(self.job, name=name, seed=seed, knobs=trial.user_attrs["knobs"])

    def _claim(
        self, workshop: Workshop, study: optuna.Study
    ) -> tuple[FrozenTrial, BaseFileLock] | bool:
        """A trial to work on; else whether all have finished."""
        with workshop.experiment.run.lock():
            trials = study.get_trials(deepcopy=False)
            for trial in trials:
                if not trial.state.is_finished():
                    with suppress(Timeout):
                        (lock := workshop.lock(self.job_of(trial).name)).acquire(blocking=False)
                        return trial, lock
            ordinal = len(trials)
            if ordinal >= self.trials:
                return all(trial.state.is_finished() for trial in trials)
            # On one machine the sampler sees a fixed set of trials, so timing changes nothing.
            if not self.url:
                trials = trials[
                    : max(0, ordinal + 1 - max(4, 2 * worker_count(workshop.experiment)))
                ]
                if not all(trial.state.is_finished() for trial in trials):
                    return False
            proposal = self.search.propose(ordinal, trials, derive_seed(self.job.seed, ordinal, 1))
            proposal.number = ordinal
            # Files of this name can only be left from a database that has since been emptied.
            workshop.forget(self.job_of(proposal))
            study.add_trial(proposal)
            trial = study.get_trials(deepcopy=False)[ordinal]
            (lock := workshop.lock(self.job_of(trial).name)).acquire()
            return trial, lock

    def _judge(
        self, workshop: Workshop, study: optuna.Study, trial: FrozenTrial, scores: list[float]
    ) -> None:
        step = len(scores)
        if step not in trial.intermediate_values:
            optuna.Trial(study, trial._trial_id).report(scores[-1], step)
        while self.prune:
            earlier = study.get_trials(deepcopy=False)[: trial.number]
            behind = [
                t
                for t in earlier
                if not t.state.is_finished() and step not in t.intermediate_values
            ]
            # Earlier trials began earlier, so this wait is rare.
            if self.url or not any(workshop.is_taken(self.job_of(each).name) for each in behind):
                if lags(scores, earlier):
                    raise optuna.TrialPruned
                return
            time.sleep(_POLL_SECONDS)

    def _run(self, workshop: Workshop, study: optuna.Study, trial: FrozenTrial) -> None:
        if study.get_trials(deepcopy=False)[trial.number].state.is_finished():
            return  # Its worker told the result between our look and our lock.
        job = self.job_of(trial)
        state = TrialState.COMPLETE
        score = None
        names = list(self.search.distributions)
        folder = workshop.experiment.run.path / "tensorboard"
        if trial.number == 0 and workshop.experiment.command == "tune":
            declare_hyperparameters(folder, [*names, "state"])
        try:
            workshop.perform(job, partial(self._judge, workshop, study, trial))
            score = workshop.obtain(job).best
            outcome = f"validation macro-F1 {100 * score:.1f}"
        except optuna.TrialPruned:
            state = TrialState.PRUNED
            outcome = "pruned"
        except (OSError, MemoryError, InputError, *STORAGE_ERRORS):
            raise  # The machine failed and not the trial, which stays to be taken over.
        except Exception as error:
            state = TrialState.FAIL
            outcome = f"failed: {error}"
            optuna.Trial(study, trial._trial_id).set_user_attr(
                "cause", f"{type(error).__name__}: {error}"
            )
        log_hyperparameters(
            folder / job.name,
            {name: job.knobs[name] for name in names} | {"state": state.name.lower()},
        )
        study.tell(trial.number, score, state)
        workshop.discard(job)
        log.info(f"{job.name}: {outcome:<24}  {describe_knobs(dict(job.knobs), names)}")

    def work(self, workshop: Workshop, *, wait: bool = True) -> list[FrozenTrial]:
        """Do trials until all have finished or, without `wait`, until none is free."""

        def attempt() -> list[FrozenTrial]:
            study = open_study(workshop.experiment.run, self.url, self.name)
            while (claim := self._claim(workshop, study)) is not True:
                if claim is False:
                    if not wait:
                        break
                    time.sleep(_POLL_SECONDS)
                    continue
                try:
                    self._run(workshop, study, claim[0])
                finally:
                    claim[1].release()
            return study.get_trials()

        if self.job.needs:
            workshop.obtain(self.job.needs)
        return patiently(attempt, remote=self.url is not None)

    def winner(self, trials: list[FrozenTrial]) -> FrozenTrial:
        if not (complete := [trial for trial in trials if trial.state == TrialState.COMPLETE]):
            causes = dict.fromkeys(t.user_attrs["cause"] for t in trials if "cause" in t.user_attrs)
            raise TrainingError(f"All {len(trials)} trials failed. {' '.join(causes)}")
        return max(complete, key=lambda trial: trial.value or 0)


def trial_rows(trials: list[FrozenTrial]) -> list[dict[str, Any]]:
    return [
        {
            "number": trial.number,
            "state": trial.state.name.lower(),
            "macro_f1": trial.value if trial.state == TrialState.COMPLETE else None,
            "scores": [score for _, score in sorted(trial.intermediate_values.items())],
            "knobs": trial.user_attrs["knobs"],
        }
        for trial in trials
    ]
