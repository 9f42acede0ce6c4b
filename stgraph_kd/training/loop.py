"""The one training loop."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.errors import TrainingError
from stgraph_kd.metrics import graph_liveliness, macro_f1
from stgraph_kd.models import Network
from stgraph_kd.training.lesson import Lesson, Pace
from stgraph_kd.training.optimisers import Optimisers
from stgraph_kd.training.prediction import examine
from stgraph_kd.training.snapshot import Snapshot, copied

VALIDATIONS = 10
# While the rate is high, a good validation score is mostly luck, and does not hold in the test.
_ELIGIBLE_FROM = 0.8
_SECONDS_BETWEEN_CHECKPOINTS = 1.0


def _train_pass(
    lesson: Lesson,
    pace: Pace,
    optimisers: Optimisers,
    index: int,
    seed: int,
    on_step: Callable[[], object],
) -> dict[str, float]:
    # Seeding each pass by itself makes a resumed training the same as an unbroken one.
    rng = np.random.default_rng([seed, index])
    torch.manual_seed(int(rng.integers(2**62)))
    lesson.student.train()
    if lesson.teacher:
        lesson.teacher.train(lesson.teacher_learns)
    sums: dict[str, Any] = defaultdict(float)
    for step in range(pace.steps):
        progress = (index * pace.steps + step + 0.5) / (pace.passes * pace.steps)
        terms = lesson.terms(lesson.draw(pace, rng), progress)
        if (total := lesson.total(terms)).requires_grad:
            total.backward()
        optimisers.step(progress)
        for name, value in terms.items():
            sums[name] += value.detach()
        on_step()
    means = {name: float(value) / pace.steps for name, value in sums.items()}
    if broken := [name for name, value in means.items() if not np.isfinite(value)]:
        raise TrainingError(
            f"The {broken[0]} loss was not finite in pass {index + 1}. Lower --learning-rate."
        )
    return means


def _validate(networks: dict[str, Network], nights: Sequence[PreparedNight]) -> dict[str, Any]:
    entry: dict[str, Any] = {"graphs": {}, "liveliness": {}}
    for role, network in networks.items():
        confusion, portrait = examine(network, nights)
        entry[role] = float(np.nan_to_num(macro_f1(confusion)))
        if (adjacency := portrait.adjacency) is not None:
            entry["liveliness"][role] = graph_liveliness(adjacency)
            entry["graphs"][role] = adjacency.mean(0).astype(float).round(4).tolist()
    return entry


def fit(
    lesson: Lesson,
    pace: Pace,
    optimisers: Optimisers,
    validation: Sequence[PreparedNight],
    *,
    seed: int,
    checkpoint: Path,
    on_step: Callable[[], object],
    on_pass: Callable[[Snapshot], None],
) -> Snapshot:
    """Train, going on from `checkpoint` if it exists.

    Returns the weights at the student's best late validation, or the last if there is none.
    """
    networks = {"student": lesson.student}
    if lesson.teacher and lesson.teacher_learns:
        networks["teacher"] = lesson.teacher
    parts: dict[str, Any] = {**networks, "regressor": lesson.regressor, "optimisers": optimisers}
    done = Snapshot.load(checkpoint) if checkpoint.exists() else Snapshot()
    for name in parts.keys() & done.states.keys():
        parts[name].load_state_dict(done.states[name])

    validated = {-(-pace.passes * (k + 1) // VALIDATIONS) for k in range(VALIDATIONS)}
    saved = time.monotonic()
    for index in range(len(done.history), pace.passes):
        entry: dict[str, Any] = {
            "terms": _train_pass(lesson, pace, optimisers, index, seed, on_step)
        }
        if validation and index + 1 in validated:
            entry |= _validate(networks, validation)
        entry["eligible"] = index + 1 >= _ELIGIBLE_FROM * pace.passes and "student" in entry
        if not validation or (entry["eligible"] and entry["student"] >= done.best):
            done.states |= {f"best {role}": copied(n.state_dict()) for role, n in networks.items()}
        done.history.append(entry)
        on_pass(done)
        if time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS:
            done.states |= {name: part.state_dict() for name, part in parts.items()}
            done.save(checkpoint)
            saved = time.monotonic()
    return Snapshot({role: done.states[f"best {role}"] for role in networks}, done.history)
