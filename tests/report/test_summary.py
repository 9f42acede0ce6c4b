from stgraph_kd import study, train
from stgraph_kd.report.summary import summary
from tests.helpers.training import QUICK


def test_a_fine_tuned_baseline_is_not_called_trained_alone(features, tmp_path):
    train(features, tmp_path / "first", **QUICK)
    results = study(
        features,
        tmp_path / "run",
        init=tmp_path / "first",
        trials=1,
        passes=1,
        workers=1,
        report=False,
    )
    assert "fine-tuned without a teacher" in summary(results)
    assert "same student" not in summary(results) and "One seed cannot" in summary(results)
