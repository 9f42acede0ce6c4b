"""Learned matrices in eight bits. All arithmetic stays in float32.

Rounding the activations too, as runtimes do by default, ruins a network this small.
"""

import copy

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from stgraph_kd.models import Network

_LARGEST = 127
# The two operations that unpack a smaller tensor would cost more than it saves.
_FEWEST_VALUES = 48


@torch.no_grad()
def quantise_weights(network: Network) -> Network:
    """A copy in which each learned matrix holds multiples of one step."""
    network = copy.deepcopy(network)
    for weight in network.parameters():
        if weight.dim() > 1 and weight.numel() >= _FEWEST_VALUES and weight.any():
            step = weight.abs().max() / _LARGEST
            weight.copy_((weight / step).round() * step)
    return network


def pack_int8(graph: onnx.GraphProto, *, in_one_step: bool = False) -> None:
    """Store as bytes those constants that lose nothing by it, as `quantise_weights` ones do.

    Args:
        in_one_step: Unpack by `DequantizeLinear`, which needs half the memory. It is not for ONNX
            runtimes: they fuse it with a product, and may then round the activations.
    """
    optional = {each.name for each in graph.input}
    for tensor in list(graph.initializer):
        values = numpy_helper.to_array(tensor)
        if values.dtype != np.float32 or values.size < _FEWEST_VALUES or tensor.name in optional:
            continue
        step = np.float32(np.abs(values).max() / _LARGEST)
        if not step or np.abs(values / step - (steps := np.round(values / step))).max() > 1e-3:
            continue
        name = tensor.name
        short = f"q{len(graph.initializer)}"
        tensor.CopyFrom(numpy_helper.from_array(steps.astype(np.int8), short))
        graph.initializer.append(numpy_helper.from_array(np.array(step), f"{short}s"))
        unpacking = [
            helper.make_node("Cast", [short], [f"{short}f"], to=TensorProto.FLOAT),
            helper.make_node("Mul", [f"{short}f", f"{short}s"], [name]),
        ]
        if in_one_step:
            unpacking = [helper.make_node("DequantizeLinear", [short, f"{short}s"], [name])]
        first_use = next(i for i, node in enumerate(graph.node) if name in node.input)
        for offset, node in enumerate(unpacking):
            node.name = f"{short}{offset}"
            graph.node.insert(first_use + offset, node)
