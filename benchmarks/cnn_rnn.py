"""`cnn-rnn` on six simulated channels against the plain pair: one pass, and a whole study.

python benchmarks/cnn_rnn.py one-pass | study
"""

import copy
import shutil
import warnings
from contextlib import AbstractContextManager

import numpy as np
import torch
from common import COMMAND, WORK, process, seconds_of, simulated
from cyclopts import App
from plain_cnn_rnn import Plain, one_pass

from stgraph_kd.config import TrainSettings
from stgraph_kd.experiment.experiment import Experiment
from stgraph_kd.experiment.setup import set_up
from stgraph_kd.experiment.sleep_jobs import single_student_job
from stgraph_kd.experiment.trainers import SleepTrainerFactory, build_trainer
from stgraph_kd.experiment.workers import Worker

app = App()
warnings.filterwarnings("ignore", "Using padding='same'")
data = simulated("six-channels", subjects=7, hours=4, channels="6eeg")


def opened(**options: object) -> AbstractContextManager[Experiment]:
    shutil.rmtree(WORK / "cnn-rnn", ignore_errors=True)
    settings = TrainSettings(model="cnn-rnn", passes=1, beta=5, gamma=1, **options)
    return set_up([data], WORK / "cnn-rnn", settings)


def experiment_with() -> Experiment:
    with opened() as experiment:
        return experiment


def as_sequences(
    experiment: Experiment, subjects: tuple[str, ...]
) -> tuple[torch.Tensor, torch.Tensor]:
    nights = experiment.data.nights_of(subjects)
    x = np.concatenate([n.values("signals") for n in nights])
    y = np.concatenate([n.stages for n in nights])
    return torch.tensor(x / x.std()).unflatten(0, (-1, 20)), torch.tensor(y).unflatten(0, (-1, 20))


def our_pass(**options: object) -> float:
    with opened(**options) as experiment:
        job = single_student_job(experiment, "student")
        worker = Worker(SleepTrainerFactory(experiment))
        worker.ensure_trained(*job.teachers)
        trainer = build_trainer(experiment, job, list(map(worker.store.network, job.teachers)))
        trainer.set_training_mode()

        def run() -> None:
            for batch in trainer.task.batches(np.random.default_rng()):
                trainer.step(batch, 0.5)

        return seconds_of(run, 3)


@app.command(name="one-pass")
def compare_passes() -> None:
    experiment = experiment_with()
    x, y = as_sequences(experiment, experiment.data.splits[0].train)
    pair = [Plain(6, 128), Plain(6, 32)]
    optimiser = torch.optim.Adam([p for network in pair for p in network.parameters()])
    plain = seconds_of(lambda: one_pass(pair, optimiser, x, y), 3)
    print(f"plain, {y.numel()} epochs: {plain:.2f} s")
    steps = {
        "the same arithmetic (--paper)": {"paper": True},
        "+ dropout after pooling": {"cache_teacher_encoder": False, "mixed_precision": False},
        "+ bfloat16 in the CNN": {"cache_teacher_encoder": False},
        "+ the teacher's trunk cached (the default)": {},
    }
    for title, options in steps.items():
        seconds = our_pass(**options)
        print(f"{title}: {seconds:.2f} s, {plain / seconds:.2f} times as fast", flush=True)


@app.command
def study(*, plain_trials: int = 20) -> None:
    """20 trials of 10 passes. Plain trials all cost the same, so fewer may be run and scaled."""
    experiment = experiment_with()
    (x, y), (check, _) = (
        as_sequences(experiment, part)
        for part in (experiment.data.splits[0].train, experiment.data.splits[0].validation)
    )
    teacher = Plain(6, 128)

    def train(networks: list[Plain]) -> None:
        optimiser = torch.optim.Adam([p for network in networks for p in network.parameters()])
        for _ in range(10):
            one_pass(networks, optimiser, x, y)
            with torch.no_grad():
                networks[-1].eval()(check)

    alone = seconds_of(lambda: train([teacher]))
    trials = [
        seconds_of(lambda: train([copy.deepcopy(teacher), Plain(6, 32)]))
        for _ in range(plain_trials)
    ]
    plain = alone + 20 * np.mean(trials)
    ours = process(
        *COMMAND,
        "tune",
        data,
        "--out",
        WORK / "cnn-rnn",
        "--model",
        "cnn-rnn",
        "--trials",
        20,
        "--passes",
        10,
        "--no-refit",
    ).seconds
    print(
        f"plain: {plain:.0f} s, from {plain_trials} of 20 trials; ours: {ours:.0f} s; "
        f"{plain / ours:.1f} times as fast"
    )


if __name__ == "__main__":
    app()
