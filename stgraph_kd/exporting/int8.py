"""Weight-only quantisation to eight bits. All arithmetic stays in float32.

Quantising the activations too, as runtimes do by default, ruins a network this small.
"""

import copy

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from stgraph_kd.models import Network

_INT8_MAX = 127
# The two operations that unpack a smaller tensor would cost more than it saves.
_MIN_VALUES = 48


@torch.no_grad()
def quantise_weights(network: Network) -> Network:
    """Return a copy of the network with each weight matrix rounded to int8 times one scale."""
    network = copy.deepcopy(network)
    for weight in network.parameters():
        if weight.dim() > 1 and weight.numel() >= _MIN_VALUES and weight.any():
            step = weight.abs().max() / _INT8_MAX
            weight.copy_((weight / step).round() * step)
    return network


def pack_int8(graph: onnx.GraphProto, *, in_one_step: bool = False) -> None:
    """Store as int8, in place, the constants that `quantise_weights` has rounded.

    With `in_one_step` they are unpacked by `DequantizeLinear`, which needs half the memory. Do not
    use that for ONNX runtimes, which fuse it with a product and may then round the activations.
    """
    input_names = {value.name for value in graph.input}
    for tensor in list(graph.initializer):
        values = numpy_helper.to_array(tensor)
        if values.dtype != np.float32 or values.size < _MIN_VALUES or tensor.name in input_names:
            continue
        step = np.float32(np.abs(values).max() / _INT8_MAX)
        if not step:
            continue
        steps = np.round(values / step)
        if np.abs(values / step - steps).max() > 1e-3:
            continue
        name = tensor.name
        packed = f"q{len(graph.initializer)}"
        tensor.CopyFrom(numpy_helper.from_array(steps.astype(np.int8), packed))
        graph.initializer.append(numpy_helper.from_array(np.array(step), f"{packed}s"))
        unpacking = [
            helper.make_node("Cast", [packed], [f"{packed}f"], to=TensorProto.FLOAT),
            helper.make_node("Mul", [f"{packed}f", f"{packed}s"], [name]),
        ]
        if in_one_step:
            unpacking = [helper.make_node("DequantizeLinear", [packed, f"{packed}s"], [name])]
        first_use = next(i for i, node in enumerate(graph.node) if name in node.input)
        for offset, node in enumerate(unpacking):
            node.name = f"{packed}{offset}"
            graph.node.insert(first_use + offset, node)
