"""Drawing hyperparameters from an Optuna trial, both for `suggest` and for our own studies."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from stgraph_kd.distill.method import Value
from stgraph_kd.distill.methods import make_method

if TYPE_CHECKING:
    from optuna.trial import BaseTrial

#: Search ranges by name. Each is a list of choices or two ends, and logarithmic if above zero.
Ranges = Mapping[str, Sequence[Value]]
#: A logarithmic range cannot hold zero, so a trial records `beta=0` as `use_beta=False`.
SWITCH_PREFIX = "use_"


def suggest(trial: BaseTrial, method: str = "mutual", **fixed: Value) -> dict[str, Any]:
    """Draw keyword arguments for `Distiller` from the ranges that `tune` searches.

    Use it in your own Optuna study, as in `Distiller(**suggest(trial, "mutual"))`. The trial's
    parameters have the same names and values as the weights that are returned.

    Args:
        trial: The trial of your study.
        method: The method's name.
        **fixed: Weights that keep the given value and are not searched.

    Returns:
        The method's name under `"method"`, and the fixed and the drawn weights by name.

    Example:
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
    """Draw the trial's value for each range, but no divergence if the spatial term is off.

    Args:
        trial: The trial to draw from.
        ranges: The search ranges by name.
        given: The values that are fixed, or that the trial was enqueued with. A numeric range is
            widened to include its given value.
        integers: The names of the ranges that hold whole numbers.
    """
    values: dict[str, Value] = {}
    for name, search_range in ranges.items():
        value = given.get(name)
        if name == "divergence" and values.get("beta", given.get("beta")) == 0:
            continue
        if isinstance(search_range[0], str):
            choices = list(map(str, search_range))
            if value is None or value in choices:
                values[name] = trial.suggest_categorical(name, choices)
            else:
                values[name] = str(value)
            continue
        is_log = float(search_range[0]) > 0
        ends = [float(end) for end in (*search_range, value) if end is not None]
        if is_log and value == 0:
            trial.suggest_categorical(SWITCH_PREFIX + name, [False])
            values[name] = 0.0
        elif name in integers:
            values[name] = trial.suggest_int(name, int(min(ends)), int(max(ends)), log=is_log)
        else:
            values[name] = float(trial.suggest_float(name, min(ends), max(ends), log=is_log))
    return values
