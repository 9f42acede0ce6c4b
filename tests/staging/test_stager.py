import json
import tracemalloc

import numpy as np
import onnx
import pytest

import stgraph_kd
from stgraph_kd import InputError, InputWarning
from stgraph_kd.io import read_night
from stgraph_kd.io.night import open_night
from stgraph_kd.staging import Stager
from tests.helpers.nights import CHANNELS
from tests.helpers.paths import TESTS
from tests.helpers.signals import agreement, as_raw


@pytest.mark.parametrize("model", ["new", "format_3"])
def test_one_absurd_sample_costs_one_epoch_of_one_channel(run, night_epochs, model):
    stager = Stager(run if model == "new" else TESTS / model)
    usual = stager.probabilities(night_epochs)
    night_epochs[30, 0, 5] = 1e20
    assert agreement(stager.probabilities(night_epochs), usual) > 0.97
    assert agreement(stager.stage(as_raw(night_epochs)).probabilities, usual) > 0.97


def test_an_offset_changes_no_stage(stager, night_epochs):
    raw = as_raw(night_epochs).resample(128, verbose="error")
    usual = stager.stage(raw).probabilities
    raw.apply_function(lambda x: x + 0.3)
    np.testing.assert_allclose(stager.stage(raw).probabilities, usual, atol=0.05)


def test_a_channel_that_is_marked_bad_is_not_read(stager, night_epochs):
    raw = as_raw(night_epochs)
    raw.info["bads"] = ["C3-M2"]
    with pytest.warns(InputWarning, match="C3-M2 is (marked as bad|dead)"):
        staged = stager.stage(raw)
    night_epochs[:, 1] = 0
    np.testing.assert_allclose(staged.probabilities, stager.probabilities(night_epochs), atol=1e-3)


def test_pieces_of_a_recording_are_the_whole(strangers):
    opened = open_night(strangers / "sim1-001.edf", labelled=False)
    picks = opened.pick(["F3-M2", "C3-O1"])
    pieces = [piece.signals for piece in opened.read_in_pieces(picks, 7)]
    assert len(pieces) == 18
    np.testing.assert_array_equal(np.concatenate(pieces), opened.read(picks).signals)


def test_a_longer_recording_is_staged_in_no_more_memory(run, tmp_path):
    def peak(hours):
        folder = stgraph_kd.simulate(
            tmp_path / str(hours), subjects=1, hours=hours, channels=CHANNELS
        )
        stager = Stager(run)
        tracemalloc.start()
        stager.stage(folder / "sim0-001.edf")
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    # Read whole, the longer one's samples alone would take 115 MB.
    assert peak(20) < peak(4) + 15e6


def test_a_raw_object_is_staged_as_its_file_and_takes_the_annotations(run, night, raw):
    stager = Stager(run)
    staged = stager.stage(raw)
    np.testing.assert_allclose(staged.probabilities, stager.stage(night).probabilities, atol=1e-3)
    assert np.array_equal(
        read_night(raw.set_annotations(staged.to_annotations())).stages, staged.stages
    )
    assert set(staged.to_yasa()) <= {"WAKE", "N1", "N2", "N3", "REM"}


def test_flat_epochs_are_unscored_and_a_dead_electrode_is_left_out(run, raw):
    whole = Stager(run).stage(raw).stages
    raw[:, 128 * 300 : 128 * 360] = 0
    raw[0, :] = 3e-4
    with pytest.warns(InputWarning, match="flat|dead"):
        staged = Stager(run).stage(raw)
    assert "F3-M2 is dead, and is left out" in " ".join(staged.doubts)
    assert np.flatnonzero(staged.stages < 0).tolist() == [10, 11]
    assert np.mean(staged.stages == whole) > 0.75


def test_a_missing_channel_is_refused_by_name_and_another_label_can_be_given(run, raw):
    expected = Stager(run).stage(raw).stages
    raw.rename_channels({"O1-M2": "back"})
    with pytest.raises(InputError, match="lacks O1-M2"):
        Stager(run).stage(raw)
    assert np.array_equal(Stager(run, channels=["O1-M2=back"]).stage(raw).stages, expected)


def test_damaged_foreign_and_newer_models_are_told_apart(run, tmp_path):
    def refused(content, reason):
        (tmp_path / "m.onnx").write_bytes(content)
        with pytest.raises(InputError, match=reason):
            Stager(tmp_path / "m.onnx")

    model = onnx.load(run / "student.onnx")
    refused(model.SerializeToString()[:5000], "damaged")
    head = next(each for each in model.graph.initializer if each.name.endswith("head.bias"))
    head.raw_data = np.arange(5, dtype=np.float32).tobytes()
    refused(model.SerializeToString(), "fails its own check")
    model.metadata_props[0].value = json.dumps({"format": 99})
    refused(model.SerializeToString(), "Upgrade")
    del model.metadata_props[:]
    refused(model.SerializeToString(), "not one that stgraph_kd exported")


def test_signals_and_features_are_not_mistaken_for_each_other(run, features):
    with pytest.raises(InputError, match=r"reads signals, but .* holds 5 features"):
        Stager(run).stage(features / "s0.npz")
