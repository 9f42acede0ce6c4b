"""Single trainings, each done once however many workers ask for it and however often they die.

A job's result is one file, written whole. Whoever holds its lock is training it, and the system
frees the lock of a process that is killed.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from safetensors.torch import load_file

from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.models import Network
from stgraph_kd.models.cnn import use_mixed_precision
from stgraph_kd.models.cnn_rnn import CnnRnn
from stgraph_kd.progress import bar, log
from stgraph_kd.training.lesson import Lesson, Pace
from stgraph_kd.training.loop import fit
from stgraph_kd.training.methods import METHODS
from stgraph_kd.training.optimisers import Optimisers
from stgraph_kd.training.snapshot import Snapshot
from stgraph_kd.training.teacher_cache import with_trunk
from stgraph_kd.workflows.board import Board
from stgraph_kd.workflows.design import Design
from stgraph_kd.workflows.experiment import Experiment, choose_device

# Weights that are trained already move more gently.
_GENTLE_RATE = 0.3


def derive_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


@dataclass(frozen=True)
class Job:
    name: str
    train: tuple[str, ...]
    validation: tuple[str, ...]
    seed: int
    #: Which network learns from the labels: a teacher's own training has no other.
    role: str = "student"
    method: str = "scratch"
    knobs: Mapping[str, Any] = field(default_factory=dict)
    freeze_teacher: bool = False
    #: The job that trains its teacher.
    teacher: "Job | None" = None

    @property
    def needs(self) -> "Job | None":
        return self.teacher if METHODS[self.method].teacher in ("fixed", "learning") else None


@dataclass
class Workshop:
    """One worker's access to an experiment's jobs."""

    experiment: Experiment
    #: Only the first worker draws progress bars.
    first: bool = True

    def _path(self, name: str, suffix: str) -> Path:
        return self.experiment.run.path / "work" / f"{name}{suffix}"

    def lock(self, name: str) -> FileLock:
        return FileLock(self._path(name, ".lock"))

    def is_done(self, job: Job) -> bool:
        return self._is_given(job) or self._path(job.name, ".safetensors").exists()

    def is_taken(self, name: str) -> bool:
        try:
            with self.lock(name).acquire(blocking=False):
                return False
        except Timeout:
            return True

    def _is_given(self, job: Job) -> bool:
        return job.role == "teacher" and bool(getattr(self.experiment.settings, "teacher", None))

    def share(self, jobs: Iterable[Job]) -> None:
        """Do those jobs that nobody else is doing, and that need not wait for a teacher."""
        for job in jobs:
            if self.is_done(job) or (job.needs and not self.is_done(job.needs)):
                continue
            try:
                with self.lock(job.name).acquire(blocking=False):
                    self.perform(job)
            except Timeout:
                continue

    def obtain(self, job: Job) -> Snapshot:
        """A job's result. It is trained now, or waited for, if need be."""
        if self._is_given(job):
            assert self.experiment.teacher.weights
            return Snapshot({"student": load_file(self.experiment.teacher.weights)})
        if not self.is_done(job):
            with self.lock(job.name):
                self.perform(job)
        return Snapshot.load(self._path(job.name, ".safetensors"))

    def networks(self, job: Job) -> dict[str, Network]:
        """A job's trained networks by their roles, the teacher as the job left it."""
        states = self.obtain(job).states
        states = {job.role: states["student"]} | {r: s for r, s in states.items() if r == "teacher"}
        if job.needs and "teacher" not in states:
            states["teacher"] = self.obtain(job.needs).states["student"]
        networks = {role: getattr(self.experiment, role).build() for role in states}
        for role, network in networks.items():
            network.load_state_dict(states[role])
            network.to(choose_device(self.experiment.settings.device)).eval()
        return networks

    def _new(self, design: Design, nights: list[PreparedNight]) -> Network:
        network = design.build()
        if design.weights:
            weights = load_file(design.weights)
            network.load_state_dict(
                {k: v for k, v in weights.items() if not k.startswith("scaler.")}, strict=False
            )
        network.scaler.fit(
            network.view.montage[0], *network.view.moments(nights, network.front.has_features)
        )
        return network

    def caches_teacher(self, job: Job) -> bool:
        experiment = self.experiment
        settings = self.experiment.settings
        return bool(
            job.needs
            and settings.cache_teacher_encoder
            and not settings.paper
            and experiment.teacher.kind is CnnRnn
        )

    def lesson(self, job: Job, *, rehearsal: bool = False) -> tuple[Lesson, Pace, Optimisers]:
        """Set a job up. A rehearsal makes do with an untrained teacher and one night's scale."""
        experiment = self.experiment
        settings = self.experiment.settings
        role = METHODS[job.method].teacher
        device = choose_device(settings.device)
        teacher = self.networks(job.needs)["teacher"] if job.needs and not rehearsal else None
        torch.manual_seed(job.seed)
        labelled = experiment.of(job.train)
        # Without a teacher they have no target, but they still show a teacher how nights differ.
        beside = (
            experiment.unlabelled_beside(job.train)
            if role != "none" or job.role == "teacher"
            else []
        )
        unlabelled = beside if role != "none" else []
        sample = labelled[:1] if rehearsal else labelled + beside
        design = getattr(experiment, job.role)
        student = self._new(design, sample)
        if role != "none" and teacher is None:
            teacher = self._new(experiment.teacher, sample)
        view = None
        if isinstance(teacher, CnnRnn) and self.caches_teacher(job) and not rehearsal:
            (view, labelled), (_, unlabelled) = (
                with_trunk(teacher, n) for n in (labelled, unlabelled)
            )
        # With unlabelled nights to score, a trained teacher that learns on only gets worse.
        rests = job.freeze_teacher or bool(unlabelled and not settings.paper)
        lesson = Lesson(
            student,
            teacher,
            job.knobs,
            labelled,
            unlabelled,
            variety=sample,
            teacher_learns=role == "fresh" or (role == "learning" and not rests),
            paper=settings.paper,
            channel_dropout=experiment.channel_dropout if job.role == "student" else 0.0,
            teacher_view=view,
            device=device,
        )

        for network in lesson.networks if settings.mixed_precision and not settings.paper else ():
            use_mixed_precision(network)

        def learner(network: Network, factor: float) -> tuple[Network, float, list[Any]]:
            return (
                network,
                factor * (settings.learning_rate or network.learning_rate),
                network.hidden_matrices(),
            )

        learners: list[Any] = [
            learner(student, job.knobs.get("rate", 1.0) * (_GENTLE_RATE if design.weights else 1))
        ]
        learners.append((lesson.regressor, learners[0][1], []))
        if teacher and lesson.teacher_learns:
            learners.append(learner(teacher, _GENTLE_RATE if role == "learning" else 1))
        return (
            lesson,
            Pace.of(lesson.networks, lesson.epochs, settings.passes),
            Optimisers(learners),
        )

    def perform(self, job: Job, judge: Callable[[list[float]], None] | None = None) -> None:
        """Train a job whose lock is held. `judge` sees the scores so far, and may raise to stop."""
        if self.is_done(job):
            return
        lesson, pace, optimisers = self.lesson(job)
        validation = self.experiment.of(job.validation)
        checkpoint = self._path(job.name, ".checkpoint")
        folder = self.experiment.run.path / "tensorboard" / job.name
        with (
            closing(
                Board(
                    folder,
                    job.role,
                    lesson,
                    validation,
                    pictures=self.experiment.command != "compare",
                )
            ) as board,
            bar(pace.passes * pace.steps, job.name, "step", shown=self.first) as progress,
        ):

            def on_pass(done: Snapshot) -> None:
                board.log_pass(done)
                progress.n = len(done.history) * pace.steps
                if "student" in done.history[-1]:
                    progress.set_postfix_str(f"validation macro-F1 {100 * done.scores[-1]:.1f}")
                    if judge and len(done.history) < pace.passes:
                        judge(done.scores)

            done = fit(
                lesson,
                pace,
                optimisers,
                validation,
                seed=job.seed,
                checkpoint=checkpoint,
                on_step=progress.update,
                on_pass=on_pass,
            )
            board.log_pictures(len(done.history))
        done.save(self._path(job.name, ".safetensors"))
        if not judge:  # A study reports its own trials.
            log.info(
                f"{job.name}: "
                + (f"validation macro-F1 {100 * done.best:.1f}" if validation else "trained")
            )
        self.discard(job)

    def forget(self, job: Job) -> None:
        self._path(job.name, ".safetensors").unlink(missing_ok=True)
        self.discard(job)

    def discard(self, job: Job) -> None:
        self._path(job.name, ".checkpoint").unlink(missing_ok=True)
