import re
import shutil

import numpy as np
import pytest

import stgraph_kd
from stgraph_kd import InputError, InputWarning
from stgraph_kd.cli import main
from stgraph_kd.io import find_nights, read_night
from stgraph_kd.io.label_check import NO_FIT_MESSAGE, find_label_mismatch, label_check_features
from stgraph_kd.sleep import N1, N2, N3, REM, UNSCORED, W


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels") / "nights"
    return stgraph_kd.simulate(folder, subjects=4, hours=6, channels=["C3-M2"])


def read(folder, number):
    return read_night(folder / f"sim0-00{number}.edf", folder / f"sim0-00{number}.txt")


@pytest.fixture(scope="module")
def night(nights):
    found = read(nights, 1)
    return label_check_features(found), found.stages


@pytest.fixture
def shifted(nights, tmp_path):
    folder = shutil.copytree(nights, tmp_path / "shifted")
    labels = folder / "sim0-002.txt"
    labels.write_text("\n".join(np.roll(labels.read_text().split(), 3)))
    return folder


@pytest.mark.parametrize(("shift", "said"), [(1, "1 epoch:.*30 s earlier"), (-120, "3600 s later")])
def test_a_shift_is_named_with_its_size_and_direction(night, shift, said):
    evidence, stages = night
    assert find_label_mismatch(evidence, stages) is None
    assert re.search(said, find_label_mismatch(evidence, np.roll(stages, shift)))


@pytest.mark.parametrize(("cut", "lost", "said"), [(300, 7, "later"), (420, -40, "earlier")])
def test_a_slip_is_named_with_its_size_and_place(night, cut, lost, said):
    evidence, stages = night
    slipped = np.r_[stages[:cut], stages[cut + lost :], [UNSCORED] * 7][: len(stages)]
    misfit = find_label_mismatch(evidence, slipped)
    found = re.search(rf"slip by {abs(lost)} epochs near epoch (\d+).* after it .* {said}", misfit)
    assert abs(int(found[1]) - cut) <= 45


def test_another_nights_labels_and_a_wrong_coding(night, nights):
    evidence, stages = night
    assert find_label_mismatch(evidence, read(nights, 2).stages) == NO_FIT_MESSAGE
    swapped = np.array([W, N1, N2, REM, N3])[stages]
    assert "--coding" in find_label_mismatch(evidence, swapped)


def test_features_of_unknown_meaning_still_show_a_wrong_coding(night):
    evidence, stages = night
    evidence = evidence.copy()
    evidence[:, 0] = np.nan
    assert find_label_mismatch(evidence, stages) is None
    assert "--coding" in find_label_mismatch(evidence, np.array([W, N1, N3, N2, REM])[stages])


def test_a_night_that_cannot_tell_passes(night):
    evidence, stages = night
    assert find_label_mismatch(evidence[:40], stages[40:80]) is None
    assert find_label_mismatch(evidence, np.full_like(stages, N2)) is None
    assert find_label_mismatch(evidence, np.full_like(stages, UNSCORED)) is None
    assert find_label_mismatch(np.zeros_like(evidence), stages) is None


def test_hours_of_a_dead_channel_raise_no_alarm(nights):
    found = read(nights, 1)
    found.signals[300:] = 0
    assert find_label_mismatch(label_check_features(found), found.stages) is None


@pytest.mark.slow
def test_a_shifted_night_stops_a_run_unless_it_is_skipped_or_trusted(shifted, tmp_path):
    options = {"method": "scratch", "passes": 1}
    with pytest.raises(InputError, match=r"sim0-002.edf: .*shifted by 3.*trust_labels=True"):
        stgraph_kd.train(shifted, tmp_path / "stopped", **options)
    for option, people in (("skip_bad", 3), ("trust_labels", 4)):
        with pytest.warns(InputWarning, match="shifted by 3"):
            results = stgraph_kd.train(
                shifted, tmp_path / option, report=False, **options, **{option: True}
            )
        assert sum(map(len, results["split"].values())) == people
    with pytest.raises(InputError, match="shifted by 3"):
        stgraph_kd.evaluate(tmp_path / "skip_bad", shifted / "sim0-002.edf", skip_bad=False)


def test_inspect_names_it_and_draws_it_first(shifted, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inspection.html").write_text("mine")
    main(["inspect", str(shifted), "--picture"])
    said = capsys.readouterr().out
    assert re.search(r"Unusable:\n.*sim0-002.edf: its labels are shifted by 3", said)
    assert (tmp_path / "inspection.html").read_text() == "mine"
    page = (tmp_path / "inspection-2.html").read_text()
    assert re.findall(r"<h2>sim0-00(\d)", page) == ["2", "1", "3", "4"]
    assert page.count("data:image/png") == 4


@pytest.mark.slow
def test_real_nights_raise_no_alarm_and_their_shifts_are_found(shared):
    for source in find_nights(shared / "sleep-edf-bands"):
        opened = source.open()
        evidence = label_check_features(opened.read(opened.pick(None)), opened.feature_names)
        assert find_label_mismatch(evidence, opened.stages) is None, source.name
        assert "by 1 epoch" in find_label_mismatch(evidence, np.roll(opened.stages, -1)), (
            source.name
        )
