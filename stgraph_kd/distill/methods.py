"""Each method in one place: its teacher, its weights with their ranges, and its terms.

`Distiller` adds the cross-entropies, and detaches a teacher that does not learn.
"""

import pkgutil
from dataclasses import dataclass, fields

from torch import Tensor

from stgraph_kd import losses
from stgraph_kd.distill.method import Method, Terms, Value, setting, weight
from stgraph_kd.distill.pair import Pair
from stgraph_kd.errors import InputError, look_up
from stgraph_kd.shapes import zero_masked

#: The paper's weights, 1:5:1 with KL.
PAPER_WEIGHTS: dict[str, Value] = {"beta": 5.0, "gamma": 1.0, "divergence": "kl"}


@dataclass(frozen=True, kw_only=True)
class Scratch(Method):
    """The student alone."""

    name = "scratch"
    teacher = "none"


@dataclass(frozen=True, kw_only=True)
class Mutual(Method):
    """Jia et al., KDD 2024: each network minimises CE + β·spatial + γ·temporal.

    `logit` and `joint` are our additions, and the paper's `feedback` is 1.
    """

    name = "mutual"
    teacher = "learning"
    first_trials = (PAPER_WEIGHTS, {"beta": 0.0, "gamma": 0.0}, {}, {"beta": 0.0}, {"gamma": 0.0})

    beta: float = weight(0.1, (0.01, 10), term="spatial", needs=("graph", "rows"))
    gamma: float = weight(1.0, (0.1, 10), term="temporal", needs=("epochs",))
    divergence: str = setting("kl", list(losses.DIVERGENCES))
    logit: float = weight(4.0, (1, 16))
    joint: float = weight(0.0, needs=("nodes",))
    #: The share of the spatial gradient that reaches the teacher.
    feedback: float = setting(0.0)
    temperature: float = setting(1.0)

    def terms(self, pair: Pair) -> Terms:
        terms = {}
        if self.beta:
            terms["spatial"] = self.beta * losses.spatial_loss(
                _with_gradient(pair.scores(pair.teacher), self.feedback),
                pair.scores(pair.student),
                self.divergence,
                mask=pair.graph_mask,
                cost=pair.cost,
                standardize=pair.standardize,
                edge_mask=pair.edge_mask,
                edge_index=pair.edge_index,
                batch=pair.batch,
            )
        if self.gamma:
            terms["temporal"] = self.gamma * _distance_loss(pair)
        if self.logit:
            terms["logit"] = self.logit * losses.logit_loss(
                pair.teacher.logits.detach(), pair.student.logits, pair.mask, self.temperature
            )
        if self.joint:
            teacher, student, mask = pair.node_stretches()
            terms["joint"] = self.joint * losses.temporal_loss(teacher.detach(), student, mask)
        return terms


@dataclass(frozen=True, kw_only=True)
class Kd(Method):
    """Hinton et al., 2015: softened predictions."""

    name = "kd"

    stage: float = weight(0.1, (0.03, 1))
    logit: float = weight(0.9)
    temperature: float = setting(4.0, (1, 8))

    def terms(self, pair: Pair) -> Terms:
        loss = losses.logit_loss(
            pair.teacher.logits, pair.student.logits, pair.mask, self.temperature
        )
        return {"logit": self.logit * loss}


@dataclass(frozen=True, kw_only=True)
class Dkd(Method):
    """Zhao et al., CVPR 2022: the labelled class and the rest apart, ramped up over a tenth."""

    name = "dkd"

    target: float = weight(1.0, (0.3, 4), needs=("labels",))
    rest: float = weight(8.0, (0.25, 8), needs=("labels",))
    temperature: float = setting(4.0, (1, 8))

    def terms(self, pair: Pair) -> Terms:
        assert pair.y is not None
        target, rest = losses.decoupled_loss(
            pair.teacher.logits, pair.student.logits, pair.y, self.temperature
        )
        ramp = min(10 * pair.progress, 1)
        return {"target": ramp * self.target * target, "rest": ramp * self.rest * rest}


@dataclass(frozen=True, kw_only=True)
class FitNets(Method):
    """Romero et al., ICLR 2015: the teacher's features, through the distiller's regressor."""

    name = "fitnets"
    needs_regressor = True

    hint: float = weight(100.0, (0.1, 100), needs=("epochs",))

    def terms(self, pair: Pair) -> Terms:
        teacher, student, mask = pair.epochs()
        regressed = pair.regressor(zero_masked(student, mask), teacher.size(-1))
        return {"hint": self.hint * losses.hint_loss(teacher, regressed, mask)}


