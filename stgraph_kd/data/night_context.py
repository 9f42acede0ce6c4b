"""A sample of the night around each training sequence, for networks that read a background."""

from collections.abc import Sequence

import numpy as np
import torch

from stgraph_kd.data.builder import GraphBuilder, shared_columns
from stgraph_kd.data.sequences import NightContext
from stgraph_kd.data.windows import Window

_EPOCHS_ON_EACH_SIDE = 32
# Users also stage naps and nights that are cut short, so some sequences get only an hour around.
_SHARE_CUT_SHORT = 0.3
_MAX_EPOCHS_IF_CUT = 120


def sample_night_context(
    builder: GraphBuilder, windows: Sequence[Window], rng: np.random.Generator
) -> NightContext:
    """Draw spectra from before and after each window. A clip gets weights of zero."""
    side = _EPOCHS_ON_EACH_SIDE
    bands = windows[0].night.values(builder.preprocessing).shape[-1]
    spectra = np.zeros((len(windows), 2 * side, len(builder.channels), bands), np.float32)
    weights = np.zeros(spectra.shape[:-1], np.float32)
    for row, window in enumerate(windows):
        if window.clip is not None:
            continue
        night = window.night
        start = window.epochs.start
        stop = window.epochs.stop
        before = start
        after = len(night) - stop
        if rng.random() < _SHARE_CUT_SHORT:
            after = min(after, int(rng.integers(_MAX_EPOCHS_IF_CUT)))
            if rng.random() < 0.5:
                before = min(before, int(rng.integers(_MAX_EPOCHS_IF_CUT)))
        fractions = np.sort(rng.random((2, side)))
        earlier = start - before + before * fractions[0]
        later = stop + after * fractions[1]
        epochs = np.concatenate([earlier, later]).astype(int).clip(max=len(night) - 1)
        stands_for = np.repeat([before / side, after / side], side)[:, None]
        columns, night_columns = shared_columns(builder.channels, night.channels)
        epoch_spectra = night.values(builder.preprocessing)[epochs, :, 0]
        spectra[row][:, columns] = epoch_spectra[:, night_columns]
        weights[row][:, columns] = stands_for * night.present[epochs][:, night_columns]
    return NightContext(torch.from_numpy(spectra), torch.from_numpy(weights))
