"""What a network costs to store and to run."""

import copy
import timeit
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from stgraph_kd.data.preprocessing import EPOCH_SAMPLES
from stgraph_kd.exporting.deployed import EpochEncoder, classify_encodings
from stgraph_kd.models import Network

_EPOCHS = 120
_MOST_NODES = 4096


class Cost(NamedTuple):
    #: Its parameters, its FLOPs for an epoch with the preprocessing, and its weights' bytes.
    sizes: dict[str, int]
    #: For an epoch, on one core.
    milliseconds: float
    #: The preprocessing's share of those FLOPs and milliseconds.
    preprocessing: dict[str, float]


@torch.no_grad()
def measure_cost(network: Network) -> Cost:
    spec = network.spec
    encoder = EpochEncoder(copy.deepcopy(network).cpu()).eval().requires_grad_(False)
    montage = encoder.network.channel_graph.montage
    epochs = min(_EPOCHS, _MOST_NODES // len(spec.channels))
    size = spec.features if spec.front == "features" else EPOCH_SAMPLES
    signals = 20 * torch.randn(epochs, len(spec.channels), size)
    x, rest = encoder.preprocess(signals, montage)

    def run_network() -> None:
        classify_encodings(encoder.network, encoder.encode_epochs(x, rest, montage), montage, None)

    before = _per_epoch(lambda: encoder.preprocess(signals, montage), epochs)
    own = _per_epoch(run_network, epochs)
    sizes = {
        "parameters": network.parameter_count,
        "flops": int(before["flops"] + own["flops"]),
        "bytes": sum(value.nbytes for value in network.state_dict().values()),
    }
    return Cost(sizes, before["milliseconds"] + own["milliseconds"], before)


def _per_epoch(action: Callable[[], object], epochs: int) -> dict[str, float]:
    # The counter cannot see into oneDNN's fused LSTM.
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False) as counter,
    ):
        action()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    seconds = min(timeit.repeat(action, number=1, repeat=3))
    torch.set_num_threads(threads)
    return {"flops": counter.get_total_flops() // epochs, "milliseconds": 1000 * seconds / epochs}
