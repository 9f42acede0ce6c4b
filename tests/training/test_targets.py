from pathlib import Path

import numpy as np
import pytest

from stgraph_kd import InputError, evaluate, train
from stgraph_kd.data.windows import Window
from stgraph_kd.report.summary import summary
from stgraph_kd.training.targets import soft_targets
from tests.helpers.nights import write_features
from tests.helpers.training import BASELINE_ONLY


def with_three_scorers(folder, **options):
    """The second takes N1 for wake, and the third has the first hour only, with N1 as N2."""
    rows = ["recording,Hypnogram 1,hypnogram2,hypnogram3"]
    for path in sorted(write_features(folder, **options).iterdir()):
        stages = np.load(path)["stages"]
        third = np.where(np.arange(100) < 60, np.where(stages == "N1", "N2", stages), "?")
        for number, own in enumerate([stages, np.where(stages == "N1", "W", stages), third], 1):
            (folder / f"{path.stem}-{number}.txt").write_text("\n".join(own))
        rows.append(",".join([path.name, *(f"{path.stem}-{n}.txt" for n in (1, 2, 3))]))
    (folder / "manifest.csv").write_text("\n".join(rows))
    return folder


@pytest.mark.slow
def test_training_takes_the_shares_of_the_votes_and_evaluate_shows_every_pair(tmp_path, trainers):
    data = with_three_scorers(tmp_path / "lab")
    train(data, tmp_path / "run", consensus=True, **BASELINE_ONLY)
    night = trainers["student"][0].labelled[0]
    targets = soft_targets([Window(night, 0, len(night))])[0].numpy()[night.stages == 1]
    assert {tuple(row) for row in targets.astype(float).round(2)} == {
        (0.33, 0.33, 0.33, 0, 0),
        (0.5, 0.5, 0, 0, 0),
    }
    results = evaluate(tmp_path / "run", with_three_scorers(tmp_path / "new", prefix="t", seed=1))
    rows = {(row["who"], row["against"]): row for row in results["scorers"]}
    assert len(rows) == 10
    assert rows["scorer 1", "scorer 2"]["agreement"] == pytest.approx(0.8)
    assert rows["student", "scorer 3"]["epochs"] == 360
    assert rows["student", "scorer 1"]["kappa"] == pytest.approx(results["student"]["kappa"])
    assert "the others' consensus" in summary(results)
    assert "specificity" in Path(results["folder"], "report.html").read_text()
    with pytest.raises(InputError, match="consensus=True needs several scorers"):
        train(write_features(tmp_path / "one"), tmp_path / "other", consensus=True, **BASELINE_ONLY)
