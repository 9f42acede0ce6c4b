"""The database of trials: a file in the run folder, or a PostgreSQL server."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import optuna
import sqlalchemy
from optuna.exceptions import ExperimentalWarning
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from optuna.storages import RDBStorage
from sqlalchemy.exc import ArgumentError, DBAPIError

from stgraph_kd.errors import InputError, TrainingError
from stgraph_kd.progress import log
from stgraph_kd.runs import Run
from stgraph_kd.tuning.space import Space
from stgraph_kd.tuning.study_upgrade import HAS_LOG_RANGES_ATTR, upgrade_study

STORAGE_ERRORS = (DBAPIError, optuna.exceptions.StorageInternalError)
_RETRY_SECONDS = 120
_OBJECTIVES = ("log loss", "parameters")
# The key of a study's user attribute: the number of trials asked for when it was stopped.
_STOPPED_ATTR = "stopped_short_of"


def _driver_message(error: BaseException) -> str:
    """Return the first line of the database driver's error, which never holds the password."""
    while not isinstance(error, DBAPIError) and error.__cause__:
        error = error.__cause__
    return str(getattr(error, "orig", error)).strip().splitlines()[0]


def check_url(url: str) -> sqlalchemy.URL:
    """Return the parsed URL if its server answers, and otherwise raise without showing the URL."""
    try:
        parsed = sqlalchemy.make_url(url)
    except ArgumentError, ValueError:
        raise InputError(
            "--storage is no URL. Write postgresql://user:password@host/database."
        ) from None
    if "@" in (parsed.host or ""):
        raise InputError("The password in --storage has an @ in it. Write that as %40.")
    if parsed.drivername in ("postgres", "postgresql"):
        parsed = parsed.set(drivername="postgresql+psycopg")
    try:
        sqlalchemy.create_engine(parsed, poolclass=sqlalchemy.NullPool).connect().close()
    except ImportError:
        raise InputError(
            "--storage needs its driver. Install stgraph_kd with the extra 'postgres'."
        ) from None
    except (DBAPIError, ArgumentError) as error:
        raise InputError(f"--storage cannot be reached: {_driver_message(error)}") from None
    return parsed


class SharedStudy(optuna.Study):
    """An Optuna study whose trials one process may draw and another train."""

    def __init__(
        self, name: str, storage: RDBStorage, sampler: BaseSampler, pruner: BasePruner, trials: int
    ) -> None:
        super().__init__(name, storage, sampler, pruner)
        self._database = storage
        self._trials_wanted = trials
        self._asked: dict[int, optuna.Trial] = {}

    @classmethod
    def open(
        cls,
        run: Run,
        url: sqlalchemy.URL | None,
        name: str,
        space: Space,
        *,
        trials: int,
        sampler: BaseSampler,
        pruner: BasePruner,
    ) -> Self:
        """Load the study, or create it."""
        engine: dict[str, Any]
        if url:
            # One server may hold the studies of many runs.
            name = f"{run.record['id']}/{name}"
            engine = {"pool_pre_ping": True}
        else:
            url = sqlalchemy.URL.create("sqlite", database=str(run.path / "study.db"))
            engine = {"connect_args": {"timeout": 60}}
        objectives = list(_OBJECTIVES if space.has_width else _OBJECTIVES[:1])
        # Workers that create the tables together would collide.
        with run.lock():
            storage = RDBStorage(url.render_as_string(hide_password=False), engine)
            upgrade_study(storage, name, space)
            directions = [optuna.study.StudyDirection.MINIMIZE] * len(objectives)
            optuna.create_study(
                storage=storage, study_name=name, directions=directions, load_if_exists=True
            )
            study = cls(name, storage, sampler, pruner, trials)
            if study.metric_names is None:
                study.set_user_attr(HAS_LOG_RANGES_ATTR, True)
                with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
                    study.set_metric_names(objectives)
        return study

    def ask(self, fixed_distributions: Any = None) -> optuna.Trial:
        if not self._asked and self.get_trials(deepcopy=False):
            self.sampler.reseed_rng()  # Another process has drawn from the same seed.
        trial = super().ask(fixed_distributions)
        self._asked[trial.number] = trial
        return trial

    def live_trial(self, number: int) -> optuna.Trial:
        """Return a running trial, whichever process asked for it."""
        if number in self._asked:
            return self._asked[number]
        study_id = self._database.get_study_id_from_name(self.study_name)
        return optuna.Trial(
            self, self._database.get_trial_id_from_study_id_trial_number(study_id, number)
        )

    def as_plain_study(self) -> optuna.Study:
        return optuna.Study(self.study_name, self._database, self.sampler, self.pruner)

    def enqueued_params(self, number: int) -> dict[str, Any] | None:
        """Return what `enqueue_trial` gave this trial, or None if it was not enqueued."""
        return self.get_trials(deepcopy=False)[number].system_attrs.get("fixed_params")

    def stop(self) -> None:
        """Begin no further trial in any worker, until another number of trials is asked for."""
        self.set_user_attr(_STOPPED_ATTR, self._trials_wanted)

    @property
    def is_stopped(self) -> bool:
        return self.user_attrs.get(_STOPPED_ATTR) == self._trials_wanted


class Retry:
    """A context for a loop's body, which suppresses database errors while a server restarts.

    It raises `TrainingError` after `_RETRY_SECONDS`, or at once if the database is a local file.
    """

    def __init__(self, *, is_remote: bool) -> None:
        self._is_remote = is_remote
        self._lost_at: float | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, STORAGE_ERRORS):
            self._lost_at = None
            return False
        if self._is_remote and self._lost_at is None:
            self._lost_at = time.monotonic()
            log.warning("The database does not answer; waiting for it.")
        if self._lost_at is None or time.monotonic() - self._lost_at > _RETRY_SECONDS:
            raise TrainingError(
                f"The trials cannot be stored: {_driver_message(error)}. "
                "Repeat the command to go on."
            ) from None
        time.sleep(1)
        return True


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Silence Optuna's log within the block, since we log the trials ourselves."""
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
