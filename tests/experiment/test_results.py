import numpy as np

from stgraph_kd import train
from stgraph_kd.report.summary import summary
from tests.helpers.nights import CHANNELS, edit_night
from tests.helpers.training import QUICK


def test_all_rows_are_scored_on_the_same_epochs(features, tmp_path):
    alive = np.ones((100, 4, 1))
    alive[30:, 0] = 0
    for path in features.iterdir():
        edit_night(path, features=lambda x: x * alive)
    results = train(features, tmp_path / "run", student_channels=CHANNELS[:1], **QUICK)
    assert [np.sum(row["confusion"]) for row in results["methods"].values()] == [30, 30]
    assert "All scores leave out 70 scored epochs" in summary(results)
