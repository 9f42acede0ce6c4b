"""Distillation losses, as pure functions of a teacher's tensor and a student's.

No loss detaches either side. To keep the teacher fixed, detach its tensor or use
`stgraph_kd.distill.Distiller`. All losses work with `torch.jit.script` and `torch.compile`. In
their formulas, the superscripts T and S stand for the teacher and the student.
"""

from stgraph_kd.losses.divergences import DIVERGENCES
from stgraph_kd.losses.features import angle_loss, hint_loss, local_structure_loss, selectivity_loss
from stgraph_kd.losses.logits import decoupled_loss, logit_loss, stage_loss
from stgraph_kd.losses.masking import masked_mean
from stgraph_kd.losses.spatial import spatial_loss
from stgraph_kd.losses.temporal import relative_distances, temporal_loss

__all__ = [
    "DIVERGENCES",
    "angle_loss",
    "decoupled_loss",
    "hint_loss",
    "local_structure_loss",
    "logit_loss",
    "masked_mean",
    "relative_distances",
    "selectivity_loss",
    "spatial_loss",
    "stage_loss",
    "temporal_loss",
]
