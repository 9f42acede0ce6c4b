"""Only our own unchanged file, of the same night and model, is ever overwritten."""

import csv
import shutil
import subprocess
import sys

import pytest

from stgraph_kd import InputError, InputWarning, stage, train
from tests.helpers.nights import write_features
from tests.helpers.paths import TESTS
from tests.helpers.training import QUICK


def table(folder):
    return list(csv.DictReader((folder / "sleep_statistics.csv").read_text().splitlines()))


@pytest.mark.parametrize("ending", [".csv", ".predicted.edf", ".predicted.png"])
def test_a_corrected_file_stays_and_the_night_is_listed_once(run, night, tmp_path, ending):
    options = {"edf": True, "picture": True}
    first = stage(run, night, tmp_path, **options).written
    assert stage(run, night, tmp_path, **options).written == first
    path = tmp_path / f"sim1-001{ending}"
    path.write_bytes(corrected := path.read_bytes().replace(b"N", b"M"))
    (second,) = stage(run, night, tmp_path, **options).written.values()
    assert path.read_bytes() == corrected and second.name == "clinic_sim1-001.csv"
    assert [row["night"] for row in table(tmp_path)] == ["clinic_sim1-001"]


def test_a_scorers_file_of_our_name_stays(run, night, tmp_path):
    (theirs := tmp_path / "sim1-001.predicted.edf").write_text("scored by hand")
    stage(run, night, tmp_path, edf=True)
    assert theirs.read_text() == "scored by hand"


def test_another_night_at_the_same_path_joins_the_first(run, strangers, tmp_path):
    written = []
    for name in ("sim1-001.edf", "sim1-002.edf", "sim1-001.edf"):
        card = shutil.copy(strangers / name, tmp_path / "night.edf")
        written += stage(run, card, tmp_path / "out").written.values()
    assert written[0] == written[2] != written[1] and len(table(tmp_path / "out")) == 2


def test_two_models_never_share_a_table_and_a_changed_table_stays(run, night, tmp_path):
    stage(run, night, tmp_path)
    with pytest.raises(InputError, match="another model's stages"):
        stage(TESTS / "format_1", night, tmp_path)
    with (tmp_path / "sleep_statistics.csv").open("a") as file:
        file.write("my own note\n")
    with pytest.raises(InputError, match="not as stage left it"):
        stage(run, night, tmp_path)
    assert table(tmp_path)[-1]["night"] == "my own note"


def test_two_commands_into_one_folder_keep_every_night(features, tmp_path):
    train(features, tmp_path / "run", method="scratch", **QUICK)
    command = [
        sys.executable,
        "-m",
        "stgraph_kd",
        "stage",
        tmp_path / "run",
        "--out",
        tmp_path / "out",
    ]
    folders = [write_features(tmp_path / str(seed), 60, seed=seed) for seed in (1, 2)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    processes = [subprocess.Popen([*command, folder], **quiet) for folder in folders]
    assert [process.wait(120) for process in processes] == [0, 0]
    names = {row["night"] for row in table(tmp_path / "out")}
    assert len({(tmp_path / f"out/{name}.csv").read_text() for name in names}) == 120


def test_the_table_names_no_folder(run, night, tmp_path):
    (tmp_path / "Anna Smith").mkdir()
    path = tmp_path / "Anna Smith/night.edf"
    path.write_bytes(night.read_bytes()[:-100_000])
    with pytest.warns(InputWarning, match="cut short"):
        stage(run, path, tmp_path / "out")
    assert "cut short" in table(tmp_path / "out")[0]["doubts"]
    assert not any(b"Anna" in each.read_bytes() for each in (tmp_path / "out").iterdir())
