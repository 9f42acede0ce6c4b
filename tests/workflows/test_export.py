import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import stgraph_kd
from stgraph_kd import InputError
from tests.helpers.paths import TESTS


@pytest.mark.slow
def test_an_int8_file_is_smaller_and_is_evaluated_without_those_it_has_seen(
    run, cohort, tmp_path, monkeypatch
):
    small, _ = stgraph_kd.export(run, tmp_path / "small.onnx", int8=True)
    assert small.stat().st_size < (run / "student.onnx").stat().st_size - 9000
    full = stgraph_kd.evaluate(run, cohort, tmp_path / "full", report=False)
    rounded = stgraph_kd.evaluate(small, cohort, tmp_path / "rounded", report=False)
    assert rounded["left_out"] == full["left_out"] != []
    assert rounded["student"]["accuracy"] == pytest.approx(full["student"]["accuracy"], abs=0.03)

    monkeypatch.setenv("STGRAPH_KD_CACHE", str(tmp_path / "another machine"))
    with pytest.raises(InputError, match="trained_in=RUN"):
        stgraph_kd.evaluate(small, cohort)
    with pytest.raises(InputError, match="is not the student of"):
        stgraph_kd.evaluate(small, cohort, trained_in=TESTS / "format_2")
    told = stgraph_kd.evaluate(small, cohort, tmp_path / "told", trained_in=run, report=False)
    assert told["left_out"]


def test_a_plain_export_imports_no_torch(run, tmp_path):
    code = "import sys, stgraph_kd as s; s.export(*sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, run, tmp_path / "a.onnx"], check=True)


def test_the_reference_file_fails_a_port_that_forgets_the_state(causal, tmp_path):
    import onnxruntime

    model, reference = stgraph_kd.export(causal, tmp_path / "band.onnx")
    session, reference = onnxruntime.InferenceSession(model), np.load(reference)
    first, state = session.run(None, {"signals": reference["signals"]})
    np.testing.assert_allclose(first, reference["probabilities"], atol=1e-3)
    feed = {"signals": reference["next_signals"]}
    right, forgetful = (session.run(None, feed | own)[0] for own in ({"state": state}, {}))
    np.testing.assert_allclose(right, reference["next_probabilities"], atol=1e-3)
    assert np.abs(forgetful - reference["next_probabilities"]).max() > 0.01


def test_export_repeats_itself_and_overwrites_no_other_reference(run, tmp_path):
    assert stgraph_kd.export(run, tmp_path / "a.onnx") == stgraph_kd.export(
        run, tmp_path / "a.onnx"
    )
    (tmp_path / "b.reference.npz").write_text("mine")
    with pytest.raises(InputError, match="holds something else"):
        stgraph_kd.export(run, tmp_path / "b.onnx")
    assert (tmp_path / "b.reference.npz").read_text() == "mine" and not (
        tmp_path / "b.onnx"
    ).exists()


def test_the_reference_files_hold_for_plain_onnx_runtime(run, tmp_path):
    model, reference = stgraph_kd.export(run, tmp_path / "device.onnx")
    arrays = np.load(reference)
    answer = onnxruntime.InferenceSession(model).run(None, {"signals": arrays["signals"]})[0]
    np.testing.assert_allclose(answer, arrays["probabilities"], atol=1e-5)
    assert arrays["probabilities"].std(0).max() > 0.01
