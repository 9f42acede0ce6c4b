import csv
import shutil
import subprocess
import sys

import mne
import numpy as np
import pytest

import stgraph_kd
from stgraph_kd import InputError
from stgraph_kd.io import read_night
from stgraph_kd.staging import Stager


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_command_writes_all_forms_without_importing_torch(run, night, tmp_path):
    code = (
        "import sys; from stgraph_kd.cli import main; main(sys.argv[1:]); assert 'torch' not in "
        "sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", code, "stage", run, night, "--out", tmp_path, "--edf", "--picture"],
        check=True,
    )
    table, staged = rows(tmp_path / "sim1-001.csv"), Stager(run).stage(night)
    assert ",".join(table[0]) == "epoch,onset,stage,p_W,p_N1,p_N2,p_N3,p_REM,time,confidence,review"
    assert (table[-1]["onset"], table[-1]["time"]) == ("3570", "2020-01-01T23:59:30")
    assert [row["stage"] for row in table] == staged.names
    assert np.array_equal(
        read_night(night, tmp_path / "sim1-001.predicted.edf").stages, staged.stages
    )
    assert (tmp_path / "sim1-001.predicted.png").read_bytes().startswith(b"\x89PNG")
    assert (
        float(rows(tmp_path / "sleep_statistics.csv")[0]["total_sleep"])
        == staged.statistics["total_sleep"]
    )


def test_lights_come_from_the_user_or_from_annotations(run, raw):
    stager = Stager(run)
    assert stager.stage(raw, lights_off="23:10", lights_on="06:00").in_bed == slice(20, 120)
    assert stager.stage(raw, lights_off="22:00", lights_on=600).statistics["time_in_bed"] == 10
    raw.set_annotations(mne.Annotations([60, 3000], 0, ["Lights off", "Lights on"]))
    assert stager.stage(raw).in_bed == slice(2, 100)


def test_no_file_stops_or_overwrites_another(run, night, tmp_path):
    for name in ("a/n.edf", "b/n.edf", "c/N.edf", "c/=1+1.edf", "c/scored.edf"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(night, tmp_path / name)
    (tmp_path / "a/bad.edf").write_text("nothing")
    out = tmp_path / "c"
    (out / "scored.csv").write_text("W\n")
    first = stgraph_kd.stage(run, [tmp_path / "a", tmp_path / "b"], out)
    assert [path.name for path in first.failed] == ["bad.edf"]
    later = stgraph_kd.stage(run, [out, tmp_path / "b"], out)
    assert sorted(path.stem for path in (first.written | later.written).values()) == [
        "=1+1",
        "b_n",
        "c_N",
        "c_scored",
        "n",
    ]
    assert (out / "scored.csv").read_text() == "W\n"
    assert stgraph_kd.stage(run, out, out).written.items() <= later.written.items()
    assert sorted(row["night"] for row in rows(out / "sleep_statistics.csv"))[0] == "'=1+1"


def test_a_models_stages_never_become_labels(run, night, tmp_path):
    stgraph_kd.stage(run, shutil.copy(night, tmp_path), tmp_path, edf=True)
    with pytest.raises(InputError, match="no scored epoch"):
        stgraph_kd.train(tmp_path, tmp_path / "run")
