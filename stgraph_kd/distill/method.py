"""What every method has: a role for its teacher, typed weights, and the ranges to tune them in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal

from torch import Tensor

from stgraph_kd.distill.output import Output
from stgraph_kd.distill.pair import Pair
from stgraph_kd.errors import InputError

#: The ends of a logarithmic range, or a list of choices.
Range = tuple[float, float] | list[str]
Value = float | str
Terms = dict[str, Tensor]
#: What a term reads: a part of both outputs, `graph` for scores or nodes, `rows` for nodes
#: with two neighbours or more, or `labels`.
Need = Literal["epochs", "nodes", "graph", "rows", "labels"]


def setting(default: Value, search: Range | None = None) -> Any:
    """A field of a method. A study draws it from `search`, if that is given."""
    return field(default=default, metadata={"search": search})


def weight(
    default: float, search: Range | None = None, *, term: str = "", needs: tuple[Need, ...] = ()
) -> Any:
    """A `setting` that weighs a term. The term has the field's name, unless `term` says."""
    return field(default=default, metadata={"search": search, "term": term, "needs": needs})


@dataclass(frozen=True, kw_only=True)
class Method:
    """A subclass states its weights as fields, and adds its terms in `terms`."""

    #: What results call it. By default, the name of its class.
    name: ClassVar[str]
    #: `fixed` and `learning` start from a trained teacher. `fresh` starts it with the student.
    teacher: ClassVar[Literal["none", "fixed", "learning", "fresh"]] = "fixed"
    #: Whether `Pair.regressor` is used, whose parameters the distiller then holds.
    needs_regressor: ClassVar[bool] = False
    #: What the first trials of a study change.
    first_trials: ClassVar[tuple[Mapping[str, Value], ...]] = ({},)

    #: The weight of the student's cross-entropy.
    stage: float = weight(1.0)

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if isinstance(choices := each.metadata.get("search"), list):
                if value not in choices:
                    raise InputError(f"{each.name} must be one of {choices}, not {value!r}.")
            elif isinstance(value, str) or not 0 <= value < math.inf:
                raise InputError(f"{each.name} must be finite and zero or more, not {value!r}.")
            elif each.name == "temperature" and value == 0:
                raise InputError("temperature must be above zero.")
            elif each.name == "feedback" and value > 1:
                raise InputError(f"feedback is a share, from 0 to 1, and not {value}.")

    def terms(self, pair: Pair) -> Terms:
        """The weighted terms that compare the two networks."""
        return {}

    @classmethod
    def space(cls) -> dict[str, Range]:
        return {
            each.name: search_range
            for each in fields(cls)
            if (search_range := each.metadata.get("search"))
        }

    @classmethod
    def term_names(cls) -> dict[str, str]:
        """For each weight, the name of its term."""
        weights = [each for each in fields(cls) if "term" in each.metadata]
        return {each.name: each.metadata["term"] or each.name for each in weights}

    @classmethod
    def needs(cls) -> dict[str, tuple[Need, ...]]:
        """For each weight of a term that compares the networks, what that term reads."""
        weights = [each for each in fields(cls) if "needs" in each.metadata]
        return {each.name: each.metadata["needs"] for each in weights if each.name != "stage"}

    @classmethod
    def unusable_weights(
        cls, teacher: Output, student: Output, neighbours: int = 2
    ) -> dict[str, str]:
        """The weights whose terms these networks cannot have, each with the reason.

        Args:
            teacher: Its output for any batch.
            student: Likewise.
            neighbours: The most edges that lead into one node from others.
        """
        lacking: dict[Need, str] = {}
        for role, output in (("teacher", teacher), ("student", student)):
            if output.epochs is None:
                lacking["epochs"] = f"the {role} has no features for each epoch"
            if output.nodes is None:
                lacking["nodes"] = f"the {role} has no features for each channel"
                if output.scores is None:
                    lacking["graph"] = lacking["nodes"]
        if neighbours < 2:
            lacking["rows"] = "it needs three channels that both networks have and that are joined"
        return {
            name: lacking[need]
            for name, needs in cls.needs().items()
            for need in reversed(needs)
            if need in lacking
        }
