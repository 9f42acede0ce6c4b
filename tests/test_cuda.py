"""On a machine with a GPU every other test uses it too. These are the ones that need one."""

import numpy as np
import pytest
import torch
from torch import nn

from stgraph_kd import train
from stgraph_kd.data import SleepDataset, to_dense
from stgraph_kd.models import load_network
from stgraph_kd.models.catalogue import MODELS
from stgraph_kd.training.torch_state import training_state
from tests.test_training import same_weights

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU"),
    pytest.mark.usefixtures("no_report"),
]
SHORT = {"passes": 2, "teacher_width": 16, "student_width": 8, "device": "cuda"}


@pytest.mark.parametrize(
    "options",
    [*({"model": name} for name in MODELS), {"causal": True}, {"neighbours": 2}],
    ids=str,
)
def test_one_seed_gives_one_result_and_the_answers_of_a_cpu(cohort, tmp_path, options):
    for name in ("first", "second"):
        train(cohort, tmp_path / name, **SHORT, **options)
    assert same_weights(tmp_path / "first", tmp_path / "second")

    student = load_network(tmp_path / "first" / "student.safetensors")
    batch = to_dense(SleepDataset(cohort, preprocessing=student.spec.front)[0])
    gpu = torch.device("cuda")
    with training_state(gpu), torch.no_grad():
        on_cpu = student(batch).logits
        on_gpu = student.to(gpu)(batch.to(gpu)).logits
    np.testing.assert_allclose(on_gpu.cpu(), on_cpu, atol=1e-3)


def test_a_model_on_the_gpu_can_be_the_teacher_and_stays_there(features, tmp_path):
    teacher = nn.Sequential(nn.Flatten(), nn.LazyLinear(5)).cuda()
    teacher(torch.zeros(1, 4, 5, device="cuda"))
    results = train(features, tmp_path / "run", teacher_adapter=teacher, passes=40)
    assert results["teacher"]["accuracy"] > 0.5
    assert all(parameter.is_cuda for parameter in teacher.parameters())


def test_the_callers_precision_is_accepted_and_handed_back(features, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn.conv, "fp32_precision", "tf32")
    monkeypatch.setattr(torch.backends.cudnn.rnn, "fp32_precision", "ieee")
    train(features, tmp_path / "run", **SHORT)
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"
    assert not torch.are_deterministic_algorithms_enabled()
