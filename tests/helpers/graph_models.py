"""`SignalGCN` and `STGCN` with graphs to read, and a training loop in plain torch."""

import pytest
import torch
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

from stgraph_kd.data import NearestChannels, SleepGraph, epochs_to_graphs
from stgraph_kd.models import STGCN, SignalGCN
from tests.helpers.epochs import NAMES, noise


def fit(model, graphs, passes, transform=lambda batch: batch, batch_size=32):
    optimiser = torch.optim.AdamW(model.parameters(), 0.02)
    for _ in range(passes):
        for batch in map(transform, DataLoader(graphs, batch_size, shuffle=True)):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(batch).logits, batch.y).backward()
            optimiser.step()
    return model.eval()


def accuracy(model, graphs):
    batch = Batch.from_data_list(graphs)
    return (model(batch).logits.argmax(1) == batch.y).float().mean()


def trial_graphs():
    return epochs_to_graphs(noise(NAMES), features="signals", neighbours=3)


def sleep_graph(epochs, channels=NAMES):
    """The stage shows at the back of the head, and the front says something else."""
    y = torch.randint(3, (epochs,))
    x = torch.randn(epochs, len(channels), 3)
    for node, name in enumerate(channels):
        x[:, node] += 3 * torch.eye(3)[y if name[0] == "O" else torch.randint(3, (epochs,))]
    return SleepGraph.from_epochs(x, channels, y)


def with_edge_values(graph):
    return graph.update({"edge_attr": torch.rand(graph.num_edges, 2)})


GRAPH_MODELS = {
    "SignalGCN": (lambda: SignalGCN(2, 100), lambda: trial_graphs()[0]),
    "STGCN": (lambda: STGCN(3, 8, 3), lambda: NearestChannels(2)(sleep_graph(9))),
    "causal": (lambda: STGCN(3, 8, 3, causal=True), lambda: sleep_graph(9)),
    "blocks": (
        lambda: STGCN(-1, 8, 3, edge_dim=-1, num_blocks=2),
        lambda: with_edge_values(sleep_graph(9)),
    ),
}


each_graph_model = pytest.mark.parametrize(
    ("build", "make_graph"), GRAPH_MODELS.values(), ids=GRAPH_MODELS
)


def with_fields(graphs, **fields):
    return [graph.clone().update(fields) for graph in graphs]
