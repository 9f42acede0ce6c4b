"""What a network costs to store and to run."""

import copy
import timeit
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from stgraph_kd.data.preprocessing import EPOCH_SAMPLES
from stgraph_kd.exporting.deployed import Deployed
from stgraph_kd.models import Network

_EPOCHS = 120
_MOST_NODES = 4096


class Cost(NamedTuple):
    #: Its parameters, its FLOPs for an epoch with the preprocessing, and its weights' bytes.
    sizes: dict[str, int]
    #: For an epoch, on one core.
    milliseconds: float


@torch.no_grad()
def measure_cost(network: Network) -> Cost:
    spec = network.spec
    deployed = Deployed(copy.deepcopy(network).cpu()).eval().requires_grad_(False)
    epochs = min(_EPOCHS, _MOST_NODES // len(spec.channels))
    size = spec.features if spec.front == "features" else EPOCH_SAMPLES
    signals = 20 * torch.randn(epochs, len(spec.channels), size)
    # The counter cannot see into oneDNN's fused LSTM.
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False) as counter,
    ):
        deployed(signals)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    seconds = min(timeit.repeat(lambda: deployed(signals), number=1, repeat=3))
    torch.set_num_threads(threads)
    sizes = {
        "parameters": network.parameter_count,
        "flops": counter.get_total_flops() // epochs,
        "bytes": sum(value.nbytes for value in network.state_dict().values()),
    }
    return Cost(sizes, 1000 * seconds / epochs)
