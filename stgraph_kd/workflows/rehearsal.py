"""A few steps before the real ones: they show what cannot work, and how long the rest will take."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from stgraph_kd.config import Settings, as_options
from stgraph_kd.data.batches import Window
from stgraph_kd.errors import InputError, warn
from stgraph_kd.files import write_file
from stgraph_kd.progress import log
from stgraph_kd.training.methods import METHODS, active_terms, default_knobs
from stgraph_kd.training.terms import NEED_NODES, NEED_THREE_CHANNELS, TITLES
from stgraph_kd.workflows.experiment import Experiment
from stgraph_kd.workflows.jobs import Job, Workshop


def _has_nodes(experiment: Experiment, role: str) -> bool:
    design = getattr(experiment, role)
    if not design.adapter:
        return True
    network = design.build().eval()
    try:
        with torch.no_grad():
            night = experiment.nights[0]
            return (
                network(network.view.gather([Window(night, 0, min(len(night), 3))])).nodes
                is not None
            )
    except Exception as error:
        raise InputError(
            f"The {role} {design.adapter.name} cannot run as its adapter describes it: {error}"
        ) from error


@dataclass
class Rehearsal:
    experiment: Experiment

    def __post_init__(self) -> None:
        #: For each term that cannot be computed, why not.
        self.impossible: dict[str, str] = {}
        self.dropped: dict[str, str] = {}
        if len(self.experiment.student.spec.channels) < 3:
            self.impossible |= dict.fromkeys(
                NEED_THREE_CHANNELS, "the networks share fewer than three channels"
            )
        for role in ("teacher", "student"):
            if not _has_nodes(self.experiment, role):
                self.impossible |= dict.fromkeys(
                    NEED_NODES, f"the {role} has no features for each channel"
                )

    def knobs(self, settings: Settings) -> dict[str, Any]:
        """A method's knobs, without the terms that these networks cannot have."""
        knobs = default_knobs(settings)
        for name in self.impossible.keys() & set(active_terms(knobs)):
            title = TITLES.get(name, name)
            if title not in self.dropped:
                warn(f"The {title} term is dropped, since {self.impossible[name]}.")
            knobs[name], self.dropped[title] = 0.0, self.impossible[name]
        if settings.freeze_teacher and METHODS[settings.method].teacher == "fresh":
            raise InputError(
                f"{settings.method} starts with an untrained teacher, which cannot be frozen."
            )
        return knobs

    def seconds(self, job: Job) -> float:
        """About how long a job takes."""
        workshop = Workshop(self.experiment)
        if workshop.is_done(job):
            return 0.0
        lesson, pace, optimisers = workshop.lesson(job, rehearsal=True)
        for network in lesson.networks:
            network.train()
        times: list[float] = []
        while len(times) < 2 or (len(times) < 6 and sum(times) < 0.5):
            began = time.perf_counter()
            if (
                total := lesson.total(
                    lesson.terms(lesson.draw(pace, np.random.default_rng(0)), 0.5)
                )
            ).requires_grad:
                total.backward()
            optimisers.step(0.0)
            total.item()
            times.append(time.perf_counter() - began)
        return (
            1.2
            * min(times)
            * pace.steps
            * pace.passes
            * (0.4 if workshop.caches_teacher(job) else 1)
        )

    def open_folder(self, seconds: float) -> None:
        """Claim the run folder, and say what is about to happen."""
        import tomli_w

        experiment = self.experiment
        options = {"data": [str(path) for path in experiment.data]} | as_options(
            experiment.settings
        )
        try:
            config = tomli_w.dumps(options)
        except TypeError as error:
            raise InputError(
                f"An adapter's arguments must be plain values that TOML can hold: {error}"
            ) from None
        experiment.run.claim(experiment.work)
        write_file(experiment.run.path / "config.toml", config)
        split = experiment.splits[0]
        epochs = sum(map(len, experiment.nights))
        log.info(
            f"{len(experiment.nights)} nights, {epochs:,} epochs: {len(split.train)} subjects "
            "train, "
            f"{len(split.validation)} validate and {len(split.test)} test"
            + (
                f", in each of {len(experiment.splits)} folds."
                if len(experiment.splits) > 1
                else "."
            )
        )
        if experiment.unlabelled:
            used = len(experiment.unlabelled_beside(split.train))
            log.info(
                f"{used} unlabelled nights are used; {len(experiment.unlabelled) - used} are "
                "copies, or of subjects held out."
            )
        for role in ("teacher", "student"):
            design = getattr(experiment, role)
            log.info(
                f"The {role} has {design.parameters:,} parameters and reads "
                f"{', '.join(design.spec.channels)}."
            )
        duration = (
            f"{seconds / 3600:.1f} hours"
            if seconds > 5400
            else f"{seconds / 60:.0f} minutes"
            if seconds > 90
            else "a minute"
        )
        log.info(
            f"Estimated time: about {duration}. Watch it with: tensorboard --logdir "
            f"{experiment.run.path / 'tensorboard'}"
        )
