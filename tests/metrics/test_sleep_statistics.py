import numpy as np
import pytest
import yasa

from stgraph_kd import InputError, statistics
from stgraph_kd.io import read_hypnogram
from stgraph_kd.metrics import sleep_statistics
from tests.helpers.edf import names
from tests.helpers.hypnograms import HYPNOGRAM


def test_sleep_statistics_of_a_known_night():
    night = sleep_statistics(np.repeat([0, 1, 2, 0, -1, 3, 4, 0], [20, 4, 60, 6, 2, 40, 20, 8]))
    expected = {
        "time_in_bed": 80,
        "sleep_period": 66,
        "total_sleep": 62,
        "efficiency": 77.5,
        "sleep_latency": 10,
        "rem_latency": 56,
        "latency_REM": 66,
        "wake_after_onset": 3,
        "minutes_N3": 20,
        "minutes_unscored": 1,
    }
    assert {key: night[key] for key in expected} == expected
    assert sleep_statistics(np.zeros(4, int))["sleep_latency"] is None


def test_a_night_by_hand(tmp_path):
    (tmp_path / "=n.txt").write_text("\n".join(HYPNOGRAM))
    (night,) = statistics(tmp_path, tmp_path / "table.csv").nights
    assert night["source"] == "scorer"
    assert (night["total_sleep"], night["awakenings"]) == (3, 2)
    assert (night["wake_after_onset"], night["waso_aasm"]) == (1.5, 2.5)
    assert night["percent_REM"] == pytest.approx(100 / 3)
    assert (tmp_path / "table.csv").read_text().splitlines()[1].startswith("'=n,scorer,7.0,")
    # Its own table is no hypnogram, and is not overwritten.
    assert not statistics(tmp_path, tmp_path / "table.csv").failed
    with pytest.raises(InputError, match="holds something else"):
        statistics(tmp_path, tmp_path / "table.csv", four_stages=True)


def test_four_stages_are_read_as_wearables_write_them(tmp_path):
    (tmp_path / "n.txt").write_text("W\nLight\nLight\nDeep\nREM")
    (night,) = statistics(tmp_path, four_stages=True).nights
    assert (night["percent_light"], night["minutes_deep"]) == (50, 0.5)


def test_real_hypnograms_get_yasas_figures(shared):
    path = next((shared / "hypnograms").rglob("SC*Hypnogram.edf"))
    labels = [{"W": "WAKE", "?": "UNS"}.get(n, n) for n in names(read_hypnogram(path).epochs())]
    theirs = yasa.Hypnogram(labels, freq="30s").sleep_statistics()
    (ours,) = statistics(path).nights
    pairs = {"total_sleep": "TST", "wake_after_onset": "WASO", "percent_N3": "%N3"}
    assert [ours[name] for name in pairs] == pytest.approx(
        [theirs[k] for k in pairs.values()], 1e-3
    )
