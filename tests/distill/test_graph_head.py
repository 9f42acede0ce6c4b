import pytest

from stgraph_kd import train
from stgraph_kd.training.checkpoint import Checkpoint
from tests.helpers.nights import CHANNELS


@pytest.mark.slow
def test_a_student_of_one_channel_learns_the_teachers_graph_through_a_head(cohort, run, tmp_path):
    options = {"teacher": run, "student_channels": CHANNELS[:1], "passes": 30}
    results = train(cohort, tmp_path / "run", beta=3.0, report=False, **options)
    assert results["graph_head"] and not results["dropped_terms"]
    history = Checkpoint.load(tmp_path / "run/work/student.safetensors").history
    assert history[-1]["terms"]["spatial"] < 0.5 * history[0]["terms"]["spatial"]
    without = train(cohort, tmp_path / "without", beta=0.0, report=False, **options | {"passes": 1})
    assert (
        not without["graph_head"]
        and without["student"]["parameters"] == results["student"]["parameters"]
    )
