"""The loss terms that compare two networks, each under the name of its weight."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from stgraph_kd import losses
from stgraph_kd.data import Sequences
from stgraph_kd.models import Output

Knobs = Mapping[str, Any]

# Terms over triples, or over all nodes, compare this many epochs at a time.
_STRETCH = 8
# Pairs grow with the square, so of a longer sequence only this many epochs are compared.
_MOST_EPOCHS = 64
_RAMP = 0.1


@dataclass(frozen=True)
class Meeting:
    """Both networks' outputs for one batch."""

    teacher: Output
    student: Output
    teacher_batch: Sequences
    batch: Sequences
    #: The student's channels among the teacher's. None if they are the same.
    shared: Tensor | None
    cost: Tensor
    regressor: nn.Module
    knobs: Knobs
    standardize: bool
    #: The share of the training that is done.
    progress: float

    @property
    def node_mask(self) -> Tensor | None:
        return None if self.batch.mask.all() else self.batch.mask

    @property
    def epoch_mask(self) -> Tensor | None:
        return None if (live := self.batch.mask.any(-1)).all() else live

    def nodes(self) -> tuple[Tensor, Tensor]:
        theirs = self.teacher.nodes
        ours = self.student.nodes
        assert theirs is not None and ours is not None
        return (theirs if self.shared is None else theirs[:, :, self.shared]), ours


def _stretches(values: Tensor) -> Tensor:
    size = min(_STRETCH, values.size(1))
    return values[:, : values.size(1) // size * size].unflatten(1, (-1, size)).flatten(0, 1)


def spatial(m: Meeting) -> Tensor:
    theirs = m.teacher.edge_scores(m.teacher_batch.mask)
    ours = m.student.edge_scores(m.batch.mask)
    assert theirs is not None and ours is not None
    if m.shared is not None:
        theirs = theirs[..., m.shared, :][..., m.shared]
    # The same value, with only `feedback` of its gradient.
    theirs = theirs.detach().lerp(theirs, m.knobs.get("feedback", 1.0))
    return losses.spatial_loss(
        theirs,
        ours,
        m.knobs.get("divergence", "kl"),
        mask=m.node_mask,
        cost=m.cost,
        standardize=m.standardize,
    )


def temporal(m: Meeting) -> Tensor:
    some = slice(None), slice(None, None, -(-m.batch.x.size(1) // _MOST_EPOCHS))
    mask = m.batch.mask[some].any(-1)
    return losses.temporal_loss(m.teacher.epochs[some], m.student.epochs[some], mask)


def joint(m: Meeting) -> Tensor:
    theirs, ours, mask = (_stretches(each).flatten(1, 2) for each in (*m.nodes(), m.batch.mask))
    return losses.temporal_loss(theirs.detach(), ours, mask)


def logit(m: Meeting) -> Tensor:
    return losses.logit_loss(
        m.teacher.logits.detach(), m.student.logits, m.epoch_mask, m.knobs.get("temperature", 1.0)
    )


def peer(m: Meeting) -> Tensor:
    theirs = m.teacher.logits
    ours = m.student.logits
    mask = m.epoch_mask
    return losses.logit_loss(theirs.detach(), ours, mask) + losses.logit_loss(
        ours.detach(), theirs, mask
    )


def _decoupled(part: int) -> Callable[[Meeting], Tensor]:
    def term(m: Meeting) -> Tensor:
        parts = losses.decoupled_loss(
            m.teacher.logits, m.student.logits, m.batch.y, m.knobs["temperature"]
        )
        return min(m.progress / _RAMP, 1) * parts[part]

    return term


def hint(m: Meeting) -> Tensor:
    return losses.hint_loss(m.teacher.epochs, m.regressor(m.student.epochs), m.epoch_mask)


def selectivity(m: Meeting) -> Tensor:
    """A filter's map is its response over a sequence's epochs, and channels if both keep them."""
    if m.teacher.nodes is None or m.student.nodes is None:
        return losses.selectivity_loss(m.teacher.epochs, m.student.epochs, m.epoch_mask)
    return losses.selectivity_loss(*(each.flatten(1, 2) for each in (*m.nodes(), m.batch.mask)))


def angle(m: Meeting) -> Tensor:
    return losses.angle_loss(
        *map(_stretches, (m.teacher.epochs, m.student.epochs, m.batch.mask.any(-1)))
    )


def structure(m: Meeting) -> Tensor:
    return losses.local_structure_loss(*m.nodes(), m.node_mask)


TERMS: dict[str, Callable[[Meeting], Tensor]] = {
    "beta": spatial,
    "gamma": temporal,
    "logit": logit,
    "joint": joint,
    "peer": peer,
    "target": _decoupled(0),
    "rest": _decoupled(1),
    "hint": hint,
    "selectivity": selectivity,
    "distance": temporal,
    "angle": angle,
    "structure": structure,
}
#: How the paper's two terms are called in logs.
TITLES = {"beta": "spatial", "gamma": "temporal"}
NEED_NODES = ("beta", "joint", "structure")
NEED_THREE_CHANNELS = ("beta", "structure")
