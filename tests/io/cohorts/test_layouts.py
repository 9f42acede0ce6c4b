import json
import shutil

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from stgraph_kd import InputWarning
from stgraph_kd.config import ReadingSettings
from stgraph_kd.io import find_nights, read_hypnogram
from stgraph_kd.io.cohorts.opening import open_cohort
from stgraph_kd.io.montage import Montage
from stgraph_kd.io.signal_labels import interpret_label
from tests.helpers.edf import names, sines, subjects_of, write_annotations, write_edf

ISRUC = "0\n1\n2\n3\n5\n2\n\n"


def test_isruc_and_dreem_bring_their_scorers(tmp_path):
    shutil.move(write_edf(tmp_path / "isruc/1/1.edf"), tmp_path / "isruc/1/1.rec")
    for scorer, codes in enumerate(["012352", "002352"], 1):
        (tmp_path / f"isruc/1/1_{scorer}.txt").write_text("\n".join(codes))
    (night,) = open_cohort(tmp_path / "isruc", ReadingSettings()).nights
    assert {name: stages[1] for name, stages in night.scorings.items()} == {
        "scorer 1": 1,
        "scorer 2": 0,
    }
    for scorer in (1, 2):
        (folder := tmp_path / f"dod/scorers/scorer_{scorer}").mkdir(parents=True)
        (folder / "0a-1b.json").write_text(json.dumps([0, 1]))
    (tmp_path / "dod/0a-1b.h5").touch()
    (source,) = find_nights(tmp_path / "dod")
    assert [name for name, _ in source.scorers] == ["scorer 1", "scorer 2"]


def isruc_night(folder, number):
    write_edf(folder / f"{number}.rec", ["C3-A2", "X1"], sfreq=200)
    (folder / f"{number}_1.txt").write_text(ISRUC)
    (folder / f"{number}_2.txt").write_text("0\n" * 6)


def test_isruc_subgroups_scorers_and_renamed_copies(tmp_path):
    for number in (1, 2):
        isruc_night(tmp_path / f"subgroupI/{number}", number)
        isruc_night(tmp_path / f"subgroupII/1/{number}", number)
    shutil.copy(tmp_path / "subgroupI/1/1.rec", tmp_path / "subgroupI/1/1.edf")
    assert subjects_of(tmp_path / "subgroupI", ["C3-M2", "Chin"]) == ["1", "2"]
    assert subjects_of(tmp_path) == ["subgroupI/1", "subgroupI/2", "subgroupII/1", "subgroupII/1"]
    assert not find_nights(tmp_path, scorer=2)[0].open().stages.any()


def test_isruc_subject_12_in_a_numbered_folder_is_not_a_night_of_subject_1(tmp_path):
    isruc_night(tmp_path / "1/12", 12)
    assert subjects_of(tmp_path) == ["12"]


def test_isruc_arrays_lack_the_last_30_epochs(tmp_path):
    savemat(tmp_path / "subject4.mat", {"C3_A2": sines(sfreq=200).reshape(6, 6000)})
    (tmp_path / "4").mkdir()
    (tmp_path / "4/4_1.txt").write_text(ISRUC + "0\n" * 30)
    assert subjects_of(tmp_path) == ["4"]


@pytest.mark.parametrize(
    ("pairs", "subjects"),
    [
        (
            {
                "SC4001E0-PSG": "SC4001EC-Hypnogram",
                "SC4002E0-PSG": "SC4002EH-Hypnogram",
                "ST7001J0-PSG": "ST7001JP-Hypnogram",
            },
            ["SC00", "SC00", "ST00"],
        ),
        ({"01-03-0001 PSG": "01-03-0001 Base"}, ["01-03-0001"]),
        ({"SN001": "SN001_sleepscoring"}, ["SN001"]),
    ],
)
def test_layouts_with_edf_hypnograms(tmp_path, pairs, subjects):
    for recording, hypnogram in pairs.items():
        write_edf(tmp_path / f"{recording}.edf")
        write_annotations(tmp_path / f"{hypnogram}.edf")
    assert subjects_of(tmp_path) == subjects


