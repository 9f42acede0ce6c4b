"""Draw docs/graph.png: a trained SignalGCN on the first held-out trial, with real artefacts."""

import numpy as np
import torch
from common import ROOT
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from motor_imagery_data import DEVELOPMENT, HELD_OUT, SFREQ, fit, spoil, trials
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from stgraph_kd.drawing import ACCENT, FAINT, INK, as_png, panels, styled
from stgraph_kd.drawing.heads import draw_outline, project_to_plane
from stgraph_kd.models import SignalGCN
from stgraph_kd.nn import AdaptiveAdjacency


@styled
def draw(clean: Data, spoilt: Data, is_spoilt: np.ndarray, weights: torch.Tensor) -> Figure:
    figure, (head, traces) = panels(2, (3.6, 2.7), width_ratios=(1, 1.5))
    source, target = spoilt.edge_index
    places = project_to_plane(spoilt.pos.numpy())
    lines = places[spoilt.edge_index.T]
    head.add_collection(LineCollection(lines, linewidths=4 * weights.numpy(), color=INK))
    head.plot(*places[~is_spoilt].T, "o", color="black", markersize=2, label="clean channel")
    head.plot(*places[is_spoilt].T, "o", color=ACCENT, markersize=4, label="real artefact added")
    draw_outline(head)
    head.set(title="Learned edges: whom each channel listens to", aspect="equal")
    head.set_axis_off()
    head.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2)

    rebuilt = scatter(weights[:, None] * spoilt.x[source], target)
    damage = (spoilt.x - clean.x).std(1).numpy()
    candidates = np.flatnonzero(is_spoilt)
    channel = candidates[np.argsort(damage[candidates])[len(candidates) // 2]]
    seconds = np.arange(clean.x.size(1)) / SFREQ
    for signals, colour, label in (
        (spoilt.x, ACCENT, "with the artefact"),
        (clean.x, FAINT, "as recorded"),
        (rebuilt, INK, "rebuilt by the graph"),
    ):
        traces.plot(seconds, signals[channel], color=colour, linewidth=0.7, label=label)
    traces.set(title="The channel with the median artefact", xlabel="seconds", ylabel="µV")
    traces.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=3)
    return figure


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = SignalGCN(2, SFREQ)
    fit(model, trials(DEVELOPMENT))
    first = trials(HELD_OUT[:1])[0]
    (graph,), (where,) = spoil([first], 0)
    with torch.no_grad():
        adjacency = AdaptiveAdjacency.normalize(model(graph).scores, graph.edge_index, len(where))
    (ROOT / "docs/graph.png").write_bytes(as_png(draw(first, graph, where, adjacency)))
