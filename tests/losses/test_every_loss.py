"""What holds for every loss."""

import pytest
import torch

from stgraph_kd import losses
from stgraph_kd.losses import spatial_loss, temporal_loss
from tests.helpers.compilers import each_compiler

ones = torch.ones
SQUARE = torch.ones(4, 4).nonzero().T


@pytest.mark.parametrize(
    ("misuse", "reason"),
    [
        (lambda: spatial_loss(ones(9), ones(9)), "with edge_index"),
        (lambda: spatial_loss(ones(9, 1), ones(9, 1)), "with edge_index"),
        (lambda: spatial_loss(ones(3, 3), ones(2, 3, 3)), "student must have the shape"),
        (
            lambda: spatial_loss(ones(5), ones(2), edge_index=torch.eye(2).long()),
            "the teacher's scores must be",
        ),
        (lambda: spatial_loss(ones(9), ones(9), edge_index=SQUARE), r"\[16\]"),
        (lambda: spatial_loss(ones(16), ones(16), edge_index=SQUARE.T), "edge_index must"),
        (lambda: spatial_loss(ones(2, 3, 3), ones(2, 3, 3), mask=ones(2, 1).bool()), "mask"),
        (lambda: spatial_loss(ones(3, 3), ones(3, 3), mask=ones(3)), "boolean"),
        (lambda: spatial_loss(ones(3, 3), ones(3, 3), "mmd", cost=ones(3)), "cost"),
        (lambda: spatial_loss(ones(16), ones(16), "mmd", cost=ones(3, 3), edge_index=SQUARE), "3"),
        (lambda: spatial_loss(ones(3, 3), ones(3, 3), "js"), "Choose from kl"),
        (lambda: temporal_loss(ones(8, 1, 4), ones(8, 1, 4)), "one epoch"),
        (lambda: temporal_loss(ones(1, 8, 4), ones(2, 8, 4)), "last axis only"),
        (lambda: losses.logit_loss(ones(8, 1), ones(8, 1)), "two classes"),
        (lambda: losses.logit_loss(ones(8, 1, 2), ones(8, 2)), "student must have the shape"),
        (lambda: losses.logit_loss(ones(8, 2), ones(8, 2), temperature=0), "above zero"),
        (lambda: losses.stage_loss(ones(2, 3, 5), ones(3, 2).long()), "labels"),
        (lambda: losses.decoupled_loss(ones(3, 5), ones(3, 5), ones(1).long()), "labels"),
        (lambda: losses.hint_loss(ones(3, 5), ones(3, 1)), "regressed"),
        (lambda: losses.angle_loss(ones(8, 2, 4), ones(8, 2, 4)), "three epochs"),
        (lambda: losses.selectivity_loss(ones(8, 4), ones(8, 4)), "position"),
    ],
)
def test_a_wrong_shape_is_an_error_and_not_a_number(misuse, reason):
    with pytest.raises(ValueError, match=reason):
        misuse()


def calls():
    torch.manual_seed(0)
    graphs = torch.randn(2, 2, 4, 4)
    features = torch.randn(2, 6, 8), torch.randn(2, 6, 3)
    logits = torch.randn(2, 6, 5), torch.randn(2, 6, 5)
    labels = torch.randint(-1, 5, (2, 6))
    edge_list = {"edge_index": SQUARE, "cost": 1 + torch.eye(4), "mask": ones(4).bool()}
    return [
        (spatial_loss, (*graphs, "kl"), {}),
        (spatial_loss, (*graphs[0].flatten(1), "mmd"), edge_list),
        (temporal_loss, (*features, labels >= 0), {}),
        (losses.angle_loss, features, {}),
        (losses.selectivity_loss, features, {}),
        (losses.local_structure_loss, features, {}),
        (losses.hint_loss, logits, {}),
        (losses.logit_loss, logits, {}),
        (losses.decoupled_loss, (*logits, labels), {}),
        (losses.stage_loss, (logits[0], labels), {}),
    ]


@pytest.mark.parametrize(("loss", "arguments", "options"), calls())
@each_compiler
def test_compiled_losses_give_the_same(compiler, loss, arguments, options):
    torch.testing.assert_close(compiler(loss)(*arguments, **options), loss(*arguments, **options))
