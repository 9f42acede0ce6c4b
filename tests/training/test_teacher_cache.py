import pytest
import torch

from stgraph_kd import train
from stgraph_kd.data.builder import GraphBuilder
from stgraph_kd.data.windows import Window
from stgraph_kd.training.teacher_cache import TRUNK, with_trunk
from tests.helpers.networks import run_network, task_of
from tests.helpers.nights import CHANNELS
from tests.helpers.training import QUICK

close = torch.testing.assert_close


def test_the_cached_trunk_gives_the_teachers_logits_and_leaves_its_graph_trainable(cohort):
    task = task_of(cohort, {"model": "cnn-rnn"})
    teacher = task.teacher
    (night,) = with_trunk(teacher, task.training.labelled[:1])
    output = teacher(GraphBuilder(TRUNK, teacher.channel_graph).batch([Window(night, 3, 9)]))
    close(output.logits, run_network(teacher, Window(night, 3, 9)).logits)
    assert output.nodes.requires_grad


@pytest.mark.slow
def test_a_cnn_rnn_study_caches_its_teacher_unless_it_follows_the_paper(cohort, tmp_path):
    options = {**QUICK, "model": "cnn-rnn", "passes": 1, "channels": CHANNELS[:3]}
    assert train(cohort, tmp_path / "ours", **options)["cached_teacher_encoder"]
    assert not train(cohort, tmp_path / "paper", paper=True, **options)["cached_teacher_encoder"]
