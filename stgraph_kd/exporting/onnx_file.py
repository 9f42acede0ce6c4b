"""A network as one ONNX file, from microvolts to probabilities."""

import copy
import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from stgraph_kd.data import Sequences
from stgraph_kd.data.preprocessing import EPOCH_SAMPLES
from stgraph_kd.errors import TrainingError
from stgraph_kd.models import Network
from stgraph_kd.models.adapted import AdaptedGraphModel
from stgraph_kd.models.stgcn import Stgcn
from stgraph_kd.sleep import SFREQ
from stgraph_kd.staging.card import CHECK_EPOCHS, INPUT, MONTAGE, NEXT_STATE, OUTPUT, STATE, Card
from stgraph_kd.staging.stager import open_session

OPSET = 17
# The softmax over an edge list scatters a maximum, which came with this one.
_EDGE_LIST_OPSET = 18
_TRACED_EPOCHS = 7
_CHECKED_EPOCHS = (1, CHECK_EPOCHS, 20, 53)


class Deployed(nn.Module):
    """A network with its preprocessing, for one night [epoch, channel, sample]."""

    def __init__(self, network: Network, optional: Sequence[str] = ()) -> None:
        super().__init__()
        self.network = network
        self.optional = optional

    def forward(self, signals: Tensor, *given: Tensor) -> tuple[Tensor, ...]:
        network = self.network
        inputs = dict(zip(self.optional, given, strict=True))
        mask = network.front.present(signals).unsqueeze(0)
        montage = inputs.get(MONTAGE, network.channel_graph.montage).unsqueeze(0)
        ones = torch.ones_like(mask[..., 0], dtype=torch.long)
        batch = Sequences(network.front(signals).unsqueeze(0), mask, montage, ones.sum(1), -ones)
        if _has_edge_list(network):
            batch = network.with_own_edges(batch)
        state: list[Tensor] = []
        if isinstance(network, Stgcn) and STATE in inputs:
            logits, *state = network.resume(batch, inputs[STATE])
        else:
            logits = network(batch).logits
        return logits[0].softmax(-1) * mask[0].float().amax(-1, keepdim=True), *state


def describe(
    network: Network,
    requests: Mapping[str, str],
    amplitudes: Mapping[str, float],
    *,
    any_montage: bool,
) -> Card:
    spec = network.spec
    of_features = network.spec.front == "features"
    mean, deviation = network.scaler.statistics(network.channel_graph.montage.to(network.device))
    return Card(
        model=spec.model,
        channels=list(spec.channels),
        requests=[requests.get(name, name) for name in spec.channels],
        sfreq=None if of_features else SFREQ,
        size=spec.features if of_features else EPOCH_SAMPLES,
        causal=spec.causal,
        masks_channels=not network.FIXED_MONTAGE,
        any_montage=any_montage and not network.FIXED_MONTAGE,
        typical=mean.tolist() if of_features else [[amplitudes[name]] for name in spec.channels],
        deviation=deviation.tolist() if of_features else [],
        check=[],
    )


def _has_edge_list(network: Network) -> bool:
    return isinstance(network, AdaptedGraphModel) or bool(
        network.spec.neighbours and network.TAKES_EDGE_LISTS
    )


def _trace(network: Network, card: Card) -> onnx.ModelProto:
    # A copy, or the tracer would take the network's own montage for this input too.
    defaults = {MONTAGE: network.channel_graph.montage.clone()} if card.any_montage else {}
    if isinstance(network, Stgcn) and card.causal:
        defaults[STATE] = network.initial_state()
    axes = {INPUT: {0: "epoch"}, OUTPUT: {0: "epoch"}}
    if card.any_montage:
        axes |= {INPUT: {0: "epoch", 1: "channel"}, MONTAGE: {0: "channel"}}
    # Buffers that are not persistent would be folded into one large Fourier basis.
    for name, buffer in list(network.front.named_buffers()):
        network.front.register_buffer(name, buffer, persistent=True)
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The tracer warns of all that it might get wrong. The checks below show whether it did.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Deployed(network, list(defaults)).eval(),
            (torch.from_numpy(card.reference_input(_TRACED_EPOCHS)), *defaults.values()),
            file,  # type: ignore[arg-type]
            input_names=[INPUT, *defaults],
            output_names=[OUTPUT, NEXT_STATE] if card.causal else [OUTPUT],
            dynamic_axes=axes,
            opset_version=_EDGE_LIST_OPSET if _has_edge_list(network) else OPSET,
            # The newer exporter fixes an LSTM's sequence length without saying so.
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    # An input that is also an initializer is optional.
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(v.numpy(), name) for name, v in defaults.items()
    )
    _shorten_names(model.graph)
    return model


def _shorten_names(graph: onnx.GraphProto) -> None:
    """The exporter's names spell out module paths, and would outweigh a student's weights."""
    kept = {"", *(each.name for each in (*graph.input, *graph.output, *graph.initializer))}
    short: dict[str, str] = {}
    if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        return  # Subgraphs refer to these names too.
    for node in graph.node:
        node.name = node.doc_string = ""
        for names in (node.input, node.output):
            names[:] = [
                name if name in kept else short.setdefault(name, f"t{len(short)}") for name in names
            ]


@torch.no_grad()
def to_onnx(network: Network, card: Card) -> bytes:
    """Export, and check the result against torch at other lengths and with a dead channel."""
    network = copy.deepcopy(network).cpu().eval()
    reference = Deployed(network).eval()
    try:
        model = _trace(network, card)
        session = open_session(model.SerializeToString(), threads=1)
        for epochs in _CHECKED_EPOCHS:
            signals = card.reference_input(epochs)
            signals[5:9, 0] = signals[12:14] = 0
            expected = reference(torch.from_numpy(signals))[0].numpy()
            np.testing.assert_allclose(
                session.run([OUTPUT], {INPUT: signals})[0],
                expected,
                atol=1e-3,
                err_msg=f"for {epochs} epochs",
            )
    except Exception as error:
        raise TrainingError(
            f"The student does not export to ONNX faithfully: {str(error).strip()[:400]}"
        ) from error
    check = reference(torch.from_numpy(card.reference_input(CHECK_EPOCHS)))[0]
    check = check.double().round(decimals=6)
    onnx.helper.set_model_props(model, replace(card, check=check.tolist()).as_metadata())
    return model.SerializeToString()
