"""The sleep table for any hypnograms."""

import csv

import pytest
import yasa

import stgraph_kd
from stgraph_kd import InputError, statistics
from stgraph_kd.cli import main
from stgraph_kd.io import read_hypnogram
from tests.io.files import names
from tests.test_corrections import edit_table

NIGHT = ["W", "W", "N1", "N2", "W", "?", "W", "N2", "N3", "W", "REM", "REM", "W", "W"]


def test_a_night_by_hand(tmp_path):
    (tmp_path / "=n.txt").write_text("\n".join(NIGHT))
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


def test_lights_come_from_a_manifest_or_from_the_hypnogram(tmp_path, capsys):
    rows = [f"23:{58 + n // 2}:{30 * (n % 2):02d},{stage}" for n, stage in enumerate(NIGHT[:4])]
    (tmp_path / "a.csv").write_text("\n".join(["time,event", *rows, "23:58:31,Lights off"]))
    (tmp_path / "b.txt").write_text("\n".join(NIGHT))
    (tmp_path / "c.txt").write_text("\n".join(NIGHT))
    listed = "hypnogram,Lights off,lights_on\na.csv,,23:59:30\nb.txt,60,390\nc.txt,23:00,"
    (tmp_path / "m.csv").write_text(listed)
    table = statistics(tmp_path / "m.csv")
    assert [(n["lights_off"], n["lights_on"]) for n in table.nights] == [(30, 90), (60, 390)]
    assert table.nights[1]["sleep_latency"] == 0
    with pytest.raises(SystemExit):
        main(["statistics", str(tmp_path / "m.csv")])
    printed = capsys.readouterr()
    assert "awakenings" in printed.out and "c.txt has no start time" in printed.err


def test_a_folders_manifest_is_used_row_by_row(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(NIGHT))
    (tmp_path / "b.txt").write_text("\n".join(NIGHT[::-1]))
    rows = "hypnogram1,hypnogram2,lights_off", "a.txt,b.txt,0", "a.txt,,120"
    (tmp_path / "manifest.csv").write_text("\n".join(rows))
    assert [night["time_in_bed"] for night in statistics(tmp_path).nights] == [7, 7, 5]


def test_the_date_of_a_light_counts(tmp_path):
    rows = [
        f"2020-01-{1 + n // 2880:02d} {n // 120 % 24:02d}:{n // 2 % 60:02d}:{n % 2 * 30:02d},N2"
        for n in range(4000)
    ]
    (tmp_path / "n.csv").write_text("\n".join(["time,stage", *rows]))
    (night,) = statistics(tmp_path, lights_off="2020-01-02 01:00").nights
    assert night["lights_off"] == 25 * 3600


def test_a_staged_folder_gives_stages_table_until_it_is_corrected(run, strangers, tmp_path):
    stgraph_kd.stage(run, strangers, tmp_path, edf=True, lights_off=300)
    with (tmp_path / "sleep_statistics.csv").open() as file:
        written = next(csv.DictReader(file))
    before = statistics(tmp_path).nights
    assert [night["source"] for night in before] == ["model", "model"]
    for name in ("time_in_bed", "total_sleep", "awakenings", "lights_off"):
        assert before[0][name] == float(written[name])

    def wake_up(rows):
        next(row for row in rows[10:] if row["stage"] != "W")["stage"] = "W"

    edit_table(tmp_path / f"{written['night']}.csv", wake_up)
    after = statistics(tmp_path).nights[0]
    assert after["total_sleep"] == before[0]["total_sleep"] - 0.5
    assert after["source"] == "model, with a scorer in 1 of its epochs"
