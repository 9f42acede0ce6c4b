from collections import Counter

import numpy as np
import pytest

from stgraph_kd import InputError, InputWarning
from stgraph_kd.io import read_night
from stgraph_kd.io.channels import CHANNEL_SETS
from stgraph_kd.io.montage import Montage
from tests.helpers.edf import sines, write_edf
from tests.helpers.signals import montage


@pytest.mark.filterwarnings("ignore::stgraph_kd.InputWarning")
def test_one_stored_mastoid_does_not_make_the_sides_differ():
    picks = montage(["C3-LER", "C4-LER", "A2-LER"]).pick(["C3-M2", "C4-M1"])
    assert [pick.substitute for pick in picks] == ["C3-LER", "C4-LER"]
    assert len(montage(["C3-LER", "A2-LER"]).pick(["C3-M2"])[0].terms) == 2


def test_derivations_are_computed_reversed_or_reported_as_substitutes(tmp_path):
    path = write_edf(tmp_path / "a.edf", ["EEG A2-CLE", "EEG C3-CLE", "Cz-Fpz", "C4-LER", "F3-F4"])
    night = read_night(path, channels=["C3-M2", "Fpz-Cz"])
    assert np.allclose(night.signals[:, 0].ravel(), sines(), atol=0.1)
    assert np.allclose(night.signals[:, 1].ravel(), -3 * sines(), atol=0.1)
    with pytest.warns(InputWarning, match="C4-LER is used as a substitute for C4-M1"):
        read_night(path, channels=["C4-M1"])
    with pytest.raises(InputError, match="lacks F3-M2"):
        read_night(path, channels=["F3-M2"])


@pytest.mark.filterwarnings("ignore")
def test_default_channels_of_a_clinical_export_are_its_derivations(shared):
    channels = read_night(shared / "recordings/nox-2min.edf").channels
    assert sorted(channels) == sorted(CHANNEL_SETS["6eeg+2eog"])


def test_every_isruc_channel_list_resolves_or_names_what_is_missing(shared):
    outcomes = Counter()
    for line in (shared / "recordings/isruc-channel-lists.tsv").read_text().splitlines()[1:]:
        nights, labels = line.split("\t")
        labels = tuple(labels.split(", "))
        montage = Montage("night", labels, (200,) * len(labels), ("",) * len(labels))
        try:
            picks = montage.pick(["6eeg+2eog"])
        except InputError as error:
            outcomes[str(error).split(".")[0]] += int(nights)
        else:
            assert not any(pick.substitute for pick in picks)
            assert sorted(montage.defaults()) == sorted(pick.name for pick in picks)
            outcomes["resolved"] += int(nights)
    assert outcomes == {"resolved": 109, "night lacks F3-M2, F4-M1": 1}