@dataclass(frozen=True, kw_only=True)
class Nst(Method):
    """Huang and Wang, 2017. A map spans a sequence's epochs, and channels if both keep them."""

    name = "nst"

    selectivity: float = weight(50.0, (0.1, 100), needs=("epochs",))

    def terms(self, pair: Pair) -> Terms:
        has_nodes = pair.teacher.nodes is not None and pair.student.nodes is not None
        maps = pair.sequence_nodes() if has_nodes else pair.epochs()
        return {"selectivity": self.selectivity * losses.selectivity_loss(*maps)}


@dataclass(frozen=True, kw_only=True)
class Rkd(Method):
    """Park et al., CVPR 2019: distances between epochs, and angles within stretches of them."""

    name = "rkd"

    distance: float = weight(25.0, (0.25, 50), needs=("epochs",))
    angle: float = weight(50.0, (0.5, 100), needs=("epochs",))

    def terms(self, pair: Pair) -> Terms:
        teacher, student, mask = pair.epoch_stretches()
        has_triples = student.size(1) >= 3
        angles = losses.angle_loss(teacher, student, mask) if has_triples else 0 * student.sum()
        return {"distance": self.distance * _distance_loss(pair), "angle": self.angle * angles}


@dataclass(frozen=True, kw_only=True)
class Lsp(Method):
    """Yang et al., CVPR 2020: each node's similarity to its neighbours."""

    name = "lsp"

    structure: float = weight(100.0, (1, 300), needs=("nodes", "rows"))

    def terms(self, pair: Pair) -> Terms:
        loss = losses.local_structure_loss(*pair.graph_nodes(), pair.edge_index, pair.edge_mask)
        return {"structure": self.structure * loss}


@dataclass(frozen=True, kw_only=True)
class Dml(Method):
    """Zhang et al., CVPR 2018: two untrained networks, each learning the other's predictions."""

    name = "dml"
    teacher = "fresh"

    peer: float = weight(1.0, (0.1, 10))

    def terms(self, pair: Pair) -> Terms:
        teacher = pair.teacher.logits
        student = pair.student.logits
        for_student = losses.logit_loss(teacher.detach(), student, pair.mask)
        for_teacher = losses.logit_loss(student.detach(), teacher, pair.mask)
        return {"peer": self.peer * (for_student + for_teacher)}


METHODS: dict[str, type[Method]] = {
    method.name: method for method in (Scratch, Mutual, Kd, Dkd, FitNets, Nst, Rkd, Lsp, Dml)
}


def method_class(name: str | type[Method]) -> type[Method]:
    """Return one of `METHODS`, or a user's subclass of `Method`, named as `module:Class`."""
    if isinstance(name, str) and ":" not in name:
        return look_up(METHODS, name, "method")
    try:
        kind = pkgutil.resolve_name(name) if isinstance(name, str) else name
    except (ValueError, ImportError, AttributeError) as error:
        raise InputError(f"The method {name} cannot be imported: {error}.") from None
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise InputError(f"The method {name} is no subclass of stgraph_kd.distill.Method.")
    if METHODS.get(kind.name, kind) is not kind or kind.name in ("teacher", "student"):
        raise InputError(f"The method {name} calls itself {kind.name}. Give it a name of its own.")
    return kind


def import_name(kind: type[Method]) -> str:
    """Return the name by which `method_class` finds it."""
    return kind.name if kind in METHODS.values() else f"{kind.__module__}:{kind.__qualname__}"


def make_method(name: str | type[Method], **weights: Value) -> Method:
    """The method of this name, with `weights` in place of its usual ones."""
    kind = method_class(name)
    known = [each.name for each in fields(kind)]
    if foreign := sorted(weights.keys() - set(known)):
        raise InputError(f"{kind.name} has no use for {foreign[0]}. It has {', '.join(known)}.")
    return kind(**weights)  # type: ignore[arg-type]


def _with_gradient(values: Tensor, share: float) -> Tensor:
    """The same values, through which only `share` of the gradient flows."""
    fixed = values.detach()
    return fixed.where(fixed.isinf(), fixed.lerp(values, share)) if share else fixed


def _distance_loss(pair: Pair) -> Tensor:
    teacher, student, mask = pair.spaced_epochs()
    if student.shape[:2] == (1, 1):  # A loader's last batch may hold a single item.
        return 0 * student.sum()
    return losses.temporal_loss(teacher, student, mask)
