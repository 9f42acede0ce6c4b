"""A method's weights, drawn by an Optuna trial."""

from typing import TYPE_CHECKING, Any

from stgraph_kd.distill.method import Value
from stgraph_kd.distill.methods import make_method
from stgraph_kd.losses import DIVERGENCES

if TYPE_CHECKING:
    from optuna.trial import BaseTrial


def suggest(trial: BaseTrial, method: str = "mutual", **fixed: Value) -> dict[str, Any]:
    """Keyword arguments for `Distiller`, from the method's own ranges.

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
    values = dict(fixed)
    # The divergence comes first, since it scales the range of beta.
    for name in sorted(space, key=lambda name: name != "divergence"):
        span = space[name]
        if name in fixed or (name == "divergence" and fixed.get("beta") == 0):
            continue
        if isinstance(span, list):
            values[name] = trial.suggest_categorical(name, span)
        else:
            size = DIVERGENCES[str(values["divergence"])] if name == "beta" else 1
            values[name] = trial.suggest_float(name, span[0] / size, span[1] / size, log=True)
    return {"method": method, **values}
