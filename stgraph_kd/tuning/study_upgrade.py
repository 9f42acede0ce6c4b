"""Converting the trials of a study of format 3, so that it can resume.

That format stored linear ranges, and Optuna does not let a range change its scale. So the study is
copied with logarithmic ranges. Each step can be repeated after a kill.
"""

import copy

import optuna
from optuna.storages import BaseStorage
from optuna.trial import FixedTrial, FrozenTrial

from stgraph_kd.distill.suggestion import SWITCH_PREFIX
from stgraph_kd.tuning.space import Space
from stgraph_kd.tuning.trial_records import PARAMS_ATTR

#: The key of a user attribute that studies of format 3 lack.
HAS_LOG_RANGES_ATTR = "has_log_ranges"


def upgrade_study(storage: BaseStorage, name: str, space: Space) -> None:
    """Replace a study of format 3 by a converted copy. Other studies are left as they are."""
    copy_name = f"{name} (upgraded)"

    def delete(study_name: str) -> None:
        if study_name in optuna.get_all_study_names(storage):
            optuna.delete_study(study_name=study_name, storage=storage)

    if name in optuna.get_all_study_names(storage):
        study = optuna.load_study(study_name=name, storage=storage)
        if study.trials and HAS_LOG_RANGES_ATTR not in study.user_attrs:
            delete(copy_name)
            upgraded = optuna.create_study(
                storage=storage, study_name=copy_name, directions=study.directions
            )
            upgraded.set_user_attr(HAS_LOG_RANGES_ATTR, True)
            upgraded.add_trials(_convert_trial(trial, space) for trial in study.trials)
            delete(name)
    if copy_name in optuna.get_all_study_names(storage):
        delete(name)
        optuna.copy_study(
            from_study_name=copy_name, from_storage=storage, to_storage=storage, to_study_name=name
        )
        delete(copy_name)


def _convert_trial(trial: FrozenTrial, space: Space) -> FrozenTrial:
    """Return a copy of a trial whose parameters have the distributions of `space`."""
    converted = copy.copy(trial)
    converted.params, converted.distributions = {}, {}
    stored = trial.user_attrs.get(PARAMS_ATTR)
    if stored:
        params = {name: stored[name] for name in space.ranges}
        replay = FixedTrial(params | {SWITCH_PREFIX + name: False for name in params})
        space.suggest(replay, params)
        converted.params, converted.distributions = replay.params, replay.distributions
    return converted
