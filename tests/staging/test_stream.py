import numpy as np
import pytest
import soxr
import torch

import stgraph_kd
from stgraph_kd import InputError
from stgraph_kd.exporting.deployed import DeployedNetwork
from stgraph_kd.io import read_night
from stgraph_kd.models import load_network
from stgraph_kd.staging import Stager
from tests.helpers.devices import at_rate, streamed
from tests.helpers.nights import CHANNELS


@pytest.mark.parametrize("rate", [100, 128, 250.5])
def test_a_stream_takes_chunks_of_any_length_at_the_devices_rate(causal, device_samples, rate):
    samples = at_rate(device_samples, rate)
    cuts = np.sort(np.random.default_rng(0).integers(samples.shape[1], size=300))
    epochs = soxr.resample(samples.T, rate, 100).T.reshape(2, -1, 3000).swapaxes(0, 1)
    whole = Stager(causal).probabilities(epochs)
    np.testing.assert_allclose(streamed(causal, samples, rate, [0, 1, 2, *cuts]), whole, atol=1e-3)
    assert np.flatnonzero(~whole.any(1)).tolist() == [60, 61, 62]


def test_a_stream_recovers_by_itself_and_says_how_it_is(causal, device_samples):
    night = device_samples.reshape(2, -1, 3000).swapaxes(0, 1)
    stream = Stager(causal).stream()
    states = []
    for epoch in np.concatenate([night, np.zeros((60, 2, 3000))]):
        stream.push(epoch)
        states.append((stream.is_settled, stream.channels_used))
    assert states[20] == (False, list(CHANNELS[:2])) and states[35] == (False, ["C3-M2"])
    assert states[61] == (True, []) and states[100] == (True, list(CHANNELS[:2]))
    assert states[130] == (True, []) and states[-1] == (False, [])

    two_hours = np.concatenate([night, night])
    fresh = Stager(causal).probabilities(two_hours).argmax(1)
    second_night = np.array([stream.push(epoch)[1] for epoch in 4 * two_hours]).argmax(1)
    assert np.mean(second_night[120:] == fresh[120:]) > 0.9


def test_a_stream_refuses_what_it_cannot_place(causal):
    stream = Stager(causal).stream(256)
    with pytest.raises(InputError, match=r"\[2 channels, any length\]"):
        stream.feed(np.zeros((10, 2)))
    with pytest.raises(InputError, match="Use feed"):
        stream.push(np.zeros((2, 3000)))
    assert stream.close() == []
    with pytest.raises(InputError, match="closed"):
        stream.feed(np.zeros((2, 10)))


def test_a_first_state_of_the_earlier_shape_still_starts_a_night(causal, device_samples):
    import onnxruntime

    session = onnxruntime.InferenceSession(causal / "student.onnx")
    feed = {"signals": device_samples[None, :, :3000]}
    expected, state = session.run(None, feed)
    zeros = np.zeros((8, state.shape[1]), np.float32)
    np.testing.assert_array_equal(session.run(None, feed | {"state": zeros})[0], expected)


def test_a_stream_doubts_a_wrong_unit_and_a_lost_electrode(causal, device_samples):
    night = device_samples.reshape(2, -1, 3000).swapaxes(0, 1)[:28]
    doubts = []
    for gains in ([1, 1], [1000, 0]):
        stream = Stager(causal).stream()
        for epoch in night:
            stream.push(epoch * np.array(gains)[:, None])
        doubts.append(" ".join(stream.doubts))
    assert doubts[0] == ""
    assert "amplitude of F3-M2" in doubts[1] and "C3-M2 was flat or not EEG in 100 %" in doubts[1]


def test_streaming_equals_the_whole_night_and_torch(run, cohort, night, tmp_path):
    stgraph_kd.train(
        cohort, tmp_path, causal=True, passes=3, teacher_width=8, channel_dropout=0.3, report=False
    )
    stager, signals = Stager(tmp_path), read_night(night, channels=CHANNELS).signals
    signals[30:33] = 0
    stream = stager.stream()
    names, probabilities = zip(*map(stream.push, signals), strict=True)
    np.testing.assert_allclose(probabilities, stager.probabilities(signals), atol=1e-4)
    in_torch = DeployedNetwork(load_network(tmp_path / "student.safetensors"))(
        torch.from_numpy(signals)
    )[0]
    np.testing.assert_allclose(probabilities, in_torch.detach(), atol=1e-4)
    assert names[31] == "?"
    with pytest.raises(InputError, match="shape"):
        stream.push(signals[0, :2])
    with pytest.raises(InputError, match="causal=True"):
        Stager(run).stream()
