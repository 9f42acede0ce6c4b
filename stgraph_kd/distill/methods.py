"""The built-in distillation methods, each with its weights, their search ranges and its terms.

`Distiller` adds the cross-entropies, and detaches a teacher that does not learn. Apart from
`mutual`, the default weights were set for image or graph networks, so they are worth tuning.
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
    """The baseline, in which the student is trained without a teacher."""

    name = "scratch"
    teacher = "none"


@dataclass(frozen=True, kw_only=True)
class Mutual(Method):
    """Mutual distillation, in which each network minimises CE + β·spatial + γ·temporal.

    The method is from `"Mutual Distillation Extracting Spatial-temporal Knowledge for Lightweight
    Multi-channel Sleep Stage Classification" <https://doi.org/10.1145/3637528.3671981>`_ (Jia et
    al., KDD 2024). The terms `logit` and `joint` are our additions, and train only the student.

    Attributes:
        beta: The weight of the spatial loss.
        gamma: The weight of the temporal loss.
        divergence: The divergence of the spatial loss.
        logit: The weight of the KL divergence from the teacher's predictions.
        joint: The weight of the temporal loss over all (epoch, channel) nodes.
        feedback: The share of the spatial gradient that reaches the teacher. The paper's is 1, but
            even a small share makes the teacher's graph the same in every epoch.
        temperature: The temperature of the logit term.
    """

    name = "mutual"
    teacher = "learning"
    first_trials = (PAPER_WEIGHTS, {"beta": 0.0, "gamma": 0.0}, {}, {"beta": 0.0}, {"gamma": 0.0})

    beta: float = weight(0.1, (0.01, 10), term="spatial", needs=("graph", "rows"))
    gamma: float = weight(1.0, (0.1, 10), term="temporal", needs=("epochs",))
    divergence: str = setting("kl", list(losses.DIVERGENCES))
    logit: float = weight(4.0, (1, 16))
    joint: float = weight(0.0, needs=("nodes",))
    feedback: float = setting(0.0)
    temperature: float = setting(1.0)

    def terms(self, pair: Pair) -> Terms:
        terms = {}
        if self.beta:
            terms["spatial"] = self.beta * losses.spatial_loss(
                _scale_gradient(pair.scores(pair.teacher), self.feedback),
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
            terms["temporal"] = self.gamma * _epoch_distance_loss(pair)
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
    """Classic knowledge distillation of softened predictions (Hinton et al., 2015)."""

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
    """Decoupled distillation of the labelled class and the other classes (Zhao et al., CVPR 2022).

    Both terms are ramped up over the first tenth of the training.
    """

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
    """Regression of the teacher's epoch features on the student's (Romero et al., ICLR 2015)."""

    name = "fitnets"
    needs_regressor = True

    hint: float = weight(100.0, (0.1, 100), needs=("epochs",))

    def terms(self, pair: Pair) -> Terms:
        teacher, student, mask = pair.epochs()
        regressed = pair.regressor(zero_masked(student, mask), teacher.size(-1))
        return {"hint": self.hint * losses.hint_loss(teacher, regressed, mask)}


@dataclass(frozen=True, kw_only=True)
class Nst(Method):
    """Neuron selectivity transfer (Huang and Wang, 2017).

    A filter's map spans a sequence's epochs, and also its channels if both networks have `nodes`.
    """

    name = "nst"

    selectivity: float = weight(50.0, (0.1, 100), needs=("epochs",))

    def terms(self, pair: Pair) -> Terms:
        has_nodes = pair.teacher.nodes is not None and pair.student.nodes is not None
        maps = pair.sequence_nodes() if has_nodes else pair.epochs()
        return {"selectivity": self.selectivity * losses.selectivity_loss(*maps)}


@dataclass(frozen=True, kw_only=True)
class Rkd(Method):
    """Relational distillation of distances and angles between epochs (Park et al., CVPR 2019)."""

    name = "rkd"

    distance: float = weight(25.0, (0.25, 50), needs=("epochs",))
    angle: float = weight(50.0, (0.5, 100), needs=("epochs",))

    def terms(self, pair: Pair) -> Terms:
        teacher, student, mask = pair.epoch_stretches()
        has_triples = student.size(1) >= 3
        angles = losses.angle_loss(teacher, student, mask) if has_triples else 0 * student.sum()
        return {
            "distance": self.distance * _epoch_distance_loss(pair),
            "angle": self.angle * angles,
        }


@dataclass(frozen=True, kw_only=True)
class Lsp(Method):
    """Distillation of each node's similarity to its neighbours (Yang et al., CVPR 2020)."""

    name = "lsp"

    structure: float = weight(100.0, (1, 300), needs=("nodes", "rows"))

    def terms(self, pair: Pair) -> Terms:
        loss = losses.local_structure_loss(*pair.graph_nodes(), pair.edge_index, pair.edge_mask)
        return {"structure": self.structure * loss}


@dataclass(frozen=True, kw_only=True)
class Dml(Method):
    """Deep mutual learning of two untrained networks from each other (Zhang et al., CVPR 2018)."""

    name = "dml"
    teacher = "fresh"

    peer: float = weight(1.0, (0.1, 10))

    def terms(self, pair: Pair) -> Terms:
        teacher = pair.teacher.logits
        student = pair.student.logits
        for_student = losses.logit_loss(teacher.detach(), student, pair.mask)
        for_teacher = losses.logit_loss(student.detach(), teacher, pair.mask)
        return {"peer": self.peer * (for_student + for_teacher)}


#: The built-in distillation methods by name.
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
    shadows_built_in = kind.name in METHODS and METHODS[kind.name] is not kind
    if shadows_built_in or kind.name in ("teacher", "student"):
        raise InputError(f"The method {name} calls itself {kind.name}. Give it a name of its own.")
    return kind


def import_name(kind: type[Method]) -> str:
    """Return a built-in method's name, or else `module:Class`, as `method_class` takes them."""
    return kind.name if kind in METHODS.values() else f"{kind.__module__}:{kind.__qualname__}"


def make_method(name: str | type[Method], **weights: Value) -> Method:
    """Create a distillation method by name.

    Args:
        name: A key of `METHODS`, or a subclass of `Method`, which may be named as `"module:Class"`.
        **weights: Values for the method's fields, in place of their defaults.

    Returns:
        The method, which `Distiller` takes.
    """
    kind = method_class(name)
    known = [field.name for field in fields(kind)]
    unknown = sorted(weights.keys() - set(known))
    if unknown:
        raise InputError(f"{kind.name} has no use for {unknown[0]}. It has {', '.join(known)}.")
    return kind(**weights)  # type: ignore[arg-type]


def _scale_gradient(values: Tensor, share: float) -> Tensor:
    """Return `values` unchanged, but let only `share` of the gradient flow back through them."""
    detached = values.detach()
    if not share:
        return detached
    # Interpolating would turn the -inf of an absent edge into NaN.
    return detached.where(detached.isinf(), detached.lerp(values, share))


def _epoch_distance_loss(pair: Pair) -> Tensor:
    """Return the temporal loss over evenly spaced epochs, or zero for a batch of one item."""
    teacher, student, mask = pair.spaced_epochs()
    if student.shape[:2] == (1, 1):  # A loader's last batch may hold a single item.
        return 0 * student.sum()
    return losses.temporal_loss(teacher, student, mask)
