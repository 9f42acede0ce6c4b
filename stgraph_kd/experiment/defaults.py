"""Every rule for what the user leaves open: teachers, passes, dropout, and our additions.

A run stores its `Defaults`, so that it resumes as it began when a later version has others.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from stgraph_kd.config import Settings, TuneSettings
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.experiment.networks import NetworkPlan
from stgraph_kd.runs import Run
from stgraph_kd.training.hyperparameters import WIDTH_PARAM, Hyperparameters
from stgraph_kd.training.schedule import Schedule

_FEWEST_TRIAL_PASSES = 2


@dataclass(frozen=True, kw_only=True)
class Defaults:
    trials: int = TuneSettings.trials
    #: A trial gets this share of the usual passes, within these numbers of steps.
    trial_share: float = 0.25
    trial_steps: Sequence[int] = (125, 400)
    #: That saves the teacher's backward pass. In the final training the teacher learns on.
    freezes_teacher_in_trials: bool = True
    #: A short trial favours a high learning rate, which says nothing about the whole training.
    searches_rate_in_short_trials: bool = False
    #: These three are for a study whose networks are cheap to train.
    study_teachers: int = 1
    final_passes_factor: int = 1
    most_final_steps: int = 6000

    #: The share of sequences that lose channels where montages differ, or else one channel.
    montage_dropout: float = 0.5
    dead_channel_share: float = 0.25
    #: Otherwise a network has the fixed signal tests of format 3.
    detects_artefacts: bool = True

    # The rest are our additions to the paper.
    augments: bool = True
    weighs_stages: bool = True
    standardizes_graphs: bool = True
    allows_graph_head: bool = True
    #: Whether cached teacher features and mixed precision may be used.
    allows_shortcuts: bool = True
    #: Whether a frozen teacher labels the unlabelled nights from undisturbed input.
    pseudo_labels: bool = True

    @classmethod
    def for_run(cls, run: Run, *, paper: bool) -> Defaults:
        """Return those that the run has stored, or else today's."""
        defaults = cls(**run.stored_defaults)
        return defaults.as_in_paper() if paper else defaults

    def as_in_paper(self) -> Defaults:
        return replace(
            self,
            freezes_teacher_in_trials=False,
            study_teachers=1,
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
        if settings.teachers:
            return settings.teachers
        if needs_learning_teacher(settings) or not _is_cheap_study(settings, teacher, student):
            return 1
        if teacher.is_trained:
            return sum(teacher.weights_of(k) is not None for k in range(self.study_teachers))
        return self.study_teachers

    def channel_dropout(self, settings: Settings, nights: Sequence[PreparedNight]) -> float:
        if settings.channel_dropout is not None:
            return settings.channel_dropout
        montages = {frozenset(night.channels) for night in nights}
        return self.montage_dropout if len(montages) > 1 else 0.0

    def dead_channels(self, settings: Settings, student: NetworkPlan) -> float:
        is_open = settings.channel_dropout is None and not student.network_class.FIXED_MONTAGE
        return self.dead_channel_share if is_open else 0.0

    def trial_passes(self, settings: TuneSettings, usual: Schedule) -> int:
        if settings.trial_passes:
            return settings.trial_passes
        # The students on a Pareto front of widths are the trials themselves.
        if settings.passes or WIDTH_PARAM in settings.space:
            return usual.passes
        fewest, most = (steps // usual.steps for steps in self.trial_steps)
        share = min(int(self.trial_share * usual.passes), most)
        return min(usual.passes, max(share, fewest, _FEWEST_TRIAL_PASSES))

    def final_passes(
        self, settings: Settings, usual: Schedule, teacher: NetworkPlan, student: NetworkPlan
    ) -> int:
        if settings.student_passes or not _is_cheap_study(settings, teacher, student):
            return settings.student_passes or usual.passes
        longer = self.final_passes_factor * usual.passes
        return max(usual.passes, min(longer, self.most_final_steps // usual.steps))

    def trials_freeze_teacher(self, settings: TuneSettings) -> bool:
        learns_on = Hyperparameters.from_settings(settings).method.teacher == "learning"
        is_short = WIDTH_PARAM not in settings.space and not needs_learning_teacher(settings)
        return self.freezes_teacher_in_trials and learns_on and is_short


def needs_learning_teacher(settings: Settings) -> bool:
    """Whether the user gives or searches a weight that acts on the teacher alone."""
    is_searched = isinstance(settings, TuneSettings) and "feedback" in settings.space
    return is_searched or bool(Hyperparameters.from_settings(settings).params.get("feedback"))


def _is_cheap_study(settings: Settings, *plans: NetworkPlan) -> bool:
    is_cheap = not any(plan.has_large_steps or plan.adapter for plan in plans)
    return is_cheap and isinstance(settings, TuneSettings)
