import csv

import pytest

import stgraph_kd
from stgraph_kd import statistics
from stgraph_kd.cli import main
from tests.helpers.hypnograms import HYPNOGRAM, edit_table


def test_lights_come_from_a_manifest_or_from_the_hypnogram(tmp_path, capsys):
    rows = [f"23:{58 + n // 2}:{30 * (n % 2):02d},{stage}" for n, stage in enumerate(HYPNOGRAM[:4])]
    (tmp_path / "a.csv").write_text("\n".join(["time,event", *rows, "23:58:31,Lights off"]))
    (tmp_path / "b.txt").write_text("\n".join(HYPNOGRAM))
    (tmp_path / "c.txt").write_text("\n".join(HYPNOGRAM))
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
    (tmp_path / "a.txt").write_text("\n".join(HYPNOGRAM))
    (tmp_path / "b.txt").write_text("\n".join(HYPNOGRAM[::-1]))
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
