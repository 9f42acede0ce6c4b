"""Distillation for any teacher and student, with any number of classes.

Each network returns an `Output`, and a `Distiller` turns the two into named loss terms. Graphs may
be dense tensors or edge lists. To add a distillation method, subclass `Method`.

>>> import torch
>>> teacher = Output(torch.randn(16, 2), torch.randn(16, 32), scores=torch.randn(16, 8, 8))
>>> student = Output(torch.randn(16, 2), torch.randn(16, 4), scores=torch.randn(16, 8, 8))
>>> terms = Distiller("mutual", beta=1.0)(teacher, student, y=torch.randint(2, (16,)))
>>> list(terms)
['stage', 'teacher_stage', 'spatial', 'temporal', 'logit']
"""

from stgraph_kd.distill.distiller import Distiller
from stgraph_kd.distill.graph_head import GraphHead
from stgraph_kd.distill.graphs import channel_graphs, channel_weights
from stgraph_kd.distill.method import Method, setting, weight
from stgraph_kd.distill.methods import METHODS, make_method
from stgraph_kd.distill.output import Output
from stgraph_kd.distill.pair import Pair
from stgraph_kd.distill.pictures import draw_graphs, log_graphs
from stgraph_kd.distill.pyg_models import GraphClassifier, run_model
from stgraph_kd.distill.suggestion import suggest

__all__ = [
    "METHODS",
    "Distiller",
    "GraphClassifier",
    "GraphHead",
    "Method",
    "Output",
    "Pair",
    "channel_graphs",
    "channel_weights",
    "draw_graphs",
    "log_graphs",
    "make_method",
    "run_model",
    "setting",
    "suggest",
    "weight",
]
