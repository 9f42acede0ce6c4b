"""Recording the models and graphs of `tune_models`, so that only the same call can resume."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import xxhash
from filelock import FileLock, Timeout
from torch import Tensor
from torch_geometric.data import Data

from stgraph_kd.distill import run_model
from stgraph_kd.errors import InputError
from stgraph_kd.experiment.channel_graphs import code_digest
from stgraph_kd.experiment.user_model_trainers import GraphTrainerFactory
from stgraph_kd.progress import log
from stgraph_kd.runs import Run
from stgraph_kd.training.checkpoint import state_digest
from stgraph_kd.tuning.study import Study

_LOGITS_STORED = 6
# This marker file exists until the first call in a folder has finished.
_UNFINISHED = ".unfinished"


@torch.no_grad()
def describe_work(
    trainer_factory: GraphTrainerFactory, study: Study, graphs: Sequence[Data]
) -> dict[str, Any]:
    """Return the settings, and hashes of the models and graphs, that identify a `tune_models` call.

    A later call may resume in the same folder only if all of them are equal.
    """
    data = xxhash.xxh3_64()
    for graph in graphs:
        for _, value in sorted(graph.items()):
            is_tensor = isinstance(value, Tensor)
            data.update(value.numpy(force=True).tobytes() if is_tensor else repr(value).encode())
    batch = trainer_factory.validation[0]
    models: dict[str, object] = {}
    for role, model_input in (("teacher", batch.teacher), ("student", batch.student)):
        model = getattr(trainer_factory, role)
        models[f"the {role}"] = state_digest(model.state_dict())
        # A few logits show a change to its code, or to the student's channels.
        key = f"the {role}'s logits"
        logits = run_model(model, model_input).logits.flatten()[:_LOGITS_STORED].tolist()
        models[key] = _stored_if_close(logits, trainer_factory.run.stored_work.get(key))
    transform = trainer_factory.training.transform
    weights = trainer_factory.class_weights
    return models | {
        "command": "tune_models",
        "the graphs": [len(trainer_factory.training.graphs), data.hexdigest()],
        "transform": transform and code_digest(transform),
        "method": [study.space.start.method.name, study.space.start.params],
        "space": study.space.ranges,
        "passes": study.job.passes,
        "seed": study.job.seed,
        "batch_size": trainer_factory.batch_size,
        "learning_rate": trainer_factory.learning_rate,
        "pretrained": trainer_factory.teacher_is_trained,
        "class_weights": None if weights is None else torch.as_tensor(weights).tolist(),
    }


def _stored_if_close(logits: list[float], stored: list[float] | None) -> list[float]:
    """Return the `stored` logits if these differ from them no more than two devices do."""
    if stored is None or len(stored) != len(logits):
        return logits
    return stored if np.allclose(logits, stored, rtol=1e-3, atol=1e-4) else logits


@contextmanager
def claim_folder(run: Run, work: dict[str, Any]) -> Iterator[None]:
    """Lock the run folder, and refuse one that holds a finished call with other settings.

    `work` has this call's settings and data hashes. Another, unfinished call's files are deleted.
    """
    marker = run.path / _UNFINISHED
    if not marker.exists():
        run.check_work(work)
    is_new = not any(run.path.glob("*"))
    run.path.mkdir(parents=True, exist_ok=True)
    if is_new:
        marker.touch()
    try:
        lock = FileLock(run.path / f"{_UNFINISHED}.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another call is working in {run.path}. Give a new folder.") from None
    with lock:
        if marker.exists() and not run.holds_work(work):
            if not is_new:
                log.warning(f"{run.path} holds another call that did not finish. It is replaced.")
            for folder in ("tensorboard", "work"):
                shutil.rmtree(run.path / folder, ignore_errors=True)
            (run.path / "study.db").unlink(missing_ok=True)
            run.replace_work(work)
        yield
        marker.unlink(missing_ok=True)
