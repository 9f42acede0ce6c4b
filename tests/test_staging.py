import csv
import json
import shutil
import subprocess
import sys

import mne
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import stgraph_kd
from stgraph_kd import InputError, InputWarning
from stgraph_kd.exporting.deployed import DeployedNetwork
from stgraph_kd.io import read_night
from stgraph_kd.models import load_network
from stgraph_kd.staging import Stager
from tests.conftest import CHANNELS


@pytest.fixture
def night(strangers):
    return strangers / "sim1-001.edf"


@pytest.fixture
def raw(night):
    return mne.io.read_raw_edf(night, preload=True, verbose="error")


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_command_writes_all_forms_without_importing_torch(run, night, tmp_path):
    code = (
        "import sys; from stgraph_kd.cli import main; main(sys.argv[1:]); assert 'torch' not in "
        "sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", code, "stage", run, night, "--out", tmp_path, "--edf", "--picture"],
        check=True,
    )
    table, staged = rows(tmp_path / "sim1-001.csv"), Stager(run).stage(night)
    assert ",".join(table[0]) == "epoch,onset,stage,p_W,p_N1,p_N2,p_N3,p_REM,time,confidence,review"
    assert (table[-1]["onset"], table[-1]["time"]) == ("3570", "2020-01-01T23:59:30")
    assert [row["stage"] for row in table] == staged.names
    assert np.array_equal(
        read_night(night, tmp_path / "sim1-001.predicted.edf").stages, staged.stages
    )
    assert (tmp_path / "sim1-001.predicted.png").read_bytes().startswith(b"\x89PNG")
    assert (
        float(rows(tmp_path / "sleep_statistics.csv")[0]["total_sleep"])
        == staged.statistics["total_sleep"]
    )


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
    raw._data[:, 128 * 300 : 128 * 360] = 0
    raw._data[0] = 3e-4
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


@pytest.mark.filterwarnings("ignore:.*C3-M2 is not EEG")
def test_an_amplitude_far_from_the_training_data_is_flagged(run, raw):
    raw._data[1] *= 15
    with pytest.warns(InputWarning, match="amplitude of C3-M2"):
        assert Stager(run).stage(raw).doubts


def test_lights_come_from_the_user_or_from_annotations(run, raw):
    stager = Stager(run)
    assert stager.stage(raw, lights_off="23:10", lights_on="06:00").in_bed == slice(20, 120)
    assert stager.stage(raw, lights_off="22:00", lights_on=600).statistics["time_in_bed"] == 10
    raw.set_annotations(mne.Annotations([60, 3000], 0, ["Lights off", "Lights on"]))
    assert stager.stage(raw).in_bed == slice(2, 100)


def test_no_file_stops_or_overwrites_another(run, night, tmp_path):
    for name in ("a/n.edf", "b/n.edf", "c/N.edf", "c/=1+1.edf", "c/scored.edf"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(night, tmp_path / name)
    (tmp_path / "a/bad.edf").write_text("nothing")
    out = tmp_path / "c"
    (out / "scored.csv").write_text("W\n")
    first = stgraph_kd.stage(run, [tmp_path / "a", tmp_path / "b"], out)
    assert [path.name for path in first.failed] == ["bad.edf"]
    later = stgraph_kd.stage(run, [out, tmp_path / "b"], out)
    assert sorted(path.stem for path in (first.written | later.written).values()) == [
        "=1+1",
        "b_n",
        "c_N",
        "c_scored",
        "n",
    ]
    assert (out / "scored.csv").read_text() == "W\n"
    assert stgraph_kd.stage(run, out, out).written.items() <= later.written.items()
    assert sorted(row["night"] for row in rows(out / "sleep_statistics.csv"))[0] == "'=1+1"


def test_a_models_stages_never_become_labels(run, night, tmp_path):
    stgraph_kd.stage(run, shutil.copy(night, tmp_path), tmp_path, edf=True)
    with pytest.raises(InputError, match="no scored epoch"):
        stgraph_kd.train(tmp_path, tmp_path / "run")


@pytest.mark.usefixtures("no_report")
def test_streaming_equals_the_whole_night_and_torch(run, cohort, night, tmp_path):
    stgraph_kd.train(cohort, tmp_path, causal=True, passes=3, teacher_width=8, channel_dropout=0.3)
    stager, signals = Stager(tmp_path), read_night(night, channels=CHANNELS).signals
    signals[30:33] = 0
    stream = stager.stream()
    names, probabilities = zip(*map(stream.push, signals), strict=True)
    np.testing.assert_allclose(probabilities, stager.probabilities(signals), atol=1e-4)
    in_torch = DeployedNetwork(load_network(tmp_path / "student.safetensors"))(
        torch.from_numpy(signals)
    )[0]
    np.testing.assert_allclose(probabilities, in_torch.detach(), atol=1e-4)
    assert names[31] == "?"
    with pytest.raises(InputError, match="shape"):
        stream.push(signals[0, :2])
    with pytest.raises(InputError, match="causal=True"):
        Stager(run).stream()


def test_the_reference_files_hold_for_plain_onnx_runtime(run, tmp_path):
    model, reference = stgraph_kd.export(run, tmp_path / "device.onnx")
    arrays = np.load(reference)
    answer = onnxruntime.InferenceSession(model).run(None, {"signals": arrays["signals"]})[0]
    np.testing.assert_allclose(answer, arrays["probabilities"], atol=1e-5)
    assert arrays["probabilities"].std(0).max() > 0.01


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
