"""The base class of distillation methods, and the helpers that declare their fields."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal

from torch import Tensor

from stgraph_kd.distill.output import Output
from stgraph_kd.distill.pair import Pair
from stgraph_kd.errors import InputError

#: A search range, which is the two ends of a logarithmic range or a list of choices.
Range = tuple[float, float] | list[str]
Value = float | str
#: Weighted loss terms by name.
Terms = dict[str, Tensor]
#: An input that a term needs. The docstring of `weight` explains each.
Need = Literal["epochs", "nodes", "graph", "rows", "labels"]


def setting(default: Value, search: Range | None = None) -> Any:
    """Declare a field of a `Method` that is not the weight of a term, such as a temperature.

    Args:
        default: The value to use unless the user or a study sets another.
        search: The two ends of the logarithmic range that a study searches, or a list of choices.
            By default the field is not searched.

    Returns:
        A dataclass field.
    """
    return field(default=default, metadata={"search": search})


def weight(
    default: float, search: Range | None = None, *, term: str = "", needs: tuple[Need, ...] = ()
) -> Any:
    """Declare a field of a `Method` that is the weight of a loss term.

    Args:
        default: The weight to use unless the user or a study sets another.
        search: The two ends of the logarithmic range that a study searches. By default the weight
            is not searched.
        term: The term's key in the result of `Method.terms`. By default it is the field's name.
        needs: The inputs without which the term cannot be computed. `"epochs"` and `"nodes"` are
            those fields of both outputs, `"graph"` is their `scores` or `nodes`, `"rows"` is a node
            with at least two neighbours, and `"labels"` is `y`.

    Returns:
        A dataclass field.
    """
    return field(default=default, metadata={"search": search, "term": term, "needs": needs})


@dataclass(frozen=True, kw_only=True)
class Method:
    """The base class of distillation methods.

    A subclass is a frozen dataclass. It declares its fields with `weight` and `setting`, and
    computes its weighted loss terms in `terms`. `Distiller` adds the cross-entropies. Wherever a
    method is chosen by name, a subclass of your own can be named as `"module:Class"`.
    """

    #: The method's name in results and reports. By default it is the name of the class.
    name: ClassVar[str]
    #: The teacher's role. A `fixed` teacher is trained first and then frozen, a `learning` one is
    #: trained first and goes on learning, and a `fresh` one starts untrained with the student.
    #: With `none` there is no teacher.
    teacher: ClassVar[Literal["none", "fixed", "learning", "fresh"]] = "fixed"
    #: Whether `terms` uses `Pair.regressor`, whose parameters the distiller then holds.
    needs_regressor: ClassVar[bool] = False
    #: For each of the first trials of a study, the fields that differ from the starting values.
    first_trials: ClassVar[tuple[Mapping[str, Value], ...]] = ({},)

    #: The weight of the student's cross-entropy.
    stage: float = weight(1.0)

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def __post_init__(self) -> None:
        for name, metadata in self._field_metadata().items():
            value = getattr(self, name)
            search = metadata.get("search")
            if isinstance(search, list):
                if value not in search:
                    raise InputError(f"{name} must be one of {search}, not {value!r}.")
            elif isinstance(value, str) or not 0 <= value < math.inf:
                raise InputError(f"{name} must be finite and zero or more, not {value!r}.")
            elif name == "temperature" and value == 0:
                raise InputError("temperature must be above zero.")
            elif name == "feedback" and value > 1:
                raise InputError(f"feedback is a share, from 0 to 1, and not {value}.")

    @classmethod
    def _field_metadata(cls) -> dict[str, Mapping[str, Any]]:
        """Return the metadata of each dataclass field, as `setting()` or `weight()` declared it."""
        return {declared.name: declared.metadata for declared in fields(cls)}

    def terms(self, pair: Pair) -> Terms:
        """Compute the terms that compare the two networks. A subclass overrides this.

        Args:
            pair: Both networks' outputs for one batch, with its labels and masks.

        Returns:
            Scalars by the name of their term, each already multiplied by its weight.
        """
        return {}

    @classmethod
    def space(cls) -> dict[str, Range]:
        """Return the search range of each field that a study searches, by the field's name."""
        return {
            name: metadata["search"]
            for name, metadata in cls._field_metadata().items()
            if metadata.get("search")
        }

    @classmethod
    def term_names(cls) -> dict[str, str]:
        """Return the name of each weight's term, by the name of the weight."""
        return {
            name: metadata["term"] or name
            for name, metadata in cls._field_metadata().items()
            if "term" in metadata
        }

    @classmethod
    def needs(cls) -> dict[str, tuple[Need, ...]]:
        """Return the inputs that each term needs, by the name of its weight, apart from `stage`."""
        return {
            name: metadata["needs"]
            for name, metadata in cls._field_metadata().items()
            if "needs" in metadata and name != "stage"
        }

    @classmethod
    def unusable_weights(
        cls, teacher: Output, student: Output, neighbours: int = 2
    ) -> dict[str, str]:
        """Find the weights whose terms cannot be computed for these two networks.

        Args:
            teacher: The teacher's output for any batch.
            student: The student's output for any batch.
            neighbours: The greatest number of edges that lead into one node from other nodes.

        Returns:
            The reason in words, by the name of each such weight.
        """
        reasons: dict[Need, str] = {}
        for role, output in (("teacher", teacher), ("student", student)):
            if output.epochs is None:
                reasons["epochs"] = f"the {role} has no features for each epoch"
            if output.nodes is None:
                reasons["nodes"] = f"the {role} has no features for each channel (`Output.nodes`)"
                if output.scores is None:
                    reasons["graph"] = reasons["nodes"]
        if neighbours < 2:
            reasons["rows"] = "it needs three channels that both networks have and that are joined"
        unusable = {}
        for name, needs in cls.needs().items():
            unmet = [need for need in needs if need in reasons]
            if unmet:
                unusable[name] = reasons[unmet[0]]
        return unusable
