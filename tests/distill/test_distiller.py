"""The distiller, as another project would use it."""

import pytest
import torch
from torch.nn.functional import cross_entropy

from stgraph_kd import InputError
from stgraph_kd.distill import METHODS, Distiller, Output
from stgraph_kd.losses import logit_loss, spatial_loss, temporal_loss
from tests.helpers.outputs import CHANNELS, EDGE_INDEX, ITEMS, as_edge_list, random_output

close = torch.testing.assert_close
LOGITS = Output(torch.ones(ITEMS, 3))


def test_the_terms_are_the_weighted_losses():
    teacher, student, y = random_output(8), random_output(4), torch.randint(3, (ITEMS,))
    terms = Distiller("mutual", beta=2.0, gamma=3.0, divergence="tv", stage=0.5)(
        teacher, student, y
    )
    expected = {
        "stage": 0.5 * cross_entropy(student.logits, y),
        "teacher_stage": cross_entropy(teacher.logits, y),
        "spatial": 2 * spatial_loss(teacher.scores, student.scores, "tv"),
        "temporal": 3 * temporal_loss(teacher.epochs, student.epochs),
        "logit": 4 * logit_loss(teacher.logits, student.logits),
    }
    close(terms, expected)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("classes", [2, 7])
@pytest.mark.parametrize("scores", [True, False])
def test_every_method_gives_the_same_terms_for_dense_graphs_and_edge_lists(method, classes, scores):
    teacher, student = random_output(8, classes, scores), random_output(4, classes, scores)
    y, live = torch.randint(classes, (ITEMS,)), torch.rand(ITEMS, CHANNELS) > 0.15
    distiller = Distiller(method, **({"joint": 1.0} if method == "mutual" else {}))
    dense = distiller(teacher, student, y, node_mask=live)
    listed = distiller(
        teacher=as_edge_list(teacher),
        student=as_edge_list(student),
        y=y,
        edge_index=EDGE_INDEX,
        node_mask=live.flatten(),
    )
    mixed = distiller(teacher, as_edge_list(student), y, edge_index=EDGE_INDEX, node_mask=live)
    close(listed, dense)
    close(mixed, dense)
    assert set(dense) - {"teacher_stage"} == {name for name, w in distiller.weights.items() if w}
    # Of two classes, only one is the rest.
    assert all(value > 0 or (name, classes) == ("rest", 2) for name, value in dense.items())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("frozen", [False, True])
def test_only_a_teacher_that_learns_gets_a_gradient(method, frozen):
    if frozen and method == "dml":
        with pytest.raises(InputError, match="cannot be frozen"):
            Distiller(method, freeze_teacher=True)
        return
    teacher, student = random_output(8), random_output(4)
    distiller = Distiller(method, freeze_teacher=frozen)
    sum(distiller(teacher, student, torch.randint(3, (ITEMS,))).values()).backward()
    moved = any(part.grad is not None for part in teacher[:4])
    assert moved == distiller.trains_teacher == (method in ("mutual", "dml") and not frozen)


def test_fitnets_regressor_learns_its_widths_after_the_optimiser_was_made_and_can_be_restored():
    teacher, student, distiller = random_output(8), random_output(4), Distiller("fitnets")
    optimiser = torch.optim.Adam(distiller.parameters(), 0.05)
    hints = []
    for _ in range(40):
        optimiser.zero_grad()
        hints.append(distiller(teacher, student)["hint"])
        hints[-1].backward()
        optimiser.step()
    assert hints[-1] < 0.7 * hints[0]
    restored = Distiller("fitnets")
    restored.load_state_dict(distiller.state_dict())
    close(restored(teacher, student), distiller(teacher, student))


@pytest.mark.parametrize("form", ["dense", "edge list"])
def test_masked_items_count_in_no_term(form):
    teacher, student, y = random_output(8), random_output(4), torch.randint(3, (ITEMS,))
    mask = torch.arange(ITEMS) < 7
    if form == "dense":
        padded = Distiller()(teacher, student, y, mask=mask)
    else:
        lists = map(as_edge_list, (teacher, student))
        padded = Distiller()(*lists, y, mask=mask, edge_index=EDGE_INDEX)
    cut = Distiller()(*(Output(*(p[:7] for p in o[:4])) for o in (teacher, student)), y[:7])
    close(padded, cut)


@pytest.mark.parametrize("method", METHODS)
def test_a_last_batch_of_one_item_is_no_error(method):
    teacher, student = (
        Output(*(part[:1] for part in random_output(width)[:4])) for width in (8, 4)
    )
    assert sum(Distiller(method)(teacher, student, torch.tensor([1])).values()).isfinite()


