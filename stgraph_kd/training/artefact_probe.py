"""Measure how much weight a network's graph gives to a channel that has artefacts."""

import numpy as np
import torch

from stgraph_kd.data import to_dense
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.data.synthetic_artefacts import with_artefacts
from stgraph_kd.data.windows import Window
from stgraph_kd.distill import channel_graphs
from stgraph_kd.metrics.scores import Array
from stgraph_kd.models import Network

_MAX_EPOCHS = 240
_SIZE_NATS = 3.0


@torch.no_grad()
def corrupted_channel_weight(network: Network, night: PreparedNight) -> Array | None:
    """Add artefacts to the network's first channel, in the middle third of the first two hours.

    Returns:
        The weight [2, epoch] that the other channels give it, as a multiple of an even share. The
        first row is from the measured edges alone, and the second is with the artefact detector.
        The result is None if the network has no measured edges, no detector, or fewer than three
        channels.
    """
    spec = network.spec
    if not (spec.measures_edges and network.detector and len(spec.channels) > 2):
        return None
    window = Window(night, 0, min(len(night), _MAX_EPOCHS))
    batch = to_dense(network.builder.graph(window)).to(network.device)
    corrupted = slice(window.stop // 3, 2 * window.stop // 3)
    artefact_ids = torch.arange(corrupted.start, corrupted.stop)
    level = network.scaler.mean[0].cpu() + _SIZE_NATS
    batch.x[0, corrupted, 0] = with_artefacts(batch.x[0, corrupted, 0], level, artefact_ids)
    montage = batch.montage[0]
    assessment = network.detector(network.detector.describe(batch.x, montage), batch.mask, montage)

    has_edge = network.channel_graph.edge_mask.numpy() & ~np.eye(len(spec.channels), dtype=bool)
    rows = []
    for mask in (batch.mask, assessment.trust > 0):
        output = network.eval()(batch._replace(mask=mask))
        graphs = channel_graphs(output, edge_index=batch.edge_index, node_mask=mask).cpu().numpy()
        in_even_shares = graphs[:, :, 0] * has_edge.sum(1)
        rows.append(in_even_shares.sum(1) / max(has_edge[:, 0].sum(), 1))
    return np.array(rows)
