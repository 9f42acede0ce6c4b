"""The database of trials: a file in the run folder, or a PostgreSQL server."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import optuna
import sqlalchemy
from optuna.exceptions import ExperimentalWarning
from sqlalchemy.exc import ArgumentError, DBAPIError

from stgraph_kd.errors import InputError, TrainingError
from stgraph_kd.progress import log
from stgraph_kd.runs import Run
from stgraph_kd.tuning.search import Search

STORAGE_ERRORS = (DBAPIError, optuna.exceptions.StorageInternalError)
_PATIENCE_SECONDS = 120


def _cause(error: BaseException) -> str:
    """The driver's own words, which name the server but never the password."""
    while not isinstance(error, DBAPIError) and error.__cause__:
        error = error.__cause__
    return str(getattr(error, "orig", error)).strip().splitlines()[0]


def check_url(url: str) -> sqlalchemy.URL:
    """Refuse a server that cannot be used, without repeating its URL."""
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
        raise InputError(f"--storage cannot be reached: {_cause(error)}") from None
    return parsed


def open_study(run: Run, url: sqlalchemy.URL | None, name: str, search: Search) -> optuna.Study:
    engine: dict[str, Any]
    if url:
        # One server may hold the studies of many runs.
        name = f"{run.record['id']}/{name}"
        engine = {"pool_pre_ping": True}
    else:
        url = sqlalchemy.URL.create("sqlite", database=str(run.path / "study.db"))
        engine = {"connect_args": {"timeout": 60}}
    # Workers that create the tables together would collide.
    with run.lock():
        storage = optuna.storages.RDBStorage(url.render_as_string(hide_password=False), engine)
        study = optuna.create_study(
            storage=storage,
            study_name=name,
            directions=search.directions,
            pruner=search.pruner,
            load_if_exists=True,
        )
        if not study.trials:
            with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
                study.set_metric_names(["log loss", "parameters"][: len(study.directions)])
        return study


def patiently[T](action: Callable[[], T], *, remote: bool) -> T:
    """Repeat an action for as long as a server may take to restart."""
    lost = 0.0
    failed = -float("inf")
    while True:
        try:
            return action()
        except STORAGE_ERRORS as error:
            now = time.monotonic()
            if now - failed > 10:
                lost = now
                if remote:
                    log.warning("The database does not answer; waiting for it.")
            failed = now
            if not remote or now - lost > _PATIENCE_SECONDS:
                raise TrainingError(
                    f"The trials cannot be stored: {_cause(error)}. Repeat the command to go on."
                ) from None
            time.sleep(1)
