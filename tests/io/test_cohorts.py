import json
import shutil

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from stgraph_kd import InputError, InputWarning
from stgraph_kd.io import find_nights
from tests.io.files import STAGES, heard, names, sines, write_annotations, write_edf

ISRUC = "0\n1\n2\n3\n5\n2\n\n"
LIST = "\n".join(STAGES)


def subjects_of(folder, channels=None, **options):
    """Reads each night, checks its alignment, and returns the subjects."""
    sources = find_nights(folder, **options)
    for source in sources:
        opened = source.open()
        night = opened.read(opened.pick(channels))
        assert names(night.stages) == heard(night)[0] == STAGES
        assert not opened.recording.notes
    return [source.subject for source in sources]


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


def write_pairs(folder, *stems):
    for stem in stems:
        write_edf(folder / f"{stem}.edf").with_suffix(".txt").write_text(LIST)


def test_files_stand_for_people_and_say_so(tmp_path):
    write_pairs(tmp_path, "patient_1", "patient_2")
    (tmp_path / "._patient_1.edf").write_text("litter")
    with pytest.warns(InputWarning, match="stands for one person"):
        assert subjects_of(tmp_path) == ["patient_1", "patient_2"]


@pytest.mark.parametrize(
    "stems",
    [
        ("p01_night1", "p01_night2"),
        ("p01_1", "p01_2"),
        ("p01a", "p01b"),
        ("p01x_1", "p01x_2", "p02x_1"),
        ("p01/night1", "p01/night2", "p02/night1"),
        ("a/p01", "b/p01"),
    ],
)
def test_names_that_suggest_one_person_stop_the_run(tmp_path, stems):
    write_pairs(tmp_path, *stems)
    with pytest.raises(InputError, match="subject_pattern"):
        find_nights(tmp_path)
    assert subjects_of(tmp_path, subject_pattern=r"p0\d")[:2] == ["p01", "p01"]


@pytest.mark.parametrize(
    "text",
    [
        "recording,hypnogram,subject\nin/a.edf,in/a.txt,Zoë\nin/b.edf,in/b.txt,Zoë\n",
        "Our cohort;;\r\n\r\nSubject ID;Recording;HYPNOGRAM\r\nZoë;in\\a.edf;in\\a.txt\r\n;;\r\n"
        " Zoë ;in/b.edf;in/b.txt",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_manifests(tmp_path, text, encoding):
    write_pairs(tmp_path, "in/a", "in/b")
    (tmp_path / "nights.csv").write_bytes(text.encode(encoding))
    assert subjects_of(tmp_path / "nights.csv") == ["Zoë", "Zoë"]


def test_a_manifest_row_without_its_subject_is_refused(tmp_path):
    (tmp_path / "nights.csv").write_text("recording,subject\na.edf,1\nb.edf,\n")
    with pytest.raises(InputError, match="line 3"):
        find_nights(tmp_path / "nights.csv")
