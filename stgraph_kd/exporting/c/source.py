"""Renders a student's C source and header: three generated steps, and the loop that calls them."""

import copy
import math
import re
from collections.abc import Iterable
from importlib.metadata import version
from typing import NamedTuple

import jinja2
import numpy as np
import torch

from stgraph_kd.data.preprocessing import SAMPLES_PER_SECOND, Spectrogram
from stgraph_kd.exporting.c import self_test
from stgraph_kd.exporting.c.functions import Function, generate_function
from stgraph_kd.exporting.c.resampler import design_resampler
from stgraph_kd.exporting.c.steps import ChannelStep, EpochStep, FrameStep
from stgraph_kd.exporting.onnx_file import trace
from stgraph_kd.models.sleep_stgcn import SleepSTGCN
from stgraph_kd.sleep import EPOCH_SECONDS, FRAME_SAMPLES, FRAMES, STAGES
from stgraph_kd.staging import Stager, doubts
from stgraph_kd.staging.card import NEXT_STATE, OUTPUT, QUALITY, SETTLING_EPOCHS

# Fitted to GCC 12 at -O2 for a Cortex-M4, with what is used of newlib's libm.
_CODE_BYTES = 3400
_CODE_BYTES_PER_OPERATION = 32
_STACK_BYTES_BESIDE_TENSORS = 400
_STACK_MARGIN = 1.2


class Firmware(NamedTuple):
    """The text of the two C files, and the memory that they need."""

    header: str
    source: str
    #: The exact size of the state struct.
    state_bytes: int
    #: Estimates for a Cortex-M4.
    stack_bytes: int
    flash_bytes: int
    #: The stages that the self-test does not reach.
    untested: list[str]


@torch.no_grad()
def to_c(
    network: SleepSTGCN, stager: Stager, *, rate: int, header_name: str, int8: bool
) -> Firmware:
    """Generate the C header and source of a causal student, for a device at `rate` Hz.

    `stager` must hold the same network, since it gives the probabilities that the self-test
    expects.
    """
    network = copy.deepcopy(network).cpu().eval()
    functions, sizes = _generate_steps(network, int8)
    resampler = design_resampler(rate)
    test = self_test.compose_self_test(stager, rate)
    angles = 2 * np.pi * test.hertz / rate
    channels = len(network.spec.channels)
    # The ring buffer holds the filter's reach on each side, and the padding at an epoch's end. Its
    # length is a power of two.
    ring = 1 << (3 * resampler.reach).bit_length()
    # These count the four-byte fields of the state struct in student.h.jinja.
    per_frame = sizes["bands"] + (2 if sizes["tests"] else 0)
    per_channel = ring + FRAME_SAMPLES + FRAMES * per_frame + 2 * EPOCH_SECONDS + 4
    state_bytes = 4 * (channels * per_channel + sizes["rows"] * sizes["columns"] + 7)

    intermediates = (
        channels * (sizes["summary"] + sizes["tests"]) + sizes["rows"] * sizes["columns"]
    )
    stack_bytes = max(step.stack_bytes for step in functions) + 4 * intermediates
    stack_bytes += _STACK_BYTES_BESIDE_TENSORS

    card = stager.card
    prefix = c_prefix(header_name)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("stgraph_kd.exporting.c", "."),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    templates.filters["floats"] = _format_c_floats
    values = sizes | {
        "channels": [
            re.sub(r"[^\w .:+-]", "_", name, flags=re.ASCII) for name in network.spec.channels
        ],
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "version": version("stgraph_kd"),
        "identity": stager.digest,
        "about": _sanitise_comment(card.about),
        "stack_bytes": 256 * math.ceil(_STACK_MARGIN * stack_bytes / 256),
        "failures": [_sanitise_comment(failure) for failure in card.failures],
        "calibrated": card.calibrated is not False,
        "doubts": doubts,
        "log_amplitudes": np.log(np.ravel(card.typical)),
        "log_tolerances": np.log([doubts.tolerated_gain(card, name) for name in card.channels]),
        "settling_epochs": SETTLING_EPOCHS if network.spec.relative else 0,
        "rate": rate,
        "ring": ring,
        "header_name": header_name,
        "resampler": resampler,
        "montage": network.channel_graph.montage.tolist(),
        "includes": _without_duplicates(line for step in functions for line in step.includes),
        "helpers": _without_duplicates(helper for step in functions for helper in step.helpers),
        "functions": functions,
        "test": test,
        "tones": self_test,
        "oscillators": np.column_stack(
            [np.cos(angles), np.sin(angles), np.cos(test.phases), np.sin(test.phases)]
        ),
    }
    constants = sum(step.constant_bytes for step in functions) + 4 * len(resampler.taps)
    code = _CODE_BYTES + _CODE_BYTES_PER_OPERATION * sum(step.operations for step in functions)
    return Firmware(
        header=templates.get_template("student.h.jinja").render(values),
        source=templates.get_template("student.c.jinja").render(values),
        state_bytes=state_bytes,
        stack_bytes=stack_bytes,
        flash_bytes=constants + code,
        untested=[name for stage, name in enumerate(STAGES) if stage not in test.stages],
    )


