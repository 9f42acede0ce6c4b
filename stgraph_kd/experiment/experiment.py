"""All that is settled before training: the options, the data, the networks and the folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch

from stgraph_kd.config import Settings
from stgraph_kd.experiment.data import ExperimentData
from stgraph_kd.experiment.defaults import Defaults
from stgraph_kd.experiment.dry_run import DryRun
from stgraph_kd.experiment.jobs import Job, Role
from stgraph_kd.experiment.networks import NetworkPlan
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
    #: The rows of a comparison that have other networks.
    variants: Mapping[str, Experiment] = field(default_factory=dict)

    def network_plan(self, role: Role) -> NetworkPlan:
        return self.teacher if role == "teacher" else self.student

    def for_job(self, job: Job) -> Experiment:
        """Return the experiment with that job's own networks."""
        own = self.variants.get(job.variant, self)
        width = job.hyperparameters.student_width
        return replace(own, student=own.student.with_spec(width=width)) if width else own

    @property
    def teachers(self) -> int:
        return self.defaults.teachers(self.settings, self.teacher, self.student)

    @property
    def channel_dropout(self) -> float:
        return self.defaults.channel_dropout(self.settings, self.data.nights)
