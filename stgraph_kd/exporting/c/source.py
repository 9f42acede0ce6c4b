"""A student's C source and header: three generated steps, and the loop that feeds them."""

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
_CODE_BYTES_OF_AN_OPERATION = 32
_STACK_BYTES_BESIDE_TENSORS = 400
_STACK_MARGIN = 1.2


class Firmware(NamedTuple):
    header: str
    source: str
    #: Exact.
    state_bytes: int
    #: Estimates.
    stack_bytes: int
    flash_bytes: int
    #: The stages that the self-test does not reach.
    untested: list[str]


@torch.no_grad()
def to_c(
    network: SleepSTGCN, stager: Stager, *, rate: int, header_name: str, int8: bool
) -> Firmware:
    """`stager` has the same network, and gives the answers that the self-test expects."""
    network = copy.deepcopy(network).cpu().eval()
    functions, sizes = _generate_steps(network, int8)
    resampler = design_resampler(rate)
    test = self_test.compose_self_test(stager, rate)
    angles = 2 * np.pi * test.hertz / rate
    channels = len(network.spec.channels)
    # An epoch's end is filled with copies, beyond the samples that the filter still needs.
    ring = 1 << (3 * resampler.reach).bit_length()
    of_a_frame = sizes["bands"] + (2 if sizes["tests"] else 0)
    for_each_channel = ring + FRAME_SAMPLES + FRAMES * of_a_frame + 2 * EPOCH_SECONDS + 4
    state_bytes = 4 * (channels * for_each_channel + sizes["rows"] * sizes["columns"] + 7)

    handed_on = channels * (sizes["summary"] + sizes["tests"]) + sizes["rows"] * sizes["columns"]
    stack_bytes = max(each.stack_bytes for each in functions) + 4 * handed_on
    stack_bytes += _STACK_BYTES_BESIDE_TENSORS

    card = stager.card
    prefix = c_prefix(header_name)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("stgraph_kd.exporting.c", "."),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    templates.filters["floats"] = _floats
    values = sizes | {
        "channels": [
            re.sub(r"[^\w .:+-]", "_", name, flags=re.ASCII) for name in network.spec.channels
        ],
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "version": version("stgraph_kd"),
        "identity": stager.digest,
        "about": _as_comment(card.about),
        "stack_bytes": 256 * math.ceil(_STACK_MARGIN * stack_bytes / 256),
        "failures": [_as_comment(each) for each in card.failures],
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
        "includes": _once(line for each in functions for line in each.includes),
        "helpers": _once(helper for each in functions for helper in each.helpers),
        "functions": functions,
        "test": test,
        "tones": self_test,
        "oscillators": np.column_stack(
            [np.cos(angles), np.sin(angles), np.cos(test.phases), np.sin(test.phases)]
        ),
    }
    constants = sum(each.constant_bytes for each in functions) + 4 * len(resampler.taps)
    code = _CODE_BYTES + _CODE_BYTES_OF_AN_OPERATION * sum(each.operations for each in functions)
    return Firmware(
        header=templates.get_template("student.h.jinja").render(values),
        source=templates.get_template("student.c.jinja").render(values),
        state_bytes=state_bytes,
        stack_bytes=stack_bytes,
        flash_bytes=constants + code,
        untested=[name for stage, name in enumerate(STAGES) if stage not in test.stages],
    )


def _generate_steps(network: SleepSTGCN, int8: bool) -> tuple[list[Function], dict[str, int]]:
    """The three functions, and the sizes of what they hand on."""
    assert isinstance(network.front, Spectrogram)
    channels = len(network.spec.channels)
    frame = {"frame": torch.rand(1, FRAME_SAMPLES)}
    extremes = torch.rand(2, 1, FRAMES * FRAME_SAMPLES // SAMPLES_PER_SECOND)
    montage = {"montage": network.channel_graph.montage[:1].clone()} if channels > 1 else {}
    of_frame = {
        "power": torch.rand(FRAMES, network.spec.features),
        "highest": extremes[0],
        "lowest": extremes[1],
    }
    screens = bool(network.screen)
    if screens:
        of_frame["shapes"] = torch.rand(FRAMES, 2)
    channel = montage | of_frame
    summary, *scores = ChannelStep(network)(*channel.values())
    epoch = {"summaries": torch.rand(1, channels, len(summary)), "state": network.initial_state()}
    if screens:
        epoch["scores"] = torch.rand(1, channels, len(scores[0]))
    steps = (
        ("of_frame", FrameStep(network.front, screens), frame, list(of_frame)),
        ("of_channel", ChannelStep(network), channel, ["summary", "scores"][: 1 + screens]),
        ("of_epoch", EpochStep(network), epoch, [OUTPUT, QUALITY, NEXT_STATE]),
    )
    functions = [
        generate_function(trace(step, inputs, outputs, {}), name, int8=int8)
        for name, step, inputs, outputs in steps
    ]
    rows, columns = epoch["state"].shape
    sizes = {"bands": network.spec.features, "summary": len(summary), "rows": rows}
    return functions, sizes | {"columns": columns, "tests": sum(map(len, scores))}


def c_prefix(file_name: str) -> str:
    """Return what begins each public name, so that two students link into one firmware."""
    return re.sub(r"\W", "_", file_name.rpartition(".")[0])


def _as_comment(text: str) -> str:
    return re.sub(r"[^ -~]|\*|\?\?", "_", text)


def _floats(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.8e}f" for value in values)


def _once(lines: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(lines))
