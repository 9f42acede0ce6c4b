import copy

import pytest
import torch
from torch_geometric.data import Batch

from stgraph_kd.data import NearestChannels, SleepGraph
from stgraph_kd.data.builder import GraphBuilder
from stgraph_kd.data.graph import ChannelGraph
from stgraph_kd.data.windows import Window
from stgraph_kd.losses import spatial_loss
from tests.helpers.networks import gradients, run_network, shortened, task_of, terms_of
from tests.helpers.nights import CHANNELS

close = torch.testing.assert_close


def test_stgcn_ignores_channel_order_and_heeds_its_edges(cohort):
    task = task_of(cohort, {})
    network, x = task.student, torch.tensor(task.training.labelled[0].values("spectrogram")[:9])
    graph, order = SleepGraph.from_epochs(x, CHANNELS), [2, 0, 3, 1]
    shuffled = SleepGraph.from_epochs(x[:, order], [CHANNELS[i] for i in order])
    smaller = SleepGraph.from_epochs(x[:4, :2], ["Cz-M1", "E2-M1"])
    logits = network(Batch.from_data_list([graph, shuffled, smaller])).logits
    close(logits[0], logits[1], atol=1e-5, rtol=1e-4)
    close(logits[2, :4], network(smaller).logits[0], atol=1e-5, rtol=1e-4)
    assert (network(NearestChannels(1)(graph)).logits[0] - logits[0]).abs().max() > 1e-4


def test_a_thinned_stgcn_gives_one_result_on_edge_lists_and_on_dense_products(cohort):
    task = task_of(cohort, {"neighbours": 2})
    network = copy.deepcopy(task.student)
    x = torch.tensor(task.training.labelled[0].values("spectrogram")[:9])
    complete = SleepGraph.from_epochs(x, CHANNELS, present=torch.rand(9, 4) > 0.2)
    found = []
    for graph in (complete, NearestChannels(2)(complete)):
        network.zero_grad()
        output = network(graph)
        output.logits.square().sum().backward()
        found.append((output, gradients(network)))
    (dense, dense_gradients), (listed, listed_gradients) = found
    assert dense.scores.shape == (1, 9, 4, 4) and listed.scores.shape == (9 * 4 * 3,)
    close(listed.logits, dense.logits, atol=1e-5, rtol=1e-4)
    close(listed_gradients, dense_gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("model", ["stgcn", "graphsleepnet", "bstt"])
def test_a_thinned_teacher_scores_the_edges_of_a_student_with_fewer_channels(cohort, model):
    variant = {"model": model, "neighbours": 2, "student_channels": ("O1-M2", "F3-M2", "E1-M2")}
    task = task_of(cohort, variant | {"paper": True})
    window = Window.whole(shortened(task.training.labelled[0]))
    complete = GraphBuilder(task.teacher.spec.front, ChannelGraph(CHANNELS)).graph(window)
    own = [2, 0, 3]
    if model == "stgcn":  # It measures its edges among the student's channels alone.
        complete.present = complete.channel != 1
    theirs = task.teacher(complete).scores[..., own, :][..., own]
    expected = spatial_loss(theirs, run_network(task.student, window).scores, standardize=False)
    close(terms_of(task, window)["spatial"], 5 * expected)


def test_a_thinned_stgcn_uses_the_weights_that_it_is_given(cohort):
    task = task_of(cohort, {"neighbours": 2})
    x = torch.tensor(task.training.labelled[0].values("spectrogram")[:9])
    graph = NearestChannels(2)(SleepGraph.from_epochs(x, CHANNELS))
    first, second = (copy.deepcopy(task.student).eval() for _ in range(2))
    second.body.reset_parameters()
    expected = second(graph).logits
    close(torch.func.functional_call(first, second.state_dict(), (graph,)).logits, expected)
    first.load_state_dict(second.state_dict(), assign=True)
    close(first(graph).logits, expected)
