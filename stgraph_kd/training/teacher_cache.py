"""The frozen part of a teacher's CNN, computed once for all trials.

Its last convolution still learns, so the spatial loss can move the teacher's graph.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import xxhash
from filelock import FileLock

from stgraph_kd import cache
from stgraph_kd.data.batches import View, Window
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.models.cnn_rnn import CnnRnn

TRUNK = "trunk"


@torch.no_grad()
def with_trunk(
    teacher: CnnRnn, nights: Sequence[PreparedNight]
) -> tuple[View, list[PreparedNight]]:
    teacher.eval()
    weights = xxhash.xxh3_128_hexdigest(
        b"".join(v.cpu().numpy().tobytes() for v in teacher.state_dict().values())
    )
    cached = []
    for night in nights:
        path = cache.entry(night.arrays["signals"].name, weights, suffix=".npy")
        with FileLock(cache.cache_folder() / "trunk.lock"):
            if not cache.is_whole(path):
                # The array covers the untrimmed night, as the night's other arrays do.
                epochs = len(cache.mapped(night.arrays["signals"]))
                whole = replace(
                    night,
                    kept=slice(epochs),
                    stages=np.zeros(epochs, int),
                    present=np.ones((epochs, len(night.channels)), bool),
                )
                batch = (
                    View("signals", night.channels)
                    .gather([Window(whole, 0, epochs)])
                    .to(teacher.scaler.mean.device)
                )
                rows = teacher.scale(batch).flatten(0, 2).split(teacher.encoder.chunk)
                trunk = torch.cat([teacher.encoder.trunk(part).cpu() for part in rows])
                cache.save_array(path, trunk.unflatten(0, (epochs, -1)).numpy())
        cached.append(replace(night, arrays=night.arrays | {TRUNK: path}))
    return View(TRUNK, teacher.spec.channels), cached