def _generate_steps(network: SleepSTGCN, int8: bool) -> tuple[list[Function], dict[str, int]]:
    """Return the frame, channel and epoch steps in C, and the sizes of the arrays between them.

    They run once per frame of a channel, per epoch of a channel, and per epoch of all channels.
    """
    assert isinstance(network.front, Spectrogram)
    channels = len(network.spec.channels)
    frame_inputs = {"frame": torch.rand(1, FRAME_SAMPLES)}
    extremes = torch.rand(2, 1, FRAMES * FRAME_SAMPLES // SAMPLES_PER_SECOND)
    montage = {"montage": network.channel_graph.montage[:1].clone()} if channels > 1 else {}
    frame_outputs = {
        "power": torch.rand(FRAMES, network.spec.features),
        "highest": extremes[0],
        "lowest": extremes[1],
    }
    has_fixed_tests = bool(network.screen)
    if has_fixed_tests:
        frame_outputs["shapes"] = torch.rand(FRAMES, 2)
    channel_inputs = montage | frame_outputs
    summary, *scores = ChannelStep(network)(*channel_inputs.values())
    epoch_inputs = {
        "summaries": torch.rand(1, channels, len(summary)),
        "state": network.initial_state(),
    }
    if has_fixed_tests:
        epoch_inputs["scores"] = torch.rand(1, channels, len(scores[0]))
    channel_outputs = ["summary", "scores"] if has_fixed_tests else ["summary"]
    steps = (
        ("of_frame", FrameStep(network.front, has_fixed_tests), frame_inputs, list(frame_outputs)),
        ("of_channel", ChannelStep(network), channel_inputs, channel_outputs),
        ("of_epoch", EpochStep(network), epoch_inputs, [OUTPUT, QUALITY, NEXT_STATE]),
    )
    functions = [
        generate_function(trace(step, inputs, outputs, {}), name, int8=int8)
        for name, step, inputs, outputs in steps
    ]
    rows, columns = epoch_inputs["state"].shape
    sizes = {"bands": network.spec.features, "summary": len(summary), "rows": rows}
    return functions, sizes | {"columns": columns, "tests": sum(map(len, scores))}


def c_prefix(file_name: str) -> str:
    """Return the prefix of all public C names: the file's stem, so two students can be linked."""
    return re.sub(r"\W", "_", file_name.rpartition(".")[0])


def _sanitise_comment(text: str) -> str:
    """Replace the characters that could end a C comment, form a trigraph, or are not ASCII."""
    return re.sub(r"[^ -~]|\*|\?\?", "_", text)


def _format_c_floats(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.8e}f" for value in values)


def _without_duplicates(lines: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(lines))
