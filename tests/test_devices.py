"""A causal student in streams, in pieces, in eight bits and in C."""

import re
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soxr

import stgraph_kd
from stgraph_kd import InputError
from stgraph_kd.exporting.c.resampler import design_resampler
from stgraph_kd.exporting.c.self_test import compose_self_test
from stgraph_kd.io import read_night
from stgraph_kd.io.night import open_night
from stgraph_kd.staging import Stager
from tests.conftest import CHANNELS
from tests.firmware import STRICT, compile_here, emulate

HERE = Path(__file__).parent
TWO = CHANNELS[:2]
needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="there is no gcc")


def causal_run(cohort, run, out, channels):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stgraph_kd.report.page.write_report", lambda *_: None)
        stgraph_kd.train(
            cohort, out, teacher=run, causal=True, student_channels=channels, passes=60
        )
    return out


@pytest.fixture(scope="module")
def causal(cohort, run, tmp_path_factory):
    return causal_run(cohort, run, tmp_path_factory.mktemp("causal") / "run", TWO)


@pytest.fixture(scope="module")
def signals(strangers):
    """[channel, sample] at 100 Hz, with an offset, a lost electrode and a stretch of noise."""
    night = read_night(strangers / "sim1-001.edf", channels=TWO).signals
    night[30:40, 0] = 0
    night[60:63] = np.random.default_rng(0).normal(0, 20, (3, 2, 3000))
    return night.swapaxes(0, 1).reshape(2, -1) + 300


def at_rate(signals, rate):
    return np.ascontiguousarray(soxr.resample(signals.T, 100, rate).T)


def streamed(model, samples, rate, cuts=()):
    stream = Stager(model).stream(rate)
    epochs = [each for chunk in np.split(samples, cuts, 1) for each in stream.feed(chunk)]
    return np.array([probabilities for _, probabilities in epochs + stream.close()])


@pytest.mark.parametrize("rate", [100, 128, 250.5])
def test_a_stream_takes_chunks_of_any_length_at_the_devices_rate(causal, signals, rate):
    samples = at_rate(signals, rate)
    cuts = np.sort(np.random.default_rng(0).integers(samples.shape[1], size=300))
    epochs = soxr.resample(samples.T, rate, 100).T.reshape(2, -1, 3000).swapaxes(0, 1)
    whole = Stager(causal).probabilities(epochs)
    np.testing.assert_allclose(streamed(causal, samples, rate, [0, 1, 2, *cuts]), whole, atol=1e-3)
    assert np.flatnonzero(~whole.any(1)).tolist() == [60, 61, 62]


def test_a_stream_recovers_by_itself_and_says_how_it_is(causal, signals):
    night = signals.reshape(2, -1, 3000).swapaxes(0, 1)
    stream = Stager(causal).stream()
    states = []
    for epoch in np.concatenate([night, np.zeros((60, 2, 3000))]):
        stream.push(epoch)
        states.append((stream.is_settled, stream.channels_used))
    assert states[20] == (False, list(TWO)) and states[35] == (False, ["C3-M2"])
    assert states[61] == (True, []) and states[100] == (True, list(TWO))
    assert states[130] == (True, []) and states[-1] == (False, [])

    two_hours = np.concatenate([night, night])
    fresh = Stager(causal).probabilities(two_hours).argmax(1)
    second_night = np.array([stream.push(epoch)[1] for epoch in 4 * two_hours]).argmax(1)
    assert np.mean(second_night[120:] == fresh[120:]) > 0.9


def test_a_stream_refuses_what_it_cannot_place(causal):
    stream = Stager(causal).stream(256)
    with pytest.raises(InputError, match=r"\[2 channels, any length\]"):
        stream.feed(np.zeros((10, 2)))
    with pytest.raises(InputError, match="Use feed"):
        stream.push(np.zeros((2, 3000)))
    assert stream.close() == []
    with pytest.raises(InputError, match="closed"):
        stream.feed(np.zeros((2, 10)))


def test_a_first_state_of_the_earlier_shape_still_starts_a_night(causal, signals):
    import onnxruntime

    session = onnxruntime.InferenceSession(causal / "student.onnx")
    feed = {"signals": signals[None, :, :3000]}
    expected, state = session.run(None, feed)
    zeros = np.zeros((8, state.shape[1]), np.float32)
    np.testing.assert_array_equal(session.run(None, feed | {"state": zeros})[0], expected)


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


