import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

from stgraph_kd.distill import channel_graphs, channel_weights, log_graphs
from tests.helpers.outputs import CHANNELS, EDGE_INDEX, ITEMS, as_edge_list, random_output

close = torch.testing.assert_close


def test_graphs_have_no_self_edges_in_either_form_and_reach_tensorboard(tmp_path):
    dense = random_output(4)
    graphs = channel_graphs(dense)
    close(graphs, dense.scores.masked_fill(torch.eye(5) > 0, -torch.inf).softmax(-1).detach())
    close(channel_graphs(as_edge_list(dense), edge_index=EDGE_INDEX), graphs)
    with SummaryWriter(tmp_path) as writer:
        log_graphs(writer, 3, list("abcde"), edge_index=EDGE_INDEX, student=as_edge_list(dense))
    (image,) = EventAccumulator(str(tmp_path)).Reload().Images("pictures/channel_graphs")
    assert image.step == 3 and image.width > 300


def test_channel_weights_are_multiples_of_an_even_share():
    scores = torch.zeros(ITEMS, CHANNELS, CHANNELS)
    scores[:, :, 0] = -50
    dense = random_output(4)._replace(scores=scores)
    expected = torch.tensor([0, 1.25, 1.25, 1.25, 1.25]).expand(ITEMS, -1)
    close(channel_weights(dense), expected)
    close(channel_weights(as_edge_list(dense), edge_index=EDGE_INDEX), expected)
