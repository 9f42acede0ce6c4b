"""A network as one ONNX file, from microvolts to probabilities."""

import base64
import copy
import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from stgraph_kd.errors import TrainingError
from stgraph_kd.exporting.deployed import DeployedNetwork, EpochEncoder, has_edge_list
from stgraph_kd.exporting.int8 import pack_int8
from stgraph_kd.models import Network
from stgraph_kd.models.sleep_stgcn import SleepSTGCN
from stgraph_kd.staging.card import (
    CHECK_EPOCHS,
    EARLIER_ENCODINGS,
    ENCODER_KEY,
    ENCODINGS,
    INPUT,
    MONTAGE,
    NEXT_STATE,
    OUTPUT,
    QUALITY,
    STATE,
    ModelCard,
)
from stgraph_kd.staging.stager import open_session, with_quality_output

OPSET = 17
# The softmax over an edge list scatters a maximum, which came with this one.
_EDGE_LIST_OPSET = 18
_TRACED_EPOCHS = 7
_CHECKED_EPOCHS = (1, CHECK_EPOCHS, 20, 53)


def trace(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    dynamic_axes: Mapping[str, Mapping[int, str]],
    opset: int = OPSET,
) -> onnx.ModelProto:
    # Constants would be folded here into a whole Fourier basis. A runtime does that as it loads.
    for part in module.modules():
        for name, buffer in list(part.named_buffers(recurse=False)):
            part.register_buffer(name, buffer, persistent=True)
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The tracer warns of all that it might get wrong. The checks below show whether it did.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=dynamic_axes,
            opset_version=opset,
            do_constant_folding=False,
            # The newer exporter fixes an LSTM's sequence length without saying so.
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


def _trace_halves(
    network: Network, card: ModelCard
) -> tuple[onnx.ModelProto, onnx.ModelProto | None]:
    """The whole model, and its first half if it can read a night in pieces."""
    signals = {INPUT: torch.from_numpy(card.reference_input(_TRACED_EPOCHS))}
    # A copy, or the tracer would take the network's own montage for this input too.
    defaults = {MONTAGE: network.channel_graph.montage.clone()} if card.any_montage else {}
    axes = {INPUT: {0: "epoch"}}
    if card.any_montage:
        axes = {INPUT: {0: "epoch", 1: "channel"}, MONTAGE: {0: "channel"}}
    opset = _EDGE_LIST_OPSET if has_edge_list(network) else OPSET

    def with_defaults(module: nn.Module, outputs: list[str]) -> onnx.ModelProto:
        model = trace(module, signals | defaults, outputs, axes | {outputs[0]: {0: "rows"}}, opset)
        # An input that is also an initializer is optional.
        given = {each.name for each in model.graph.input} & defaults.keys()
        initial = {
            name: defaults[name][: 0 if name == EARLIER_ENCODINGS else None]
            for name in sorted(given)
        }
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(value.numpy(), name) for name, value in initial.items()
        )
        _merge_constants(model.graph)
        _shorten_names(model.graph)
        # Programs unpack the outputs that the manual lists, so this one is there on request only.
        for output in [each for each in model.graph.output if each.name == QUALITY]:
            model.graph.output.remove(output)
        return model

    first_half = None
    if card.sfreq and network.HAS_COMPACT_ENCODING:
        first_half = with_defaults(EpochEncoder(network), [ENCODINGS])
        defaults[EARLIER_ENCODINGS] = EpochEncoder(network)(signals[INPUT][:2]).flatten()
        axes[EARLIER_ENCODINGS] = {0: "value"}
    if isinstance(network, SleepSTGCN) and card.causal:
        defaults[STATE] = network.initial_state()
        axes[STATE] = {0: "row"}
    outputs = [OUTPUT, QUALITY, NEXT_STATE] if card.causal else [OUTPUT, QUALITY]
    return with_defaults(DeployedNetwork(network, list(defaults)), outputs), first_half


def _has_subgraphs(graph: onnx.GraphProto) -> bool:
    """Those refer to the names outside them, which must then stay."""
    return any(attribute.HasField("g") for node in graph.node for attribute in node.attribute)


def _merge_constants(graph: onnx.GraphProto) -> None:
    """The exporter repeats a few small constants hundreds of times, and what follows of them."""
    if _has_subgraphs(graph):
        return
    outputs = {each.name for each in graph.output}
    first: dict[object, Sequence[str]] = {}
    same: dict[str, str] = {}
    kept = []
    for node in graph.node:
        node.input[:] = [same.get(name, name) for name in node.input]
        attributes = tuple(each.SerializeToString() for each in node.attribute)
        key = node.op_type, tuple(node.input), attributes, len(node.output)
        if key in first and outputs.isdisjoint(node.output):
            same.update(zip(node.output, first[key], strict=True))
        else:
            first[key] = node.output
            kept.append(node)
    graph.ClearField("node")
    graph.node.extend(kept)


def _shorten_names(graph: onnx.GraphProto) -> None:
    """The exporter's names spell out module paths, and would outweigh a student's weights."""
    kept = {"", *(each.name for each in (*graph.input, *graph.output, *graph.initializer))}
    short: dict[str, str] = {}
    if _has_subgraphs(graph):
        return
    for number, node in enumerate(graph.node):
        # ONNX Runtime before 1.22 names what it fuses after these, and needs them to differ.
        node.name = f"{number:x}"
        node.doc_string = ""
        for names in (node.input, node.output):
            names[:] = [
                name if name in kept else short.setdefault(name, f"t{len(short)}") for name in names
            ]


@torch.no_grad()
def to_onnx(network: Network, card: ModelCard, *, int8: bool = False) -> bytes:
    """Export, and check the result against torch at other lengths and with a dead channel.

    Args:
        int8: Store as bytes the matrices that `quantise_weights` has made fit for it.
    """
    network = copy.deepcopy(network).cpu().eval()
    reference = DeployedNetwork(network).eval()
    try:
        model, first_half = _trace_halves(network, card)
        for half in filter(None, (model, first_half) if int8 else ()):
            pack_int8(half.graph)
        session = open_session(with_quality_output(model.SerializeToString()), threads=1)
        encoder = first_half and open_session(first_half.SerializeToString(), threads=1)
        for epochs in _CHECKED_EPOCHS:
            signals = card.reference_input(epochs)
            signals[5:9, 0] = signals[12:14] = 0
            expected = np.hstack(reference(torch.from_numpy(signals)))
            feeds = [{INPUT: signals}]
            if encoder:
                (encodings,) = encoder.run(None, feeds[0])
                feeds.append({INPUT: signals[-1:], EARLIER_ENCODINGS: encodings[:-1].ravel()})
            for feed in feeds:
                answer = np.hstack(session.run([OUTPUT, QUALITY], feed))
                np.testing.assert_allclose(answer, expected, atol=1e-3, err_msg=f"{epochs} epochs")
    except Exception as error:
        raise TrainingError(
            f"The student does not export to ONNX faithfully: {str(error).strip()[:400]}"
        ) from error
    check = reference(torch.from_numpy(card.reference_input(CHECK_EPOCHS)))[0]
    check = check.double().round(decimals=6)
    metadata = replace(card, check=check.tolist()).as_metadata()
    if first_half:
        metadata[ENCODER_KEY] = base64.b64encode(first_half.SerializeToString()).decode()
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()