@pytest.mark.parametrize("rate", [125, 128, 200, 250, 256, 500, 1000])
def test_the_resampler_is_flat_and_lets_nothing_fold_in(rate):
    up, down, half = design_resampler(rate)
    taps = np.r_[half[:0:-1], half]
    hertz = np.fft.rfftfreq(2**16, 1 / (up * rate))
    decibels = 20 * np.log10(np.abs(np.fft.rfft(taps, 2**16)) / up + 1e-12)
    assert rate * up == 100 * down
    assert np.abs(decibels[hertz <= 40]).max() < 0.1 and decibels[hertz >= 60].max() < -60


@needs_gcc
@pytest.mark.parametrize(("rate", "int8"), [(256, False), (100, True)])
@pytest.mark.slow
def test_c_stages_as_python_does(causal, signals, tmp_path, rate, int8):
    source, header = stgraph_kd.export(causal, tmp_path / "student.c", rate=rate, int8=int8)
    model, _ = stgraph_kd.export(causal, tmp_path / "student.onnx", int8=int8)
    samples = at_rate(signals, rate)
    expected = streamed(model, samples, rate)
    samples[1, 5] = np.nan if int8 else samples[1, 5]
    found = compile_here(source, "-fsanitize=address,undefined", "-fno-sanitize-recover")(samples)
    assert np.mean(found.argmax(1) == expected.argmax(1)) > 0.98
    assert np.median(np.abs(found - expected).max(1)) < 2e-3
    assert np.flatnonzero(~found.any(1)).tolist() == [60, 61, 62]
    assert "F3-M2, C3-M2" in header.read_text()


@needs_gcc
@pytest.mark.slow
def test_c_takes_nan_on_an_offset_and_says_what_a_stream_says(causal, signals, tmp_path):
    source, _ = stgraph_kd.export(causal, tmp_path / "student.c", rate=128)
    samples = at_rate(signals - 300, 128)
    stage = compile_here(source)
    usual = stage(samples)
    on_offset = samples + 300_000
    on_offset[1, 80 * 30 * 128 + 99] = np.nan
    assert np.mean(stage(on_offset).argmax(1) == usual.argmax(1)) > 0.98
    assert stage(on_offset)[80].any()

    status = compile_here(source, firmware=HERE / "firmware/status.c")(samples)
    stream = Stager(causal).stream()
    for epoch, row in zip(signals.reshape(2, -1, 3000).swapaxes(0, 1), status, strict=True):
        stream.push(epoch)
        assert row[:3].tolist() == [stream.is_settled, *(n in stream.channels_used for n in TWO)]
        assert row[3:] == pytest.approx(stream.quality, abs=0.1)


@needs_gcc
@pytest.mark.slow
def test_the_self_test_reaches_every_stage_and_fails_for_a_wrong_weight(causal, tmp_path):
    assert compose_self_test(Stager(causal), 128).stages == [-1, 0, 1, 2, 3, 4]
    source, _ = stgraph_kd.export(causal, tmp_path / "student.c", rate=128)
    text = source.read_text()
    first = text.index("{", text.index("head_bias")) + 1
    source.write_text(f"{text[:first]} 3 + {text[first:]}")
    with pytest.raises(subprocess.CalledProcessError):
        compile_here(source)(np.zeros((2, 1)))


