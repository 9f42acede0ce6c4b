"""Networks that stage sleep, each usable as a teacher and as a student."""

from stgraph_kd.models.adapter import Adapter
from stgraph_kd.models.catalogue import MODELS, build_network, load_network, save_network
from stgraph_kd.models.network import Network
from stgraph_kd.models.spec import Spec

__all__ = [
    "MODELS",
    "Adapter",
    "Network",
    "Spec",
    "build_network",
    "load_network",
    "save_network",
]
