import re
import subprocess

import numpy as np
import pytest

import stgraph_kd
from stgraph_kd import InputError
from stgraph_kd.staging import Stager
from tests.firmware import STRICT, compile_here, emulate
from tests.helpers.devices import at_rate, causal_run, needs_gcc, streamed
from tests.helpers.nights import CHANNELS
from tests.helpers.paths import TESTS


@needs_gcc
@pytest.mark.parametrize(("rate", "int8"), [(256, False), (100, True)])
@pytest.mark.slow
def test_c_stages_as_python_does(causal, device_samples, tmp_path, rate, int8):
    source, header = stgraph_kd.export(causal, tmp_path / "student.c", rate=rate, int8=int8)
    model, _ = stgraph_kd.export(causal, tmp_path / "student.onnx", int8=int8)
    samples = at_rate(device_samples, rate)
    expected = streamed(model, samples, rate)
    samples[1, 5] = np.nan if int8 else samples[1, 5]
    found = compile_here(source, "-fsanitize=address,undefined", "-fno-sanitize-recover")(samples)
    assert np.mean(found.argmax(1) == expected.argmax(1)) > 0.98
    assert np.median(np.abs(found - expected).max(1)) < 2e-3
    assert np.flatnonzero(~found.any(1)).tolist() == [60, 61, 62]
    assert "F3-M2, C3-M2" in header.read_text()


@needs_gcc
@pytest.mark.slow
def test_c_takes_nan_on_an_offset_and_says_what_a_stream_says(causal, device_samples, tmp_path):
    source, _ = stgraph_kd.export(causal, tmp_path / "student.c", rate=128)
    samples = at_rate(device_samples - 300, 128)
    stage = compile_here(source)
    usual = stage(samples)
    on_offset = samples + 300_000
    on_offset[1, 80 * 30 * 128 + 99] = np.nan
    assert np.mean(stage(on_offset).argmax(1) == usual.argmax(1)) > 0.98
    assert stage(on_offset)[80].any()

    status = compile_here(source, firmware=TESTS / "firmware/status.c")(samples)
    stream = Stager(causal).stream()
    for epoch, row in zip(device_samples.reshape(2, -1, 3000).swapaxes(0, 1), status, strict=True):
        stream.push(epoch)
        assert row[:3].tolist() == [
            stream.is_settled,
            *(n in stream.channels_used for n in CHANNELS[:2]),
        ]
        assert row[3:] == pytest.approx(stream.quality, abs=0.1)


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


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No input of the self-test")
def test_a_student_of_format_1_runs_on_a_cortex_m4(tmp_path):
    source, _ = stgraph_kd.export(
        TESTS / "format_1_models/stgcn-causal", tmp_path / "student.c", rate=200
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


@needs_gcc
@pytest.mark.slow
def test_two_students_link_into_one_strict_firmware_that_reports_doubts(causal, tmp_path):
    band, header = stgraph_kd.export(causal, tmp_path / "band.c", rate=100)
    ring, _ = stgraph_kd.export("sleep-edf-live", tmp_path / "ear-bud.c", rate=250)
    assert "#pragma" not in band.read_text() and "MIT AND Apache-2.0" in header.read_text()
    assert f'BAND_ID "{Stager(causal).digest}"' in header.read_text()
    files = TESTS / "firmware/two_students.c", band, ring
    build = ["gcc", *STRICT, "-O1", "-I", tmp_path, *files, "-lm", "-o", tmp_path / "both"]
    subprocess.run(build, check=True)
    assert subprocess.check_output([tmp_path / "both"], text=True).split() == ["0", "0", "1", "2"]
    fast = subprocess.run([*build, "-ffast-math"], capture_output=True, text=True, check=False)
    assert "without -ffast-math" in fast.stderr
