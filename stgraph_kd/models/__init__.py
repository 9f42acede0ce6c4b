"""Networks that stage sleep, each usable as a teacher and as a student."""

from stgraph_kd.models.adapter import Adapter
from stgraph_kd.models.catalogue import MODELS, build_network, load_network, save_network
from stgraph_kd.models.network import Network, Output, Spec

__all__ = [
    "MODELS",
    "Adapter",
    "Network",
    "Output",
    "Spec",
    "build_network",
    "load_network",
    "save_network",
]
