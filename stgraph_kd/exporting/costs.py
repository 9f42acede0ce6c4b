"""Measures a network's size, and its FLOPs and run time for one epoch."""

import copy
import timeit
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from stgraph_kd.data.preprocessing import EPOCH_SAMPLES
from stgraph_kd.exporting.deployed import EpochEncoder, classify_encodings
from stgraph_kd.models import Network

_TIMED_EPOCHS = 120
_MAX_NODES = 4096


class Cost(NamedTuple):
    #: The `parameters`, the `flops` for one epoch with preprocessing, and the weights' `bytes`.
    sizes: dict[str, int]
    #: The time for one epoch on one core, with preprocessing.
    milliseconds: float
    #: The `flops` and `milliseconds` of the preprocessing alone.
    preprocessing: dict[str, float]


@torch.no_grad()
def measure_cost(network: Network) -> Cost:
    spec = network.spec
    encoder = EpochEncoder(copy.deepcopy(network).cpu()).eval().requires_grad_(False)
    montage = encoder.network.channel_graph.montage
    epochs = min(_TIMED_EPOCHS, _MAX_NODES // len(spec.channels))
    size = spec.features if spec.front == "features" else EPOCH_SAMPLES
    signals = 20 * torch.randn(epochs, len(spec.channels), size)
    x, extra_features = encoder.preprocess(signals, montage)

    def run_network() -> None:
        encodings = encoder.encode_epochs(x, extra_features, montage)
        classify_encodings(encoder.network, encodings, montage, None)

    preprocessing = _measure_per_epoch(lambda: encoder.preprocess(signals, montage), epochs)
    inference = _measure_per_epoch(run_network, epochs)
    sizes = {
        "parameters": network.parameter_count,
        "flops": int(preprocessing["flops"] + inference["flops"]),
        "bytes": sum(value.nbytes for value in network.state_dict().values()),
    }
    milliseconds = preprocessing["milliseconds"] + inference["milliseconds"]
    return Cost(sizes, milliseconds, preprocessing)


def _measure_per_epoch(action: Callable[[], object], epochs: int) -> dict[str, float]:
    """Return the `flops` and single-threaded `milliseconds` of `action`, divided by `epochs`."""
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
