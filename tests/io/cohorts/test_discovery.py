import json
import shutil

import mne
import numpy as np
import pytest

from stgraph_kd.io import find_nights
from tests.helpers.edf import STAGES, write_edf
from tests.helpers.paths import TESTS


def test_only_our_own_run_json_hides_its_folder(features):
    (features / "run.json").write_text(json.dumps({"exported": "today"}))
    shutil.copytree(TESTS / "format_1", features / "run")
    assert len(find_nights(features)) == 6


def test_links_that_lead_in_circles_are_followed_once(features):
    for name in ("here", "again"):
        (features / name).symlink_to(features)
    assert len(find_nights(features)) == 6


@pytest.mark.filterwarnings("ignore:.*stands for one person")
@pytest.mark.parametrize("name", ["a_raw.fif", "sub-1_task-sleep_eeg.fif"])
def test_the_parts_of_a_split_fif_are_one_night(tmp_path, name):
    info = mne.create_info(["C3", "C4"], 500, "eeg")
    raw = mne.io.RawArray(np.random.default_rng(0).normal(0, 2e-5, (2, 600_000)), info, verbose=0)
    naming = "bids" if name.startswith("sub") else "neuromag"
    parts = raw.save(tmp_path / name, split_size="3MB", split_naming=naming, verbose="error")
    (source,) = find_nights(tmp_path)
    assert len(parts) > 1 and source.open().epoch_count == 40


@pytest.mark.filterwarnings("ignore::stgraph_kd.InputWarning")
@pytest.mark.parametrize(
    ("files", "pairs"),
    [
        ("a/night.edf a/night.txt b/night.edf", {"a/night.txt", None}),
        ("anna/night1.edf ben/night1.txt", {None}),
        ("p1/psg.edf p2/psg.edf p1/scoring/psg.txt", {"p1/scoring/psg.txt", None}),
        ("edf/p1/n.edf edf/p2/n.edf hyp/p1/n.txt hyp/p2/n.txt", {"hyp/p1/n.txt", "hyp/p2/n.txt"}),
        ("p1/psg.edf p1/psg-nsrr.xml p2/psg.edf", {"p1/psg-nsrr.xml", None}),
        ("signals/p07.edf other/p07.txt", {"other/p07.txt"}),
        ("drug/p1.edf placebo/p1.txt placebo/p2.edf", {None}),
        ("edf/night2/p1.edf labels/night1/p1.txt", {None}),
        ("p1.edf yasa_predictions/p1.csv", {None}),
        ("p1/psg.edf p1/hypnogram.txt", {"p1/hypnogram.txt"}),
        ("one.edf one.edf.XML", {"one.edf.XML"}),
    ],
)
def test_a_night_takes_only_its_own_hypnogram(tmp_path, files, pairs):
    for name in files.split():
        write_edf(tmp_path / name)
        if not name.endswith(".edf"):
            (tmp_path / name).write_text("\n".join(STAGES))
    found = find_nights(tmp_path, subject_pattern="(.+/.+)")
    assert {s.hypnogram and s.hypnogram.relative_to(tmp_path).as_posix() for s in found} == pairs
    assert not any(source.fault for source in found)


@pytest.mark.filterwarnings("ignore::stgraph_kd.InputWarning")
def test_a_hypnogram_that_two_nights_may_own_is_refused(tmp_path):
    for name in ("p1/psg.edf", "p2/psg.edf", "labels/psg.txt"):
        write_edf(tmp_path / name)
    (tmp_path / "labels/psg.txt").write_text("W")
    assert all("may be the hypnogram of" in source.fault for source in find_nights(tmp_path))
