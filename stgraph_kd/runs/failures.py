"""Detects a student that has learned nothing, or that misses a whole stage."""

from collections.abc import Collection

import numpy as np

from stgraph_kd.runs.results import Results
from stgraph_kd.sleep import stage_names

_CHANCE_KAPPA = 0.05
# Above this kappa a student has learned something, even if always predicting the commonest stage
# would be more accurate.
_SLIGHT_KAPPA = 0.2
_ACCURACY_MARGIN = 0.01


def find_failures(
    row: Results,
    unseen_stages: Collection[str] = (),
    reference: str | None = None,
    row_name: str | None = None,
) -> list[str]:
    """Return a warning for each failure that the student's test scores `row` show.

    Training lacked the `unseen_stages`, and `reference` names a stager that gave the labels. A
    comparison has many students, and gives the `row_name` of this one.
    """
    student = f"The student of the row {row_name}" if row_name else "The student"
    measure = f"agreement with {reference}" if reference else "accuracy"
    confusion = np.array(row["confusion"])
    names = stage_names(len(confusion))
    scored = confusion.sum(1)
    commonest = scored.argmax()
    majority_share = scored[commonest] / scored.sum()
    kappa = row["kappa"] or 0.0
    failures = []
    beats_majority = row["accuracy"] > majority_share + _ACCURACY_MARGIN
    if kappa < _CHANCE_KAPPA or (kappa < _SLIGHT_KAPPA and not beats_majority):
        failures.append(
            f"{student} is no better than always naming one stage: its {measure} is "
            f"{row['accuracy']:.0%} with kappa {kappa:.2f}, and always {names[commonest]} gives "
            f"{majority_share:.0%}. Do not use it. Check the labels and channels with `inspect`, "
            "or train for more passes."
        )
    else:
        is_never_predicted = (scored > 0) & (confusion.sum(0) == 0)
        stages = [names[stage] for stage in np.flatnonzero(is_never_predicted)]
        stages = [stage for stage in stages if stage not in unseen_stages]
        if stages:
            failures.append(
                f"{student} never names {' or '.join(stages)}, though the test labels do."
            )
    if unseen_stages:
        failures.append(
            f"{student} never saw {' or '.join(unseen_stages)} in training, and cannot be "
            "expected to find it. Check the coding of the labels, or add nights that have it."
        )
    return failures
