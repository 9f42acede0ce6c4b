"""The rules for all that the user leaves open: teachers, passes, dropout, and our additions.

A run stores its `Defaults`, so that it resumes as it began even if a later version changes them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from stgraph_kd.config import Settings, TuneSettings
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.experiment.network_plans import NetworkPlan
from stgraph_kd.runs import Run
from stgraph_kd.training.hyperparameters import WIDTH_PARAM, Hyperparameters
from stgraph_kd.training.schedule import Schedule

_FEWEST_TRIAL_PASSES = 2
_FEWEST_TEACHER_STEPS = 360


@dataclass(frozen=True, kw_only=True)
class Defaults:
    trials: int = TuneSettings.trials
    #: A trial gets this share of the default passes, clipped to this range of optimiser steps.
    trial_share: float = 0.25
    trial_steps: Sequence[int] = (125, 400)
    #: Freezing saves the teacher's backward pass. In the final training the teacher still learns.
    freezes_teacher_in_trials: bool = True
    #: A short trial favours a high learning rate, which says nothing about the whole training.
    searches_rate_in_short_trials: bool = False
    #: The next five apply only to a study whose networks are cheap to train. Two teachers of half
    #: the passes take the time of one, and on recordings they teach a better student.
    study_teachers: int = 2
    teacher_share: float = 0.5
    #: A student's step of twice the epochs takes far less than twice the time. The final training
    #: keeps its number of steps, and so sees twice as much.
    study_batch_factor: int = 2
    final_passes_factor: int = 1
    most_final_steps: int = 6000

    #: The shares of sequences that lose channels if montages differ, and one channel in any case.
    montage_dropout: float = 0.5
    dead_channel_share: float = 0.25
    #: If False, a network rejects artefacts by the fixed signal tests of format 3.
    detects_artefacts: bool = True

    # The rest are our additions to the paper.
    augments: bool = True
    weighs_stages: bool = True
    standardizes_graphs: bool = True
    allows_graph_head: bool = True
    #: Whether cached teacher features and mixed precision may be used.
    allows_shortcuts: bool = True
    #: Whether a frozen teacher gives pseudo-labels to the unlabelled nights, without augmentation.
    pseudo_labels: bool = True

    @classmethod
    def for_run(cls, run: Run, *, paper: bool) -> Defaults:
        """Return the defaults that the run has stored, or the current ones for a new run."""
        defaults = cls(**run.stored_defaults)
        return defaults.as_in_paper() if paper else defaults

    def as_in_paper(self) -> Defaults:
        """Return these defaults with our additions to the paper switched off."""
        return replace(
            self,
            freezes_teacher_in_trials=False,
            study_teachers=1,
            study_batch_factor=1,
            final_passes_factor=1,
            dead_channel_share=0.0,
            augments=False,
            weighs_stages=False,
            standardizes_graphs=False,
            allows_graph_head=False,
            allows_shortcuts=False,
            pseudo_labels=False,
        )

    def teachers(self, settings: Settings, teacher: NetworkPlan, student: NetworkPlan) -> int:
        """Return the number of teachers."""
        if settings.teachers:
            return settings.teachers
        if needs_learning_teacher(settings) or not _is_cheap_study(settings, teacher, student):
            return 1
        if teacher.is_trained:
            return sum(teacher.weights_of(k) is not None for k in range(self.study_teachers))
        return self.study_teachers

    def teacher_passes(self, settings: Settings, usual: Schedule, teachers: int) -> int | None:
        """Return the passes of each of the `teachers`, or None for those of the `usual` schedule.

        With None, a refit plans its own passes for its larger training set.
        """
        if settings.teacher_passes or settings.passes or settings.teachers or teachers == 1:
            return settings.teacher_passes
        share = int(self.teacher_share * usual.passes)
        passes = max(share, _FEWEST_TEACHER_STEPS // usual.steps, 1)
        return passes if passes < usual.passes else None

    def batch_factor(self, settings: Settings, teacher: NetworkPlan, student: NetworkPlan) -> int:
        """Return the factor on the number of epochs in a step of every student of a run."""
        if settings.batch_factor:
            return settings.batch_factor
        applies = _is_cheap_study(settings, teacher, student) and not settings.passes
        return self.study_batch_factor if applies else 1

    def channel_dropout(self, settings: Settings, nights: Sequence[PreparedNight]) -> float:
        """Return the share of training sequences in which the student loses channels."""
        if settings.channel_dropout is not None:
            return settings.channel_dropout
        montages = {frozenset(night.channels) for night in nights}
        return self.montage_dropout if len(montages) > 1 else 0.0

    def dead_channels(self, settings: Settings, student: NetworkPlan) -> float:
        """Return the share of training sequences in which the student loses a single channel."""
        applies = settings.channel_dropout is None and not student.network_class.FIXED_MONTAGE
        return self.dead_channel_share if applies else 0.0

    def trial_passes(self, settings: TuneSettings, usual: Schedule) -> int:
        """Return the number of passes in a trial. `usual` is the schedule of a full training."""
        if settings.trial_passes:
            return settings.trial_passes
        # The students on a Pareto front of widths are the trials themselves.
        if settings.passes or WIDTH_PARAM in settings.space:
            return _passes_of_usual_steps(settings, usual)
        fewest, most = (steps // usual.steps for steps in self.trial_steps)
        share = min(int(self.trial_share * usual.passes), most)
        return min(usual.passes, max(share, fewest, _FEWEST_TRIAL_PASSES))

    def final_passes(
        self, settings: Settings, usual: Schedule, teacher: NetworkPlan, student: NetworkPlan
    ) -> int:
        """Return the number of passes in the training that follows a study's trials."""
        if settings.student_passes or not _is_cheap_study(settings, teacher, student):
            return settings.student_passes or usual.passes
        longer = self.final_passes_factor * _passes_of_usual_steps(settings, usual)
        return max(usual.passes, min(longer, self.most_final_steps // usual.steps))

    def trials_freeze_teacher(self, settings: TuneSettings) -> bool:
        teacher_learns = Hyperparameters.from_settings(settings).method.teacher == "learning"
        can_freeze = WIDTH_PARAM not in settings.space and not needs_learning_teacher(settings)
        return self.freezes_teacher_in_trials and teacher_learns and can_freeze


def needs_learning_teacher(settings: Settings) -> bool:
    """Return whether the user gives or searches `feedback`, which acts only on the teacher."""
    is_searched = isinstance(settings, TuneSettings) and "feedback" in settings.space
    return is_searched or bool(Hyperparameters.from_settings(settings).params.get("feedback"))


def _passes_of_usual_steps(settings: Settings, usual: Schedule) -> int:
    """Return the user's passes, or else those with as many steps as without `batch_factor`."""
    return settings.passes or round(usual.enlargement * usual.passes)


def _is_cheap_study(settings: Settings, *plans: NetworkPlan) -> bool:
    """Return whether the command is `tune` and all these networks are small and built in."""
    is_cheap = not any(plan.has_large_steps or plan.adapter for plan in plans)
    return is_cheap and isinstance(settings, TuneSettings)
