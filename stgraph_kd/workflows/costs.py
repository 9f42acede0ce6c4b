"""What a network costs to store and to run."""

import copy
import timeit

import torch
from torch.utils.flop_counter import FlopCounterMode

from stgraph_kd.data.fronts import EPOCH_SAMPLES
from stgraph_kd.models import Network
from stgraph_kd.workflows.onnx_export import Deployed

_EPOCHS = 120


@torch.no_grad()
def measure(network: Network) -> tuple[dict[str, int], float]:
    """Its size and its FLOPs for an epoch, front included; and milliseconds for one on a core."""
    deployed = Deployed(copy.deepcopy(network).cpu()).eval().requires_grad_(False)
    spec = network.spec
    signals = 20 * torch.randn(
        _EPOCHS, len(spec.channels), spec.features if spec.front == "features" else EPOCH_SAMPLES
    )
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
        "flops": counter.get_total_flops() // _EPOCHS,
        "bytes": sum(value.nbytes for value in network.state_dict().values()),
    }
    return sizes, 1000 * seconds / _EPOCHS
