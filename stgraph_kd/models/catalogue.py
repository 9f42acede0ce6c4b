"""The sleep networks by name, and the functions that build, save and load them."""

import json
from dataclasses import asdict
from pathlib import Path

import msgspec
from safetensors import safe_open
from safetensors.torch import load_file, save

from stgraph_kd.errors import InputError, as_input_error, look_up
from stgraph_kd.files import write_file
from stgraph_kd.models.adapted import AdaptedGraphModel, AdaptedModel
from stgraph_kd.models.adapter import Adapter
from stgraph_kd.models.bstt import Bstt
from stgraph_kd.models.cnn_rnn import CnnRnn, TinySleepNet
from stgraph_kd.models.graphsleepnet import GraphSleepNet
from stgraph_kd.models.network import Network
from stgraph_kd.models.sleep_stgcn import SleepSTGCN
from stgraph_kd.models.spec import Spec

#: The `Spec.model` of a user's own model.
ADAPTED = "adapter"
DEFAULT_MODEL = "stgcn"
#: The built-in sleep networks, by the name that `--model` takes.
MODELS: dict[str, type[Network]] = {
    "stgcn": SleepSTGCN,
    "cnn-rnn": CnnRnn,
    "graphsleepnet": GraphSleepNet,
    "tinysleepnet": TinySleepNet,
    "bstt": Bstt,
}


def network_class(model: str, adapter: Adapter | None) -> type[Network]:
    """Return the class of the named built-in model, or the class that wraps the adapter's model."""
    if model != ADAPTED:
        return look_up(MODELS, model, "model")
    if adapter is None:
        raise InputError("These weights belong to a model of your own. Give its adapter again.")
    return AdaptedGraphModel if adapter.takes == "graphs" else AdaptedModel


def build_network(spec: Spec, adapter: Adapter | None = None) -> Network:
    """Build a network whose weights and input scaling are not trained yet.

    Args:
        spec: The description of the network.
        adapter: The adapter of a model of your own, if `spec.model` is `"adapter"`.

    Returns:
        The network, in training mode.
    """
    kind = network_class(spec.model, adapter)
    if adapter and issubclass(kind, AdaptedModel):
        return kind(spec, adapter)
    return kind(spec)


def save_network(network: Network, path: Path) -> None:
    """Write a network's weights and its `Spec` to a file that `load_network` reads.

    Args:
        network: The network, on any device.
        path: The `.safetensors` file to write.
    """
    tensors = {
        name: value.detach().cpu().contiguous().clone()
        for name, value in network.state_dict().items()
    }
    write_file(path, save(tensors, {"spec": json.dumps(asdict(network.spec))}))


def read_spec(path: Path) -> Spec:
    """Read the `Spec` from the metadata of a network's file, without loading the weights."""
    with as_input_error(path, "a network's weights"), safe_open(path, "pt") as file:
        return msgspec.json.decode(file.metadata()["spec"], type=Spec)


def load_network(path: str | Path, adapter: Adapter | None = None) -> Network:
    """Load a trained network.

    Args:
        path: A file of weights, such as a run's `teacher.safetensors` or `student.safetensors`.
        adapter: The adapter that it was trained with, if it is a model of your own.

    Returns:
        The network, on the CPU and in evaluation mode.
    """
    network = build_network(read_spec(Path(path)), adapter)
    with as_input_error(path, "a network's weights"):
        network.load_state_dict(load_file(path))
    return network.eval()
