"""The frozen part of a teacher's CNN, computed once for all trials.

Its last convolution still learns, so the spatial loss can move the teacher's graph.
"""

from dataclasses import replace

import torch
import xxhash
from filelock import FileLock

from stgraph_kd import cache
from stgraph_kd.data.graph import ChannelGraph
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.models.cnn_rnn import CnnRnn

#: Stands where the name of a preprocessing does.
TRUNK = "trunk"


@torch.no_grad()
def with_trunk(teacher: CnnRnn, nights: list[PreparedNight]) -> list[PreparedNight]:
    """The same nights, with the trunk's output among their arrays."""
    tensors = teacher.eval().state_dict().values()
    weights = xxhash.xxh3_128_hexdigest(b"".join(each.cpu().numpy().tobytes() for each in tensors))
    cached = []
    for night in nights:
        path = cache.entry(night.arrays["signals"].name, weights, suffix=".npy")
        with FileLock(cache.cache_folder() / "trunk.lock"):
            if not cache.is_complete(path):
                cache.save_array(path, _trunk(teacher, night).numpy())
        cached.append(replace(night, arrays=night.arrays | {TRUNK: path}))
    return cached


def _trunk(teacher: CnnRnn, night: PreparedNight) -> torch.Tensor:
    """It covers the untrimmed night, as the night's other arrays do."""
    signals = torch.tensor(cache.memory_map(night.arrays["signals"]), device=teacher.device)[None]
    montage = ChannelGraph(night.channels).montage[None].to(teacher.device)
    scaled = teacher.scaler(signals, montage, torch.ones_like(signals[..., 0], dtype=torch.bool))
    chunks = scaled.flatten(0, 2).split(teacher.encoder.chunk)
    trunk = torch.cat([teacher.encoder.trunk(chunk).cpu() for chunk in chunks])
    return trunk.unflatten(0, signals.shape[1:3])
