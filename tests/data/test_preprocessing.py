from itertools import pairwise

import numpy as np
import torch
from scipy.signal import periodogram
from scipy.signal.windows import tukey

from stgraph_kd.data.preprocessing import Spectrogram, make_preprocessing
from stgraph_kd.io.recordings.signals import epoch_peak_to_peak
from stgraph_kd.sleep import FLAT_MICROVOLTS


def test_reading_and_the_exported_graph_call_the_same_epochs_flat():
    signals = torch.randn(200, 2, 3000) * torch.linspace(0, 0.14, 200)[:, None, None]
    signals[..., :100] = 50
    live = make_preprocessing("signals").present(signals).numpy()
    assert 0.3 < live.mean() < 0.7
    assert np.array_equal(live, epoch_peak_to_peak(signals.numpy()) >= FLAT_MICROVOLTS)


def test_the_spectrogram_agrees_with_scipy():
    front, signal = Spectrogram(), 300 + 20 * torch.randn(3000)
    frames = signal.reshape(15, 200)
    window = tukey(401, 0.5)[1::2]
    hertz, density = periodogram(frames.numpy(), 100, window)
    bands = [(low <= hertz) & (hertz < high) for low, high in pairwise(front.EDGES)]
    expected = density @ np.transpose(bands) / 2
    np.testing.assert_allclose(front(signal)[1:].exp(), expected + 1e-3, rtol=2e-3, atol=1e-3)
    np.testing.assert_allclose(front.band_power.factored(frames), expected, rtol=2e-3, atol=1e-3)
    torch.testing.assert_close(front(signal), front(signal - 300), atol=0.01, rtol=0)
