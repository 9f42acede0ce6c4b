import numpy as np
import torch

from stgraph_kd import nn
from tests.helpers.graphs import edges_of

close = torch.testing.assert_close


def signal_graphs():
    """Two graphs of five and three channels, as an edge list."""
    x, pos = 20 * torch.randn(8, 60) + 300, torch.randn(8, 3)
    joined = torch.block_diag(torch.ones(5, 5), torch.ones(3, 3)).bool()
    joined[0, 1] = joined[6, 5] = False
    return x, pos, joined, torch.tensor([0] * 5 + [1] * 3)


def test_measured_edges_are_what_numpy_measures():
    x, pos, joined, batch = signal_graphs()
    x[2] *= 10
    source, target = edges_of(joined)
    found = nn.MeasuredEdges()(x, edges_of(joined), pos, batch).numpy()
    r = np.corrcoef(x)
    amplitude = np.log(x.std(1).numpy())
    roughness = np.log(np.square(np.diff(x)).sum(1) / x.var(1).numpy())
    others = (joined & ~torch.eye(8, dtype=torch.bool)).numpy()
    of_node = np.stack([amplitude, roughness, (r * others).sum(1) / others.sum(1)], 1)
    for graph in (slice(0, 5), slice(5, 8)):
        of_node[graph, :2] -= np.median(of_node[graph, :2], 0)
    pair = [r[target, source], (pos[source] - pos[target]).norm(dim=1), source == target]
    expected = np.column_stack([*pair, of_node[source], of_node[target]])
    np.testing.assert_allclose(found, expected, atol=2e-4)
    in_volts = nn.MeasuredEdges()(1e-6 * x, edges_of(joined), pos, batch)
    np.testing.assert_allclose(in_volts, expected, atol=2e-4)


def test_the_signal_layers_agree_in_both_forms_with_a_flat_and_a_masked_channel():
    x, pos, joined, batch = signal_graphs()
    x[1], x[3], mask = 7.3, torch.nan, torch.arange(8) != 3
    edges, adjacency, pooling = (
        nn.MeasuredEdges(),
        nn.AdaptiveAdjacency(0, 9),
        nn.PositionPooling(4),
    )
    edge_index = edges_of(joined)
    weight = adjacency(x, edge_index, mask, edges(x, edge_index, pos, batch, mask))
    listed = pooling(x, batch, pos, edge_index, weight, mask)
    assert listed.isfinite().all()
    for graph, nodes in enumerate((slice(0, 5), slice(5, 8))):
        own = mask[nodes], joined[nodes, nodes]
        adj = adjacency.dense(x[nodes], *own, edges.dense(x[nodes], pos[nodes], *own))
        dense = pooling.dense(x[nodes], pos[nodes], adj, mask[nodes])
        close(listed[graph], dense, atol=2e-3, rtol=1e-3)