def test_what_c_cannot_be_is_refused_with_the_way_out(run, causal, tmp_path):
    for folder, name, options, reason in (
        (run, "a.c", {"rate": 256}, "causal=True"),
        (causal, "a.c", {}, "Give `rate`"),
        (causal, "a.c", {"rate": 64}, "from 100"),
        (causal, 'a".c', {"rate": 256}, "letters and digits"),
        (causal, "a.onnx", {"rate": 256}, "Leave `rate` out"),
    ):
        with pytest.raises(InputError, match=reason):
            stgraph_kd.export(folder, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("no_report")
@pytest.mark.slow
def test_an_int8_file_is_smaller_and_is_evaluated_without_those_it_has_seen(
    run, cohort, tmp_path, monkeypatch
):
    small, _ = stgraph_kd.export(run, tmp_path / "small.onnx", int8=True)
    assert small.stat().st_size < (run / "student.onnx").stat().st_size - 9000
    full = stgraph_kd.evaluate(run, cohort, tmp_path / "full")
    rounded = stgraph_kd.evaluate(small, cohort, tmp_path / "rounded")
    assert rounded["left_out"] == full["left_out"] != []
    assert rounded["student"]["accuracy"] == pytest.approx(full["student"]["accuracy"], abs=0.03)

    monkeypatch.setenv("STGRAPH_KD_CACHE", str(tmp_path / "another machine"))
    with pytest.raises(InputError, match="trained_in=RUN"):
        stgraph_kd.evaluate(small, cohort)
    with pytest.raises(InputError, match="is not the student of"):
        stgraph_kd.evaluate(small, cohort, trained_in=HERE / "format_2")
    assert stgraph_kd.evaluate(small, cohort, tmp_path / "told", trained_in=run)["left_out"]


def test_a_plain_export_imports_no_torch(run, tmp_path):
    code = "import sys, stgraph_kd as s; s.export(*sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, run, tmp_path / "a.onnx"], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("rate", [100, 125, 128, 200, 250, 256, 500])
def test_the_self_test_passes_on_a_cortex_m4_at_every_rate(causal, tmp_path, rate):
    source, _ = stgraph_kd.export(causal, tmp_path / "student.c", rate=rate)
    assert emulate(source).self_test_failures == 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No input of the self-test")
def test_a_student_of_format_1_runs_on_a_cortex_m4(tmp_path):
    source, _ = stgraph_kd.export(
        HERE / "format_1_models/stgcn-causal", tmp_path / "student.c", rate=200
    )
    assert emulate(source).self_test_failures == 0


@pytest.mark.slow
@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.filterwarnings("ignore:No input of the self-test")
def test_one_channel_fits_a_small_chip_as_export_says(cohort, run, tmp_path, int8, capsys):
    one = causal_run(cohort, run, tmp_path / "run", CHANNELS[:1])
    source, _ = stgraph_kd.export(one, tmp_path / "student.c", rate=256, int8=int8)
    flash, state, stack = map(float, re.findall(r"([\d.]+) kB", capsys.readouterr().err)[-3:])
    chip = emulate(source)
    assert chip.self_test_failures == 0
    # The emulator counts instructions, so this does not depend on the machine.
    assert chip.flash <= 48_000 and chip.ram <= 16_000 and chip.instructions <= 5_000_000
    assert (chip.flash, chip.stack) == pytest.approx((1000 * flash, 1000 * stack), rel=0.1)
    assert chip.state == pytest.approx(1000 * state, abs=50)


def test_a_stream_doubts_a_wrong_unit_and_a_lost_electrode(causal, signals):
    night = signals.reshape(2, -1, 3000).swapaxes(0, 1)[:28]
    doubts = []
    for gains in ([1, 1], [1000, 0]):
        stream = Stager(causal).stream()
        for epoch in night:
            stream.push(epoch * np.array(gains)[:, None])
        doubts.append(" ".join(stream.doubts))
    assert doubts[0] == ""
    assert "amplitude of F3-M2" in doubts[1] and "C3-M2 was flat or not EEG in 100 %" in doubts[1]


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


@needs_gcc
@pytest.mark.slow
def test_two_students_link_into_one_strict_firmware_that_reports_doubts(causal, tmp_path):
    band, header = stgraph_kd.export(causal, tmp_path / "band.c", rate=100)
    ring, _ = stgraph_kd.export("sleep-edf-live", tmp_path / "ear-bud.c", rate=250)
    assert "#pragma" not in band.read_text() and "MIT AND Apache-2.0" in header.read_text()
    assert f'BAND_ID "{Stager(causal).digest}"' in header.read_text()
    files = HERE / "firmware/two_students.c", band, ring
    build = ["gcc", *STRICT, "-O1", "-I", tmp_path, *files, "-lm", "-o", tmp_path / "both"]
    subprocess.run(build, check=True)
    assert subprocess.check_output([tmp_path / "both"], text=True).split() == ["0", "0", "1", "2"]
    fast = subprocess.run([*build, "-ffast-math"], capture_output=True, text=True, check=False)
    assert "without -ffast-math" in fast.stderr
