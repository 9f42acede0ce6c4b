"""Only our own unchanged file, of the same night and model, is ever overwritten or deleted."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import stgraph_kd
from stgraph_kd import InputError, InputWarning, cache, stage, study, train
from stgraph_kd.io import find_nights
from tests.conftest import edit_night, write_features
from tests.test_released_formats import HERE
from tests.test_training import QUICK

pytestmark = pytest.mark.usefixtures("no_report")


def table(folder):
    return list(csv.DictReader((folder / "sleep_statistics.csv").read_text().splitlines()))


@pytest.fixture
def night(strangers):
    return strangers / "sim1-001.edf"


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
        stage(HERE / "format_1", night, tmp_path)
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


def test_export_repeats_itself_and_overwrites_no_other_reference(run, tmp_path):
    assert stgraph_kd.export(run, tmp_path / "a.onnx") == stgraph_kd.export(
        run, tmp_path / "a.onnx"
    )
    (tmp_path / "b.reference.npz").write_text("mine")
    with pytest.raises(InputError, match="holds something else"):
        stgraph_kd.export(run, tmp_path / "b.onnx")
    assert (tmp_path / "b.reference.npz").read_text() == "mine" and not (
        tmp_path / "b.onnx"
    ).exists()


def test_clearing_the_cache_deletes_only_its_own_files(features, tmp_path, monkeypatch):
    monkeypatch.setenv("STGRAPH_KD_CACHE", str(tmp_path))
    stgraph_kd.inspect(features)
    mine = {tmp_path / "prepared" / name for name in ("a.npy", "b.json", f"{'0' * 32}.npy")}
    for path in mine:
        path.write_text("mine")
    assert cache.cache_files()
    cache.clear_cache()
    assert set((tmp_path / "prepared").iterdir()) == mine


@pytest.mark.slow
def test_extending_a_study_keeps_what_the_user_changed_and_copies_nothing_else(features, tmp_path):
    run = tmp_path / "run"
    study(features, run, trials=1, workers=1, **QUICK)
    study(features, run, trials=2, workers=1, **QUICK)
    assert not list(run.glob("kept-*"))
    (run / "config.toml").write_text(edited := (run / "config.toml").read_text() + "# mine\n")
    study(features, run, trials=3, workers=1, **QUICK)
    assert [path.read_text() for path in run.glob("kept-*/*")] == [edited]


def test_an_evaluation_of_other_nights_at_the_same_path_replaces_no_earlier_one(features, tmp_path):
    train(features, tmp_path / "run", method="scratch", **QUICK)
    folders = []
    for seed in (1, 2, 1):
        card = write_features(tmp_path / "card", 2, seed=seed, prefix="t")
        folders.append(stgraph_kd.evaluate(tmp_path / "run", card)["folder"])
    assert folders[0] == folders[2] != folders[1]


@pytest.mark.parametrize("changed", ["a", "b"])
def test_new_labels_are_noticed_where_a_subjects_nights_share_a_name(tmp_path, changed):
    for seed, name in enumerate("ab"):
        write_features(tmp_path / "data" / name, seed=seed)
    train(tmp_path / "data", tmp_path / "run", method="scratch", **QUICK)
    edit_night(tmp_path / f"data/{changed}/s1.npz", stages=lambda s: np.append("?", s[1:]))
    with pytest.raises(InputError, match=r"changed nights: s1\.npz"):
        train(tmp_path / "data", tmp_path / "run", method="scratch", **QUICK)


def test_only_our_own_run_json_hides_its_folder(features):
    (features / "run.json").write_text(json.dumps({"exported": "today"}))
    shutil.copytree(HERE / "format_1", features / "run")
    assert len(find_nights(features)) == 6


def test_a_manifest_row_that_begins_with_a_hash_is_a_night_if_its_file_is_there(features):
    (features / "s0.npz").rename(features / "#0.npz")
    rows = [
        "# Our cohort",
        "recording,subject",
        "#0.npz,a",
        "# second batch",
        "s1.npz,#2",
        "#s2.npz,c",
    ]
    (features / "manifest.csv").write_text("\n".join(rows))
    with pytest.warns(InputWarning, match="line 6: it begins with #"):
        assert [source.subject for source in find_nights(features)] == ["a", "#2"]
    (features / "manifest.csv").write_text("subject,recording\n#1,s1.npz\n#2,s2.npz\n")
    assert len(find_nights(features)) == 2


def test_links_that_lead_in_circles_are_followed_once(features):
    for name in ("here", "again"):
        (features / name).symlink_to(features)
    assert len(find_nights(features)) == 6
