"""Hyperparameters, drawn by an Optuna trial. `suggest` and our studies share this one space."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from stgraph_kd.distill.method import Value
from stgraph_kd.distill.methods import make_method

if TYPE_CHECKING:
    from optuna.trial import BaseTrial

#: By name, the two ends of a range, or a list of choices. A range above zero is logarithmic.
Ranges = Mapping[str, Sequence[Value]]
#: A logarithmic range holds no zero. So a trial without a term has `use_beta=False` and no `beta`.
SWITCH_PREFIX = "use_"


def suggest(trial: BaseTrial, method: str = "mutual", **fixed: Value) -> dict[str, Any]:
    """Draw keyword arguments for `Distiller` from the ranges that `tune` searches.

    The trial's parameters are the very values that are returned.

    Args:
        trial: The trial of your study.
        method: The method's name.
        **fixed: Weights that keep the given value and are not searched.

    >>> import optuna
    >>> suggest(optuna.trial.FixedTrial({"gamma": 2.0, "logit": 3.0}), "mutual", beta=0)
    {'method': 'mutual', 'beta': 0, 'gamma': 2.0, 'logit': 3.0}
    """
    space = make_method(method, **fixed).space()
    ranges = {name: search_range for name, search_range in space.items() if name not in fixed}
    return {"method": method, **fixed, **suggest_params(trial, ranges, fixed)}


def suggest_params(
    trial: BaseTrial, ranges: Ranges, given: Mapping[str, Value], integers: Collection[str] = ()
) -> dict[str, Value]:
    """Return the trial's value for each range that has an effect.

    Args:
        given: The values that are fixed, or that the trial was enqueued with.
    """
    values: dict[str, Value] = {}
    for name, search_range in ranges.items():
        value = given.get(name)
        if name == "divergence" and {**given, **values}.get("beta") == 0:
            continue
        if isinstance(search_range[0], str):
            choices = list(map(str, search_range))
            is_outside = value is not None and value not in choices
            values[name] = str(value) if is_outside else trial.suggest_categorical(name, choices)
            continue
        is_log = float(search_range[0]) > 0
        ends = [float(each) for each in (*search_range, value) if each is not None]
        if is_log and value == 0:
            trial.suggest_categorical(SWITCH_PREFIX + name, [False])
            values[name] = 0.0
        elif name in integers:
            values[name] = trial.suggest_int(name, int(min(ends)), int(max(ends)), log=is_log)
        else:
            values[name] = float(trial.suggest_float(name, min(ends), max(ends), log=is_log))
    return values
