"""The study of a sleep experiment: what the options and the networks leave to search."""

import math
from collections.abc import Sequence
from dataclasses import replace

import sqlalchemy

from stgraph_kd.config import LossSettings, StudySettings, TuneSettings
from stgraph_kd.distill.suggestion import Ranges
from stgraph_kd.errors import InputError
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.jobs import Job
from stgraph_kd.experiment.loaders import job_schedule
from stgraph_kd.experiment.network_plans import WIDTHS, widest_within
from stgraph_kd.experiment.sleep_jobs import single_student_job
from stgraph_kd.training.hyperparameters import WIDTH_PARAM, fixed_params
from stgraph_kd.tuning.space import Space
from stgraph_kd.tuning.study import Study


def tuning_study(
    experiment: Experiment, settings: TuneSettings, url: sqlalchemy.URL | None, began: float
) -> Study:
    """Return the study of `tune`, whose trials are shorter than its final training."""
    job = single_student_job(experiment, "trial-")
    defaults = experiment.defaults
    usual = job_schedule(experiment, replace(job, passes=None))
    passes = defaults.trial_passes(settings, usual)
    trial_job = replace(
        job,
        passes=passes,
        freeze_teacher=job.freeze_teacher or defaults.trials_freeze_teacher(settings),
    )
    space = search_space(experiment, job, settings, settings.space)
    is_short = passes < usual.passes
    if is_short and not defaults.searches_rate_in_short_trials:
        space = space.without_rate()
    return replace(
        shared_study("tune", trial_job, space, settings.trials, settings, url),
        enqueues_baseline=True,
        deadline=math.inf if settings.timeout is None else began + settings.timeout,
    )


def shared_study(
    name: str,
    job: Job,
    space: Space,
    trials: int,
    settings: StudySettings,
    url: sqlalchemy.URL | None,
) -> Study:
    """Return a study with the sampler, pruner and callbacks of these settings."""
    return Study(
        name=name,
        job=job,
        space=space,
        trials=trials,
        sampler=settings.sampler,
        pruner=settings.pruner,
        prune=settings.prune,
        callbacks=settings.callbacks or (),
        url=url,
    )


def search_space(experiment: Experiment, job: Job, loss: LossSettings, given: Ranges) -> Space:
    """Return the space to search: all that the user has not fixed and the networks can use."""
    start = job.hyperparameters
    fixed = {*fixed_params(loss), *experiment.dry_run.unusable_weights(start.method)}
    if len(job.teachers) > 1 or job.freeze_teacher:
        fixed.add("feedback")
    if WIDTH_PARAM in given:
        given = {**given, WIDTH_PARAM: _allowed_width_range(experiment, given[WIDTH_PARAM])}
        start = start.replace({WIDTH_PARAM: experiment.student.spec.width})
    return Space.from_start(start, fixed, given)


def _allowed_width_range(experiment: Experiment, search_range: Sequence[float | str]) -> list[int]:
    """Return the checked [lowest, highest] student widths, cut to `--max-parameters`."""
    settings = experiment.settings
    student = experiment.student
    if settings.student_width or student.adapter or student.weights:
        raise InputError(
            f"[space] has {WIDTH_PARAM}, which comes from an option, an adapter or an earlier run."
        )
    if len(search_range) != 2 or not all(end in WIDTHS for end in search_range):
        raise InputError(
            f"[space] takes {WIDTH_PARAM} as two whole numbers from {WIDTHS[0]} to {WIDTHS[-1]}."
        )
    low, high = map(int, search_range)
    if settings.max_parameters:
        widest = widest_within(settings.max_parameters, student).spec.width
        if widest < low:
            raise InputError(f"--max-parameters allows no {WIDTH_PARAM} over {widest}.")
        high = min(high, widest)
    return [low, high]
