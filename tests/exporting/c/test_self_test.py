import subprocess

import numpy as np
import pytest

import stgraph_kd
from stgraph_kd.exporting.c.self_test import compose_self_test
from stgraph_kd.staging import Stager
from tests.firmware import compile_here, emulate
from tests.helpers.devices import needs_gcc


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


@pytest.mark.slow
@pytest.mark.parametrize("rate", [100, 125, 128, 200, 250, 256, 500])
def test_the_self_test_passes_on_a_cortex_m4_at_every_rate(causal, tmp_path, rate):
    source, _ = stgraph_kd.export(causal, tmp_path / "student.c", rate=rate)
    assert emulate(source).self_test_failures == 0
