import pytest
import torch
from torch_geometric.data import Batch
from torch_geometric.nn import GAT, GCN, GraphSAGE

from stgraph_kd import InputWarning
from stgraph_kd.data import Connectivity, epochs_to_graphs
from stgraph_kd.distill import GraphClassifier, run_model
from tests.helpers.epochs import eyes_closed_or_open
from tests.helpers.graph_models import with_fields


def test_a_graphs_logits_do_not_depend_on_its_batch_mates():
    graphs = epochs_to_graphs(eyes_closed_or_open(), neighbours=3)
    model = GraphClassifier(GraphSAGE(9, 8, 2, norm="graph_norm"), 2).eval()
    together = run_model(model, Batch.from_data_list(graphs[:3])).logits
    torch.testing.assert_close(together[1:2], run_model(model, graphs[1]).logits)


@pytest.mark.parametrize("gnn", [GCN(-1, 8, 2), GAT(-1, 8, 2, edge_dim=1)], ids=repr)
def test_a_stock_model_reads_connectivity_under_its_own_name_for_it(gnn):
    graph = epochs_to_graphs(eyes_closed_or_open(), features="signals")[0]
    graph.x = graph.x / graph.x.std()  # In microvolts, attention would be all or nothing.
    model = GraphClassifier(gnn, 2).eval()
    measured = Connectivity("coh", 100, [(8, 13)])(graph)
    as_weights = with_fields([graph], edge_weight=measured.edge_attr[:, 0])[0]
    torch.testing.assert_close(run_model(model, measured), run_model(model, as_weights))
    assert not run_model(model, measured).nodes.allclose(run_model(model, graph).nodes)
    with pytest.warns(InputWarning, match="GraphSAGE does not read"):
        run_model(GraphClassifier(GraphSAGE(-1, 8, 2), 2).eval(), measured)