@pytest.mark.parametrize(
    ("misuse", "reason"),
    [
        (lambda: Distiller("mutual")(LOGITS, LOGITS), "spatial term .* beta=0"),
        (lambda: Distiller("mutual", beta=0)(LOGITS, LOGITS), "temporal term .* gamma=0"),
        (lambda: Distiller("dkd")(LOGITS, LOGITS), "no y"),
        (lambda: Distiller("kd")(None, LOGITS), "needs a teacher"),
        (
            lambda: Distiller()(as_edge_list(random_output(2)), as_edge_list(random_output(2))),
            "edge_index",
        ),
        (lambda: Distiller()(*[as_edge_list(random_output(2, scores=False))] * 2), "edge_index"),
        (lambda: Distiller("kd", beta=1), "no use for beta"),
        (lambda: Distiller("mutual", beta=-1), "zero or more"),
        (lambda: Distiller("mutual", divergence="js"), "wasserstein"),
        (lambda: Distiller("magic"), "Choose from"),
    ],
)
def test_what_cannot_be_computed_is_named(misuse, reason):
    with pytest.raises(InputError, match=reason):
        misuse()


def test_one_learned_graph_for_the_whole_batch_equals_that_graph_repeated():
    teacher, student, shared = random_output(8), random_output(4), torch.randn(CHANNELS, CHANNELS)
    expected = Distiller()(teacher._replace(scores=shared.expand(ITEMS, -1, -1)), student)
    for edge_index in (None, EDGE_INDEX):
        close(
            Distiller()(teacher._replace(scores=shared), student, edge_index=edge_index), expected
        )


def test_the_logarithm_of_an_adjacency_with_zeros_stays_finite_with_feedback():
    teacher, student = random_output(8), random_output(4)
    absent = teacher.scores.masked_fill(torch.eye(CHANNELS).roll(1, 0) > 0, -torch.inf)
    spatial = Distiller(feedback=0.5)(teacher._replace(scores=absent), student)["spatial"]
    (gradient,) = torch.autograd.grad(spatial, teacher.scores)
    assert spatial > 0 and gradient.isfinite().all() and gradient.any()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("form", ["dense", "edge list"])
def test_nan_in_padding_and_in_dead_channels_reaches_no_term_and_no_gradient(method, form):
    outputs, y = (
        [random_output(8, scores=False), random_output(4, scores=False)],
        torch.randint(3, (ITEMS,)),
    )
    mask = torch.arange(ITEMS) < 9
    live = mask[:, None] & (torch.arange(CHANNELS) > 0)
    distiller = Distiller(method)

    def terms():
        if form == "dense":
            return distiller(*outputs, y, mask=mask, node_mask=live)
        graph = {"edge_index": EDGE_INDEX, "node_mask": live.flatten()}
        return distiller(*map(as_edge_list, outputs), y, mask=mask, **graph)

    expected = terms()
    with torch.no_grad():
        for each in outputs:
            each.logits[~mask] = each.epochs[~mask] = each.nodes[~live] = torch.nan
    close(terms(), expected)
    sum(terms().values()).backward()
    parts = [*outputs[0][:3], *outputs[1][:3], *distiller.parameters()]
    assert all(part.grad.isfinite().all() for part in parts if part.grad is not None)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_gives_the_terms_of_single_precision(method, dtype):
    halves = [Output(*(p.to(dtype) for p in random_output(w, scores=False)[:3])) for w in (8, 4)]
    singles = [Output(*(part.float() for part in each[:3])) for each in halves]
    distiller, y = Distiller(method), torch.randint(3, (ITEMS,))
    expected = distiller(*singles, y)
    with torch.autocast("cpu", dtype):
        close(distiller(*halves, y), expected)


def test_graphs_that_fall_into_parts_stay_whole_or_need_their_batch():
    def terms(sizes, **batch):
        edge_index = torch.block_diag(*(torch.ones(n, n) for n in sizes)).nonzero().T
        torch.manual_seed(0)
        pair = [Output(torch.randn(3, 2), torch.randn(3, 4), torch.randn(21, 4)) for _ in range(2)]
        return Distiller()(*pair, edge_index=edge_index, **batch)

    close(terms([3, 4] * 3), terms([3, 4] * 3, batch=torch.arange(21) // 7))
    with pytest.raises(InputError, match="Give batch"):
        terms([3, 4, 7, 4, 3])
