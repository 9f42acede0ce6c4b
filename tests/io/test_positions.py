import mne
import numpy as np
import pytest

from stgraph_kd import InputError
from stgraph_kd.io import channel_positions, read_night
from stgraph_kd.io.positions import channel_distances
from tests.helpers.signals import raw_of


@pytest.mark.filterwarnings("ignore::stgraph_kd.InputWarning")
@pytest.mark.parametrize("cap", ["GSN-HydroCel-129", "biosemi128", "colin27_1005"])
def test_a_cap_gets_its_own_positions(cap):
    places = mne.channels.make_standard_montage(cap).get_positions()["ch_pos"]
    labels = [name for name in places if name[0] not in "NM"][-250:]
    if cap == "colin27_1005":
        labels = [name for name in labels if name not in ("A1", "A2", "T3", "T4", "T5", "T6")]
    night = read_night(raw_of(labels))
    assert len(night.channels) == len(labels)
    theirs = np.array([places[label] for label in labels])
    ours = channel_positions(night.channels)
    assert all(np.corrcoef(ours[:, axis], theirs[:, axis])[0, 1] > 0.97 for axis in range(3))
    if cap != "colin27_1005":
        with pytest.raises(InputError, match="lacks E1, C3"):
            read_night(raw_of(labels), channels=["E1", "C3"])


@pytest.mark.filterwarnings("ignore::stgraph_kd.InputWarning")
def test_a_part_of_a_cap_is_asked_about():
    raw = raw_of(["E1", "E2", "E36", "E104"])
    with pytest.raises(InputError, match="Where do they lie"):
        read_night(raw)
    assert read_night(raw, channels=["C3=E36", "EGI128:E1=E1"]).channels == ("C3", "EGI128:E1")


def test_distances_come_from_the_scalp_and_not_from_the_order():
    distances = channel_distances(["F3-M2", "O1-M2", "C3-M2", "mystery"])
    assert distances[0, 2] < distances[0, 1]
    assert (distances[3, :3] == 1).all()
