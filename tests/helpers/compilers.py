"""A mark that runs a test with each of torch's compilers."""

from functools import partial

import pytest
import torch

# The default backend compiles C++, which takes too long for the quick tests.
each_compiler = pytest.mark.parametrize(
    "compiler",
    [
        pytest.param(torch.jit.script, id="script"),
        pytest.param(partial(torch.compile, backend="aot_eager"), id="compile"),
        pytest.param(torch.compile, id="inductor", marks=pytest.mark.slow),
    ],
)