def test_nsrr_visits_are_one_person(tmp_path):
    stages = "".join(f"<SleepStage>{code}</SleepStage>" for code in (0, 1, 2, 4, 5, 2))
    for visit in ("shhs1", "shhs2"):
        write_edf(tmp_path / f"edfs/{visit}/{visit}-200001.edf", ["EEG(sec)", "EEG"], sfreq=125)
        labels = tmp_path / f"annotations-events-profusion/{visit}/{visit}-200001-profusion.xml"
        labels.parent.mkdir(parents=True)
        labels.write_text(f"<CMPStudyConfig><SleepStages>{stages}</SleepStages></CMPStudyConfig>")
    assert subjects_of(tmp_path, ["C3-M2", "C4-M1"]) == ["shhs-200001"] * 2


def test_dreem(tmp_path):
    with h5py.File(tmp_path / "095d.h5", "w") as file:
        file["signals/eeg/C3_M2"] = file["signals/emg/ECG"] = sines(sfreq=250)
        file["hypnogram"] = np.array([0, 1, 2, 3, 4, 2])
        paths = ("signals/eeg/C3_M2", "signals/emg/ECG")
        file.attrs["description"] = json.dumps([{"path": path, "fs": 250} for path in paths])
    assert subjects_of(tmp_path) == ["095d"]
    assert find_nights(tmp_path)[0].open().montage.defaults() == ["C3-M2"]


def test_bids_people_come_from_participants_and_a_models_stages_are_no_labels(tmp_path):
    (tmp_path / "participants.tsv").write_text("participant_id\tpid\nsub-1\t7\nsub-2\t7\n")
    for stem, heading in (
        ("sub-1_acq-psg", "stage_hum"),
        ("sub-2_acq-psg", "stage_hum"),
        ("sub-2_acq-headband", "stage_ai"),
    ):
        path = write_edf(tmp_path / stem[:5] / f"eeg/{stem}_eeg.edf", ["PSG_C3", "PSG_THOR"])
        rows = "".join(f"{30 * i}\t30\t{code}\n" for i, code in enumerate((0, 1, 2, 3, 4, 2)))
        path.with_name(f"{stem}_events.tsv").write_text(f"onset\tduration\t{heading}\n{rows}")
    assert subjects_of(tmp_path) == ["pid-7", "pid-7"]
    assert [len(night.companions) for night in find_nights(tmp_path)] == [0, 1]
    (tmp_path / "sub-2/eeg/sub-2_acq-psg_eeg.edf").unlink()
    with pytest.warns(InputWarning, match="only a model"):
        assert subjects_of(tmp_path) == ["pid-7"]


def test_wsc_and_boas_as_they_are_published(tmp_path):
    write_edf(tmp_path / "wsc-visit2-10119-nsrr.edf")
    log = ["23:59:00.00\tSTART RECORDING", "23:59:00.00\tSTAGE - W", "23:59:30.00\tSTAGE - N1"]
    log += ["00:00:30.00\tPAUSED", "00:10:30.00\tRECORDING RESUMED", "00:10:30.00\tSTAGE - N2"]
    log += ["00:11:30.00\tSTAGE - R"]
    (tmp_path / "wsc-visit2-10119-nsrr.allscore.txt").write_text("\n".join(log))
    (night,) = find_nights(tmp_path)
    assert names(night.open().stages) == ["W", "N1", "N1", "N2", "N2", "REM"]
    assert interpret_label("cchin_l").name == "Chin"
    assert Montage("band", ("HB_1", "HB_2"), (256, 256), ("", "")).find("AF8").terms == ((1, 1),)
    events = tmp_path / "sub-1_events.tsv"
    events.write_text("onset\tduration\tstage\n0\t30\t1\n30\t30\t2")
    levels = '{"stage": {"Levels": {"1": {"Description": "Wake"}, "2": {"Description": "REM"}}}}'
    events.with_suffix(".json").write_text(levels)
    assert names(read_hypnogram(events).epochs()) == ["W", "REM"]
