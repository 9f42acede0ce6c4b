"""Random outputs of a model, as another project would hand them to the distiller."""

import torch

from stgraph_kd.distill import Output

ITEMS, CHANNELS = 12, 5
EDGE_INDEX = torch.block_diag(*torch.ones(ITEMS, CHANNELS, CHANNELS)).nonzero().T.flip(0)


def random_output(width, classes=3, scores=True):
    parts = [
        torch.randn(ITEMS, classes),
        torch.randn(ITEMS, width),
        torch.randn(ITEMS, CHANNELS, width),
        torch.randn(ITEMS, CHANNELS, CHANNELS) if scores else None,
    ]
    return Output(*(part if part is None else part.requires_grad_() for part in parts))


def as_edge_list(dense):
    scores = None if dense.scores is None else dense.scores.flatten()
    return dense._replace(nodes=dense.nodes.flatten(0, 1), scores=scores)
