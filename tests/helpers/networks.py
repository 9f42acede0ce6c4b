"""Tiny sleep networks in the task that trains them, and single steps of that task."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from stgraph_kd.config import LossSettings, TrainSettings
from stgraph_kd.experiment.jobs import Job
from stgraph_kd.experiment.setup import set_up
from stgraph_kd.experiment.trainers import build_trainer
from stgraph_kd.training.hyperparameters import Hyperparameters


@cache
def experiment_of(cohort, **options):
    settings = TrainSettings(teacher_width=8, student_width=4, sequence=6, threads=1, **options)
    with set_up([cohort], cohort.parent / "unused", settings) as experiment:
        return experiment


def task_of(cohort, variant, method="mutual", **knobs):
    experiment = experiment_of(cohort, **variant)
    loss = LossSettings(method=method, paper=experiment.settings.paper)
    hyperparameters = Hyperparameters.from_settings(loss).replace(knobs)
    train = experiment.data.splits[0].train
    job = Job(name="job", train=train, validation=(), seed=0, hyperparameters=hyperparameters)
    return build_trainer(experiment, job).task


def terms_of(task, *windows):
    (batch,) = task.training.load([windows], np.random.default_rng(0))
    return task.terms(batch, 0.5)


def shortened(night):
    """A night of six epochs, all of which are usable."""
    present = np.ones_like(night.present[:6])
    return replace(night, stages=night.stages[10:16], present=present, kept=slice(10, 16))


def run_network(network, *windows):
    return network(network.builder.batch(windows))


def gradients(network):
    return torch.cat(
        [
            (torch.zeros_like(p) if p.grad is None else p.grad).flatten()
            for p in network.parameters()
        ]
    )
