"""Options that keep a study short, and a simulated study whose trials train nothing."""

import numpy as np
import optuna

from stgraph_kd.training.hyperparameters import Hyperparameters
from stgraph_kd.tuning.sampler import RANDOM_STARTUP_TRIALS, StatelessTPESampler
from stgraph_kd.tuning.space import Space

SHORT_STUDY = {"passes": 2, "teacher_width": 8, "workers": 1, "report": False}
QUICK_STUDY = SHORT_STUDY | {"student_width": 4, "teachers": 1, "student_passes": 2, "refit": False}
MUTUAL_SPACE = Space.from_start(Hyperparameters.from_params("mutual"), (), {})


def load_study(run):
    return optuna.load_study(study_name=None, storage=f"sqlite:///{run}/study.db")


def simulate_study(loss, trials=20, seed=0, subjects=8, luck=0.005):
    """A study whose trials train nothing: `loss` gives their mean, and each subject has luck."""
    rng = np.random.default_rng(seed)
    people = rng.normal(0.5, 0.1, subjects)
    plans = MUTUAL_SPACE.planned_trials(with_baseline=True)
    found = optuna.create_study(
        sampler=StatelessTPESampler(seed, len(plans) + RANDOM_STARTUP_TRIALS)
    )
    for plan in plans:
        found.enqueue_trial(plan)

    def objective(trial):
        knobs = MUTUAL_SPACE.suggest(trial, dict(enumerate(plans)).get(trial.number, {})).params
        losses = people + loss(knobs) + rng.normal(0, luck, subjects)
        trial.set_user_attr("knobs", knobs)
        trial.set_user_attr("log_losses", losses.tolist())
        return losses.mean()

    found.optimize(objective, trials)
    return found
