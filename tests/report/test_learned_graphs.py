import numpy as np

from stgraph_kd.drawing.matrices import relative_to_uniform
from stgraph_kd.metrics.graphs import by_pair
from stgraph_kd.report.learned_graphs import stage_changes
from stgraph_kd.runs import open_run


def test_the_measured_row_shows_the_coupling_that_the_simulator_plants(run):
    arrays = open_run(run).read_arrays("graphs.npz")
    assert arrays["teacher_channels"].tolist()[:2] == ["F3-M2", "C3-M2"]
    w, n1, n2, n3, rem = stage_changes(arrays, "signal")[:, 0]
    assert n3 > n2 > max(w, n1, rem) and n3 - w > 0.3


def test_a_flat_graph_is_all_ones_whatever_its_degrees():
    star = np.array([[0, 0.5, 0.5], [1, 0, 0], [1, 0, 0]])
    np.testing.assert_array_equal(by_pair(relative_to_uniform(star)), [1, 1, np.nan])
