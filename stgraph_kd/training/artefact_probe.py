"""What a network's graph does when one channel of a night goes bad."""

import numpy as np
import torch

from stgraph_kd.data import to_dense
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.data.synthetic_artefacts import with_artefacts
from stgraph_kd.data.windows import Window
from stgraph_kd.distill import channel_graphs
from stgraph_kd.metrics.scores import Array
from stgraph_kd.models import Network

_MOST_EPOCHS = 240
_SIZE_NATS = 3.0


@torch.no_grad()
def corrupted_channel_weight(network: Network, night: PreparedNight) -> Array | None:
    """Add made-up faults to the network's first channel, in the middle third of a stretch.

    Returns:
        [2, epoch]: the weight that the other channels give it, as a multiple of an even share. The
        first row is from the measured edges alone, and the second with the artefact detector.
        None if the network measures no edges, or if each channel has but one to listen to.
    """
    spec = network.spec
    if not (spec.measures_edges and network.detector and len(spec.channels) > 2):
        return None
    window = Window(night, 0, min(len(night), _MOST_EPOCHS))
    batch = to_dense(network.builder.graph(window)).to(network.device)
    spoilt = slice(window.stop // 3, 2 * window.stop // 3)
    kinds = torch.arange(spoilt.start, spoilt.stop)
    usual_level = network.scaler.mean[0].cpu() + _SIZE_NATS
    batch.x[0, spoilt, 0] = with_artefacts(batch.x[0, spoilt, 0], usual_level, kinds)
    montage = batch.montage[0]
    assessment = network.detector(network.detector.describe(batch.x, montage), batch.mask, montage)

    listens = network.channel_graph.edge_mask.numpy() & ~np.eye(len(spec.channels), dtype=bool)
    rows = []
    for mask in (batch.mask, assessment.trust > 0):
        output = network.eval()(batch._replace(mask=mask))
        graphs = channel_graphs(output, edge_index=batch.edge_index, node_mask=mask).cpu().numpy()
        in_even_shares = graphs[:, :, 0] * listens.sum(1)
        rows.append(in_even_shares.sum(1) / max(listens[:, 0].sum(), 1))
    return np.array(rows)
