"""`cnn-rnn` on six simulated channels against the plain pair: one pass, and a whole study.

python benchmarks/cnn_rnn.py one-pass | study
"""

import copy
import shutil
import warnings
from dataclasses import replace

import numpy as np
import torch
from common import COMMAND, WORK, process, seconds_of, simulated
from cyclopts import App
from plain_cnn_rnn import Plain, one_pass

from stgraph_kd.config import TrainSettings
from stgraph_kd.training.methods import default_knobs
from stgraph_kd.workflows.experiment import Experiment, set_up
from stgraph_kd.workflows.jobs import Job, Workshop
from stgraph_kd.workflows.workers import computing

app = App()
warnings.filterwarnings("ignore", "Using padding='same'")
data = simulated("six-channels", subjects=7, hours=4, channels="6eeg")


def experiment_with(**options: object) -> Experiment:
    shutil.rmtree(WORK / "cnn-rnn", ignore_errors=True)
    return set_up(
        "train", [data], WORK / "cnn-rnn", TrainSettings(model="cnn-rnn", passes=1, **options)
    )


def as_sequences(
    experiment: Experiment, subjects: tuple[str, ...]
) -> tuple[torch.Tensor, torch.Tensor]:
    nights = experiment.of(subjects)
    x = np.concatenate([n.values("signals") for n in nights])
    y = np.concatenate([n.stages for n in nights])
    return torch.tensor(x / x.std()).unflatten(0, (-1, 20)), torch.tensor(y).unflatten(0, (-1, 20))


def our_pass(**options: object) -> float:
    experiment = experiment_with(**options)
    teacher = Job("teacher", experiment.splits[0].train, (), 0, role="teacher")
    knobs = default_knobs(replace(experiment.settings, beta=5, gamma=1))
    with computing(experiment):
        lesson, pace, optimisers = Workshop(experiment).lesson(
            replace(teacher, role="student", method="mutual", knobs=knobs, teacher=teacher)
        )
        for network in lesson.networks:
            network.train()

        def run() -> None:
            for _ in range(pace.steps):
                lesson.total(
                    lesson.terms(lesson.draw(pace, np.random.default_rng()), 0.5)
                ).backward()
                optimisers.step(0.5)

        return seconds_of(run, 3)


@app.command(name="one-pass")
def compare_passes() -> None:
    experiment = experiment_with()
    x, y = as_sequences(experiment, experiment.splits[0].train)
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
        for part in (experiment.splits[0].train, experiment.splits[0].validation)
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
    ).seconds
    print(
        f"plain: {plain:.0f} s, from {plain_trials} of 20 trials; ours: {ours:.0f} s; "
        f"{plain / ours:.1f} times as fast"
    )


if __name__ == "__main__":
    app()
