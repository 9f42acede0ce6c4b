"""Which teachers and final training pay, by cross-validation among the development subjects.

No held-out subject is read. Each fold trains on all its other subjects, as a refit does, with the
default loss weights. There are two rounds of four folds, and each fold has its own seeds.

python benchmarks/study_design.py excerpts | bands
"""

import sys
from dataclasses import replace
from pathlib import Path

import accuracy
import amplifiers
import numpy as np
from common import WORK

from stgraph_kd.config import TuneSettings
from stgraph_kd.experiment.run_identity import claim_folder
from stgraph_kd.experiment.setup import set_up
from stgraph_kd.experiment.sleep_jobs import student_job, teacher_jobs
from stgraph_kd.experiment.trainers import SleepTrainerFactory
from stgraph_kd.experiment.workers import Worker
from stgraph_kd.metrics import macro_f1
from stgraph_kd.training.prediction import validate
from stgraph_kd.tuning.final_training import full_training_job

DATA = {"excerpts": amplifiers.development, "bands": accuracy.development}
FOLDS = 4
ROUNDS = 2
#: The first design is the one that the others are compared with.
DESIGNS = {
    "one teacher that learns on": {"teachers": 1, "batch_factor": 1},
    "the default": {},
}


def scores_by_fold(data: Path, out: Path, options: dict[str, int]) -> np.ndarray:
    """Return the macro-F1 of each fold's student."""
    settings = TuneSettings(report=False, workers=1, **options)
    scores = []
    with set_up([data], out, settings) as experiment:
        claim_folder(experiment)
        worker = Worker(SleepTrainerFactory(experiment), draws_bars=False)
        subjects = sorted({night.subject for night in experiment.data.nights})
        for fold in range(ROUNDS * FOLDS):
            order = np.random.default_rng(fold // FOLDS).permutation(subjects).tolist()
            tested = order[fold % FOLDS :: FOLDS]
            others = tuple(subject for subject in subjects if subject not in tested)
            split = replace(experiment.data.splits[0], train=others, validation=())
            teachers = teacher_jobs(experiment, f"{fold}-", split, seed=1000 * fold)
            student = student_job(experiment, str(fold), teachers, settings, seed=1000 * fold + 99)
            student = full_training_job(experiment, student)
            worker.ensure_trained(student)
            result = validate(worker.store.network(student), experiment.data.nights_of(tested))
            scores.append(100 * macro_f1(result.confusion))
    return np.array(scores)


def main(name: str) -> None:
    first = None
    for number, (design, options) in enumerate(DESIGNS.items()):
        scores = scores_by_fold(DATA[name], WORK / f"design-{name}-{number}", options)
        first = scores if first is None else first
        gaps = scores - first
        error = gaps.std(ddof=1) / len(gaps) ** 0.5
        print(f"{design}: {scores.mean():.2f}, {gaps.mean():+.2f} (standard error {error:.2f})")


if __name__ == "__main__":
    main(sys.argv[1])
