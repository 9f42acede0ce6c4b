import numpy as np
import onnxruntime
import torch

from stgraph_kd.data import SleepGraph
from stgraph_kd.models import load_network
from stgraph_kd.runs import open_run
from stgraph_kd.sleep import most_likely
from stgraph_kd.staging import Stager
from tests.helpers.nights import CHANNELS


def test_the_exported_student_has_its_temperature(run, night_samples):
    network = load_network(run / "student.safetensors")
    assert network.spec.temperature != 1 and "calibration_error" in open_run(run).results
    epochs = torch.tensor(
        night_samples.reshape(len(CHANNELS), -1, 3000).swapaxes(0, 1)[:20]
    ).float()
    logits = network(SleepGraph.from_epochs(network.front(epochs), CHANNELS)).logits[0].detach()
    calibrated = (logits / network.spec.temperature).softmax(-1)
    assert (
        np.median(np.abs(Stager(run).probabilities(epochs.numpy()) - calibrated.numpy()).max(1))
        < 1e-3
    )


def test_the_file_itself_makes_no_stage_of_an_absurd_sample_or_nan(run, night_epochs):
    session = onnxruntime.InferenceSession(run / "student.onnx")
    night_epochs[30, :, 5] = 1e20
    (probabilities,) = session.run(None, {"signals": night_epochs})
    assert np.flatnonzero(~probabilities.any(1)).tolist() == [30]
    assert most_likely(np.full((1, 5), np.nan)).tolist() == [-1]
