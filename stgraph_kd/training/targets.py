"""What a batch is trained towards: a scorer's stages, and elsewhere an outside stager's."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stgraph_kd.data.windows import Window
from stgraph_kd.sleep import STAGES


def soft_targets(windows: Sequence[Window]) -> Tensor:
    """[sequence, epoch, stage]. A row is zero for context, padding and an epoch that has none."""
    longest = max(len(window.epochs) for window in windows)
    targets = np.zeros((len(windows), longest, len(STAGES)), np.float32)
    for rows, window in zip(targets, windows, strict=True):
        night = window.night
        own = rows[window.start - window.epochs.start :][: window.stop - window.start]
        if night.is_scored:
            own[:] = night.stages[window.start : window.stop, None] == np.arange(len(STAGES))
        elif night.outside is not None:
            own[:] = night.outside[window.start : window.stop]
    return torch.from_numpy(targets)
