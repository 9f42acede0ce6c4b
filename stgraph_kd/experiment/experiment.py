"""All that is settled before training: the options, the data, the networks and the folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch

from stgraph_kd.config import Settings
from stgraph_kd.experiment.data import ExperimentData
from stgraph_kd.experiment.defaults import Defaults
from stgraph_kd.experiment.dry_run import DryRun
from stgraph_kd.experiment.jobs import Job, Role
from stgraph_kd.experiment.network_plans import NetworkPlan
from stgraph_kd.runs import Run


@dataclass(frozen=True, kw_only=True)
class Experiment:
    settings: Settings
    defaults: Defaults
    data: ExperimentData
    teacher: NetworkPlan
    student: NetworkPlan
    dry_run: DryRun
    run: Run
    device: torch.device
    #: By name, the experiment of each row of a comparison that has its own networks.
    variants: Mapping[str, Experiment] = field(default_factory=dict)

    def network_plan(self, role: Role) -> NetworkPlan:
        return self.teacher if role == "teacher" else self.student

    def for_job(self, job: Job) -> Experiment:
        """Return the experiment with the networks of this job's variant and student width."""
        experiment = self.variants.get(job.variant, self)
        width = job.hyperparameters.student_width
        if width:
            return replace(experiment, student=experiment.student.with_spec(width=width))
        return experiment

    @property
    def teachers(self) -> int:
        return self.defaults.teachers(self.settings, self.teacher, self.student)

    @property
    def batch_factor(self) -> int:
        return self.defaults.batch_factor(self.settings, self.teacher, self.student)

    @property
    def channel_dropout(self) -> float:
        return self.defaults.channel_dropout(self.settings, self.data.nights)
