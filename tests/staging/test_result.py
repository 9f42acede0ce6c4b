import csv

import edfio
import numpy as np
import pytest

import stgraph_kd
from stgraph_kd import InputError
from stgraph_kd.io import read_night
from stgraph_kd.sleep import most_likely
from stgraph_kd.staging import Stager, Staging


def test_stretches_to_review_are_in_every_form(tmp_path):
    probabilities = np.tile(np.float32([0.9, 0.1, 0, 0, 0]), (40, 1))
    probabilities[5:8] = probabilities[20:30] = 0.4, 0.3, 0.3, 0, 0
    probabilities[35] = 0
    staged = Staging(most_likely(probabilities), probabilities, ("C3-M2",), None, slice(None))
    assert [each[:2] for each in staged.review] == [(20, 30), (5, 8)]
    rows = list(csv.DictReader(staged.as_csv().decode().splitlines()))
    assert [(rows[i]["confidence"], rows[i]["review"]) for i in (0, 5, 29, 35)] == [
        ("0.90000", ""), ("0.40000", "2"), ("0.40000", "1"), ("", ""),
    ]  # fmt: skip
    assert staged.statistics["confidence"] == pytest.approx(100 * (26 * 0.9 + 13 * 0.4) / 39)
    assert (600, 300, "Review 1") in edfio.read_edf(staged.as_edf()).annotations


@pytest.mark.slow
def test_four_stages_join_the_probabilities_of_light_sleep(run, strangers, tmp_path):
    night = strangers / "sim1-001.edf"
    five = Stager(run).stage(night)
    four = Stager(run).stage(night, four_stages=True)
    np.testing.assert_allclose(four.probabilities[:, 1], five.probabilities[:, 1:3].sum(1))
    assert set(four.names) == {"W", "light", "deep", "REM"}
    assert four.statistics["minutes_light"] == four.names.count("light") / 2

    stgraph_kd.stage(run, night, tmp_path / "staged", four_stages=True, picture=True, edf=True)
    assert "p_W,p_light,p_deep,p_REM" in (tmp_path / "staged/sim1-001.csv").read_text()
    with pytest.raises(InputError, match="another number"):
        stgraph_kd.stage(run, night, tmp_path / "staged")
    scores = stgraph_kd.evaluate(run, strangers, tmp_path / "scores", four_stages=True)["student"]
    stages = np.concatenate(
        [
            read_night(strangers / f"sim1-00{n}.edf", strangers / f"sim1-00{n}.txt").stages
            for n in (1, 2)
        ]
    )
    assert list(scores["f1"]) == ["W", "light", "deep", "REM"]
    assert np.sum(scores["confusion"][1]) == np.isin(stages, (1, 2)).sum()
