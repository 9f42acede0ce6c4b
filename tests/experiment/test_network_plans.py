import pytest

from stgraph_kd import train


@pytest.mark.parametrize("budget", [500, 2000])
def test_the_student_fills_its_budget(features, tmp_path, budget):
    results = train(
        features, tmp_path / "run", method="scratch", passes=1, max_parameters=budget, report=False
    )
    assert 0.7 * budget < results["student"]["parameters"] <= budget
