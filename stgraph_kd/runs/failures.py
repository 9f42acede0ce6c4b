"""Whether a run learned anything. If not, that is said before all else."""

from collections.abc import Collection

import numpy as np

from stgraph_kd.runs.results import Results
from stgraph_kd.sleep import stage_names

_CHANCE_KAPPA = 0.05
# Above this a student knows something, even where one stage is so common that it would score more.
_SLIGHT_KAPPA = 0.2
_ACCURACY_MARGIN = 0.01


def find_failures(
    row: Results, unseen_stages: Collection[str] = (), reference: str | None = None
) -> list[str]:
    """From the student's scores, the stages that its training set lacked, and what judged it."""
    measure = f"agreement with {reference}" if reference else "accuracy"
    confusion = np.array(row["confusion"])
    names = stage_names(len(confusion))
    scored = confusion.sum(1)
    commonest = scored.argmax()
    constant = scored[commonest] / scored.sum()
    kappa = row["kappa"] or 0.0
    failures = []
    beats_constant = row["accuracy"] > constant + _ACCURACY_MARGIN
    if kappa < _CHANCE_KAPPA or (kappa < _SLIGHT_KAPPA and not beats_constant):
        failures.append(
            f"The student is no better than always naming one stage: its {measure} is "
            f"{row['accuracy']:.0%} with kappa {kappa:.2f}, and always {names[commonest]} gives "
            f"{constant:.0%}. Do not use it. Check the labels and channels with `inspect`, or "
            "train for more passes."
        )
    else:
        never_named = (scored > 0) & (confusion.sum(0) == 0)
        stages = [names[stage] for stage in np.flatnonzero(never_named)]
        if stages := [stage for stage in stages if stage not in unseen_stages]:
            scorer = reference or "the scorer"
            failures.append(f"The student never names {' or '.join(stages)}, though {scorer} does.")
    if unseen_stages:
        failures.append(
            f"The student never saw {' or '.join(unseen_stages)} in training, and cannot be "
            "expected to find it. Check the coding of the labels, or add nights that have it."
        )
    return failures
