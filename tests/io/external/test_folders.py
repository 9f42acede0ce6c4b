import pytest

from stgraph_kd import InputError
from stgraph_kd.io.cohorts.source import NightSource
from stgraph_kd.io.external.folders import OutputFolder


def test_files_are_matched_to_nights_and_namesakes_by_their_folder(tmp_path):
    names = (
        "C3+EOG/SC4001E0_PRED.npy",
        "majority/SC4001E0_PRED.npy",
        "SC4001E0_TRUE.npy",
        "p1_psg.csv",
        "psg.csv",
        "n1_yasa.csv",
        "n11.csv",
    )
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    nights = [
        tmp_path / name
        for name in ("SC4001E0-PSG.edf", "p1/psg.edf", "n1.edf", "n2.edf", "p2/psg.edf")
    ]
    folder = OutputFolder(tmp_path, nights)
    expected = [tmp_path / names[index] for index in (1, 3, 5)]
    sources = [NightSource(night, None, "") for night in nights]
    assert [folder.files_of(each) for each in sources[:4]] == [*([file] for file in expected), []]
    with pytest.raises(InputError, match=r"p2_psg\.csv"):
        folder.files_of(sources[4])
