"""Exports a `SignalGCN` or an `STGCN` as one ONNX file."""

import copy
import json
from os import PathLike
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor
from torch_geometric.data import Data

from stgraph_kd.errors import TrainingError
from stgraph_kd.exporting.onnx_file import trace
from stgraph_kd.files import write_file
from stgraph_kd.models import STGCN, FixedMontage, SignalGCN
from stgraph_kd.staging.onnx_session import open_session

_TRACED_ITEMS = 3
_CHECKED_ITEMS = (1, 2, 7)


@torch.no_grad()
def export_model(model: SignalGCN | STGCN, graph: Data, out: str | PathLike[str]) -> Path:
    """Write a model for one montage as an ONNX file, after checking its outputs against torch.

    The file takes `x` [item, channel, ...] in float32, for any number of items, and gives `logits`
    [item, class]. An `STGCN` with `edge_dim` also takes `edge_attr` [item, channel, channel, dim].
    The metadata key `channels` holds the graph's channel names in their order, as JSON.

    Args:
        model: A `SignalGCN`, whose items are trials, or an `STGCN`, whose items are the epochs of
            one sequence.
        graph: An example input, which fixes the montage and the shape of a node's features.
        out: The file to write.

    Returns:
        The file's path.
    """
    graph = copy.copy(graph).cpu()
    fixed = FixedMontage(copy.deepcopy(model).cpu().eval(), graph)
    fixed.model(graph)  # The model refuses here what it would refuse in training.
    inputs = _example_inputs(fixed, graph, _TRACED_ITEMS)
    exported = trace(fixed, inputs, ["logits"], {name: {0: "item"} for name in (*inputs, "logits")})
    onnx.helper.set_model_props(exported, {"channels": json.dumps(graph.get("channels"))})
    content = exported.SerializeToString()
    session = open_session(content, threads=1)
    for items in _CHECKED_ITEMS:
        inputs = _example_inputs(fixed, graph, items)
        (logits,) = session.run(None, {name: values.numpy() for name, values in inputs.items()})
        if not np.allclose(logits, fixed(*inputs.values()), atol=1e-3, rtol=1e-3):
            raise TrainingError(f"The ONNX file differs from the model for {items} items.")
    write_file(Path(out), content)
    return Path(out)


def _example_inputs(fixed: FixedMontage, graph: Data, items: int) -> dict[str, Tensor]:
    """Return example inputs for export, with `items` distinct trials or epochs.

    Each is the first trial or epoch of `graph`, rolled along its last axis.
    """
    channels = len(fixed.pos)
    first = graph.x[:channels].float()
    inputs = {"x": torch.stack([first.roll(shift, -1) for shift in range(items)])}
    if isinstance(fixed.model, STGCN) and fixed.model.edge_dim is not None:
        shape = items, channels, channels, graph.edge_attr[0].numel()
        inputs["edge_attr"] = torch.rand(shape, generator=torch.Generator().manual_seed(items))
    return inputs
