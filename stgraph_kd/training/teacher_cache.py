"""Cache the output of the frozen part (the trunk) of a teacher's CNN, for all trials.

The CNN's last convolution still learns, so the spatial loss can move the teacher's graph.
"""

from dataclasses import replace

import torch
import xxhash
from filelock import FileLock

from stgraph_kd import cache
from stgraph_kd.data.graph import ChannelGraph
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.models.cnn_rnn import CnnRnn

#: The key of the trunk's output in a night's arrays, which is used like a preprocessing's name.
TRUNK = "trunk"


@torch.no_grad()
def with_trunk(teacher: CnnRnn, nights: list[PreparedNight]) -> list[PreparedNight]:
    """Return the same nights, with the trunk's output among their cached arrays."""
    tensors = teacher.eval().state_dict().values()
    weights = b"".join(tensor.cpu().numpy().tobytes() for tensor in tensors)
    digest = xxhash.xxh3_128_hexdigest(weights)
    cached = []
    for night in nights:
        path = cache.entry(night.arrays["signals"].name, digest, suffix=".npy")
        with FileLock(cache.cache_folder() / "trunk.lock"):
            if not cache.is_complete(path):
                cache.save_array(path, _run_trunk(teacher, night).numpy())
        cached.append(replace(night, arrays=night.arrays | {TRUNK: path}))
    return cached


def _run_trunk(teacher: CnnRnn, night: PreparedNight) -> torch.Tensor:
    """Run the teacher's early convolutions (its trunk) on the whole, untrimmed night.

    Return their output [epoch, channel, position, width] on the CPU.
    """
    signals = torch.tensor(cache.memory_map(night.arrays["signals"]), device=teacher.device)[None]
    montage = ChannelGraph(night.channels).montage[None].to(teacher.device)
    scaled = teacher.scaler(signals, montage, torch.ones_like(signals[..., 0], dtype=torch.bool))
    chunks = scaled.flatten(0, 2).split(teacher.encoder.chunk)
    trunk = torch.cat([teacher.encoder.trunk(chunk).cpu() for chunk in chunks])
    return trunk.unflatten(0, signals.shape[1:3])
