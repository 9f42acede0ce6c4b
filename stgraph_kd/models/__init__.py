"""Models of EEG trials and sequences, and the networks that stage sleep.

`SignalGCN` and `STGCN` are plain modules for your own training loop. A `Network` is a sleep stager
with its preprocessing and scaling, as a run trains and stores it.
"""

from stgraph_kd.models.adapter import Adapter
from stgraph_kd.models.catalogue import MODELS, build_network, load_network, save_network
from stgraph_kd.models.network import Network
from stgraph_kd.models.signal_gcn import SignalGCN
from stgraph_kd.models.spec import Spec
from stgraph_kd.models.stgcn import STGCN
from stgraph_kd.models.wrappers import FixedMontage, TensorInput

__all__ = [
    "MODELS",
    "STGCN",
    "Adapter",
    "FixedMontage",
    "Network",
    "SignalGCN",
    "Spec",
    "TensorInput",
    "build_network",
    "load_network",
    "save_network",
]
