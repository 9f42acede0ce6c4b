"""Exports a sleep network as one ONNX file, which goes from microvolts to probabilities."""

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
from stgraph_kd.staging.onnx_session import open_session, with_quality_output

OPSET = 17
# The softmax over an edge list needs a scatter with a maximum, which opset 18 added.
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
    """Trace a module on example inputs, and return it as an ONNX model."""
    # Constant folding would store a whole Fourier basis in the file. So the buffers are exported as
    # weights, and the runtime folds them as it loads.
    for part in module.modules():
        for name, buffer in list(part.named_buffers(recurse=False)):
            part.register_buffer(name, buffer, persistent=True)
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The tracer warns of all that it might get wrong. Callers check the result against torch.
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


def _trace_model_and_encoder(
    network: Network, card: ModelCard
) -> tuple[onnx.ModelProto, onnx.ModelProto | None]:
    """Return the whole ONNX model, and its encoder if nights can be encoded in pieces."""
    signals = {INPUT: torch.from_numpy(card.reference_input(_TRACED_EPOCHS))}
    # Without a copy, the tracer would confuse this input with the network's own montage.
    defaults = {MONTAGE: network.channel_graph.montage.clone()} if card.any_montage else {}
    axes = {INPUT: {0: "epoch"}}
    if card.any_montage:
        axes = {INPUT: {0: "epoch", 1: "channel"}, MONTAGE: {0: "channel"}}
    opset = _EDGE_LIST_OPSET if has_edge_list(network) else OPSET

    def trace_with_optional_inputs(module: nn.Module, outputs: list[str]) -> onnx.ModelProto:
        """Trace a module with the inputs in `defaults` made optional, and shrink its graph."""
        model = trace(module, signals | defaults, outputs, axes | {outputs[0]: {0: "rows"}}, opset)
        # An input that is also an initializer is optional.
        input_names = {value.name for value in model.graph.input}
        for name in sorted(input_names & defaults.keys()):
            # By default there are no earlier epochs, though tracing needed some.
            default = defaults[name][:0] if name == EARLIER_ENCODINGS else defaults[name]
            model.graph.initializer.append(onnx.numpy_helper.from_array(default.numpy(), name))
        _merge_duplicate_nodes(model.graph)
        _shorten_names(model.graph)
        # Users' programs unpack the documented outputs, so the quality is not listed among them.
        for output in [value for value in model.graph.output if value.name == QUALITY]:
            model.graph.output.remove(output)
        return model

    encoder_model = None
    if card.sfreq and network.HAS_COMPACT_ENCODING:
        encoder_model = trace_with_optional_inputs(EpochEncoder(network), [ENCODINGS])
        defaults[EARLIER_ENCODINGS] = EpochEncoder(network)(signals[INPUT][:2]).flatten()
        axes[EARLIER_ENCODINGS] = {0: "value"}
    if isinstance(network, SleepSTGCN) and card.causal:
        defaults[STATE] = network.initial_state()
        axes[STATE] = {0: "row"}
    outputs = [OUTPUT, QUALITY, NEXT_STATE] if card.causal else [OUTPUT, QUALITY]
    whole = trace_with_optional_inputs(DeployedNetwork(network, list(defaults)), outputs)
    return whole, encoder_model


def _has_subgraphs(graph: onnx.GraphProto) -> bool:
    """Return whether any node has a subgraph, which may refer to outer tensors by name."""
    return any(attribute.HasField("g") for node in graph.node for attribute in node.attribute)


def _merge_duplicate_nodes(graph: onnx.GraphProto) -> None:
    """Merge identical nodes in place, since the exporter repeats constants hundreds of times."""
    if _has_subgraphs(graph):
        return
    outputs = {value.name for value in graph.output}
    first_outputs: dict[object, Sequence[str]] = {}
    replacements: dict[str, str] = {}
    kept = []
    for node in graph.node:
        node.input[:] = [replacements.get(name, name) for name in node.input]
        attributes = tuple(attribute.SerializeToString() for attribute in node.attribute)
        key = node.op_type, tuple(node.input), attributes, len(node.output)
        if key in first_outputs and outputs.isdisjoint(node.output):
            replacements.update(zip(node.output, first_outputs[key], strict=True))
        else:
            first_outputs[key] = node.output
            kept.append(node)
    graph.ClearField("node")
    graph.node.extend(kept)


def _shorten_names(graph: onnx.GraphProto) -> None:
    """Shorten node and tensor names in place, since they would outweigh a student's weights."""
    kept = {"", *(value.name for value in (*graph.input, *graph.output, *graph.initializer))}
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
    """Return a network as a serialised ONNX model with its card, after checking it against torch.

    With `int8`, the matrices that `quantise_weights` has rounded are stored as bytes.
    """
    network = copy.deepcopy(network).cpu().eval()
    reference = DeployedNetwork(network).eval()
    try:
        model, encoder_model = _trace_model_and_encoder(network, card)
        if int8:
            pack_int8(model.graph)
            if encoder_model:
                pack_int8(encoder_model.graph)
        session = open_session(with_quality_output(model.SerializeToString()), threads=1)
        encoder = encoder_model and open_session(encoder_model.SerializeToString(), threads=1)
        for epochs in _CHECKED_EPOCHS:
            signals = card.reference_input(epochs)
            signals[5:9, 0] = 0
            signals[12:14] = 0
            expected = np.hstack(reference(torch.from_numpy(signals)))
            feeds = [{INPUT: signals}]
            if encoder:
                (encodings,) = encoder.run(None, feeds[0])
                feeds.append({INPUT: signals[-1:], EARLIER_ENCODINGS: encodings[:-1].ravel()})
            for feed in feeds:
                actual = np.hstack(session.run([OUTPUT, QUALITY], feed))
                np.testing.assert_allclose(actual, expected, atol=1e-3, err_msg=f"{epochs} epochs")
    except Exception as error:
        raise TrainingError(
            f"The student does not export to ONNX faithfully: {str(error).strip()[:400]}"
        ) from error
    check = reference(torch.from_numpy(card.reference_input(CHECK_EPOCHS)))[0]
    check = check.double().round(decimals=6)
    metadata = replace(card, check=check.tolist()).as_metadata()
    if encoder_model:
        metadata[ENCODER_KEY] = base64.b64encode(encoder_model.SerializeToString()).decode()
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()
