import unicodedata

import pytest

from stgraph_kd import InputError, InputWarning, inspect
from stgraph_kd.io import find_nights
from tests.helpers.edf import subjects_of, write_pairs
from tests.helpers.nights import write_manifest, write_nights


def people(data, **options):
    return [source.subject for source in find_nights(data, **options)]


@pytest.mark.filterwarnings("ignore:.*stands for one person")
@pytest.mark.parametrize(
    "stems",
    [
        ("first/p07_night1", "second/p07_night2"),
        ("first/p01", "second/p01"),
        ("p01_placebo", "p01_drug"),
        ("anna_placebo", "anna_drug", "ben_drug"),
        ("placebo-P7", "drug-p007"),
        ("P01Pre", "P01Post", "P02Pre"),
        ("0412 baseline", "0412 recovery", "0413 baseline"),
        ("ab12drug", "ab12placebo", "cd34drug"),
        ("anna_2021-03-01", "anna_2021-04-09", "ben_2021-03-02"),
        ("p01", "p01 (2)"),
        ("s1_p01", "s2_p01"),
        ("p01/x17", "p01/y58", "p02/z99"),
        ("anna/x17", "anna/y58", "ben/z99", "carl/k3"),
    ],
)
def test_files_that_may_be_one_persons_stop_the_command(tmp_path, stems):
    write_nights(tmp_path, *stems)
    folders = sorted({(tmp_path / stem).parent for stem in stems})
    for data in (tmp_path, folders):
        with pytest.raises(InputError, match=r"may be one person's.*subject_pattern"):
            inspect(data)
    assert len(set(people(tmp_path, subject_pattern="(.+/.+)"))) == len(stems)


@pytest.mark.filterwarnings("ignore:.*stands for one person")
@pytest.mark.parametrize(
    "stems",
    [
        ("anna", "ben", "carl"),
        ("p01_placebo", "p02_drug", "p03_placebo"),
        ("control_01", "control_02", "patient_03"),
        ("site-a/p01", "site-a/p02", "site-b/p03", "site-c/p04"),
        ("bern/bern_001", "bern/bern_002", "oslo/oslo_101", "oslo/oslo_102"),
        ("ins1", "ins2", "nfle1", "nfle2"),
        ("night1", "night2", "night3"),
        ("anna_psg", "ben_psg", "carl_raw"),
    ],
)
def test_files_that_are_plainly_different_people_stand_for_them(tmp_path, stems):
    assert len(set(people(write_nights(tmp_path, *stems)))) == len(stems)


@pytest.mark.filterwarnings("ignore:.*stands for one person")
def test_a_public_cohorts_names_say_who_is_who_wherever_the_files_lie(tmp_path):
    stems = "SC4001E0", "SC4002E0", "SC4011E0", "shhs1-200001", "shhs2-200001"
    expected = ["SC00", "SC00", "SC01", "shhs-200001", "shhs-200001"]
    assert people(write_nights(tmp_path / "data", *stems)) == expected
    listed = write_manifest(tmp_path / "m.csv", ["recording"], *([f"data/{s}.npz"] for s in stems))
    assert people(listed) == expected
    assert len(set(people(listed, subject_pattern="(.+)"))) == 3


@pytest.mark.filterwarnings("ignore:.*stands for one person")
@pytest.mark.parametrize("heading", ["subject", "patient_id", "Participant No."])
def test_spellings_of_a_name_are_one_person(tmp_path, heading):
    forms = [unicodedata.normalize(form, "José") for form in ("NFC", "NFD")]
    names = ["anna", "Anna ", "007", "7", "7.0", *forms, "P-01", "p1", "p10", "1-11", "11-1"]
    write_nights(tmp_path, *range(len(names)))
    rows = ([f"{number}.npz", name] for number, name in enumerate(names))
    found = people(write_manifest(tmp_path / "m.csv", ["recording", heading], *rows))
    assert [found.index(name) for name in found] == [0, 0, 2, 2, 2, 5, 5, 7, 7, 9, 10, 11]


@pytest.mark.filterwarnings("ignore:.*stands for one person")
def test_a_pattern_never_parts_what_a_manifest_has_joined(tmp_path):
    write_nights(tmp_path, "x", "y")
    listed = write_manifest(
        tmp_path / "m.csv", ["file", "subject"], ["x.npz", "anna"], ["y.npz", "anna"]
    )
    assert len(set(people(listed, subject_pattern="(.+)"))) == 1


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
