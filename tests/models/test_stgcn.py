import torch
from torch.func import functional_call
from torch_geometric.data import Batch

from stgraph_kd.distill import Distiller
from stgraph_kd.models import STGCN
from tests.helpers.epochs import NAMES
from tests.helpers.graph_models import accuracy, each_graph_model, fit, sleep_graph

close = torch.testing.assert_close


def test_stgcn_learns_from_sequences_of_any_montage_and_length():
    montages = NAMES, ["O2", "F3"], ["F4", "C3", "O1"]
    graphs = [sleep_graph(10 + number % 7, montages[number % 3]) for number in range(90)]
    model = fit(STGCN(-1, 16, 3), graphs[:72], 15, batch_size=8)
    assert accuracy(model, graphs[72:]) > 0.85
    batch = Batch.from_data_list(graphs[:3])
    alone = torch.cat([model(graph).logits for graph in graphs[:3]])
    close(model(batch).logits, alone, atol=1e-4, rtol=1e-4)
    terms = Distiller()(model(batch), STGCN(3, 4, 3)(batch), batch.y, edge_index=batch.edge_index)
    assert terms["spatial"] > 0


def test_a_causal_stgcn_sees_no_later_epoch_and_no_dead_channel():
    model, graph = STGCN(3, 8, 3, causal=True).eval(), sleep_graph(12)
    graph.present[::6] = False
    expected = model(graph).logits
    graph.x[::6] = torch.nan
    graph.x[6 * 8 :] += 1
    close(model(graph).logits[:8], expected[:8])
    assert not model(graph).logits[8].allclose(expected[8])


@each_graph_model
def test_weights_are_saved_swapped_and_drawn_anew(build, make_graph, tmp_path):
    graph, first, second = make_graph(), build().eval(), build().eval()
    expected = first(graph).logits
    second(graph)
    torch.save(first.state_dict(), tmp_path / "weights.pt")
    weights = torch.load(tmp_path / "weights.pt")
    close(functional_call(second, weights, (graph,)).logits, expected)
    second.load_state_dict(weights, assign=True)
    close(second(graph).logits, expected)
    first.reset_parameters()
    matrices = {name: each for name, each in first.named_parameters() if each.dim() == 2}
    assert not any(each.equal(weights[name]) for name, each in matrices.items())
