import numpy as np
import pytest
from scipy.stats import entropy
from sklearn.metrics import accuracy_score, cohen_kappa_score, f1_score

from stgraph_kd.metrics import (
    compare_methods,
    confusion_matrix,
    graph_variability,
    macro_f1,
    sleep_statistics,
    summarise,
)
from stgraph_kd.metrics.uncertainty import holm


def test_scores_agree_with_scikit_learn_on_a_night_without_rem():
    rng = np.random.default_rng(0)
    scored = rng.integers(-1, 4, 500)
    predicted = np.where(rng.random(500) < 0.6, scored.clip(0), rng.integers(4, size=500))
    scores, pair = (
        summarise(confusion_matrix(scored, predicted)),
        (scored[scored >= 0], predicted[scored >= 0]),
    )
    assert scores["accuracy"] == pytest.approx(accuracy_score(*pair))
    assert scores["macro_f1"] == pytest.approx(f1_score(*pair, average="macro"))
    assert scores["kappa"] == pytest.approx(cohen_kappa_score(*pair))
    assert scores["f1"]["REM"] is None


EPOCHS = np.array([150, 60, 400, 130, 160])


def shares(right):
    right = np.clip(right, 0, 1)[..., None, None]
    return right * np.eye(5) + (1 - right) * (1 - np.eye(5)) / 4


def synthetic(rng, ease, seeds, gain=0.0):
    """A method's confusions. It suits some subjects by chance, and seeds differ by 0.9 points."""
    right = ease + gain + rng.normal(0, 0.02, len(ease)) + rng.normal(0, 0.009, (seeds, 1))
    return rng.multinomial(EPOCHS, shares(right))


def comparisons(repeats, subjects, seeds=3, methods=1, gain=0.0):
    rng = np.random.default_rng(subjects)
    for _ in range(repeats):
        ease = rng.uniform(0.6, 0.85, subjects)
        others = {str(n): synthetic(rng, ease, seeds, gain) for n in range(methods)}
        rows = compare_methods({"scratch": synthetic(rng, ease, seeds), **others}, "scratch")
        yield [rows[name] for name in others]


def claims(*arguments, **options):
    found = comparisons(*arguments, **options)
    return np.mean([any(row["difference"]["established"] for row in rows) for rows in found])


@pytest.mark.parametrize(
    ("subjects", "seeds", "methods"), [(5, 3, 1), (15, 3, 1), (59, 3, 1), (59, 2, 1), (20, 3, 8)]
)
@pytest.mark.slow
def test_at_most_about_one_comparison_in_twenty_claims_what_is_not_there(subjects, seeds, methods):
    share = claims(1000, subjects, seeds, methods)
    print(f"false claims, {subjects} subjects, {seeds} seeds, {methods} methods: {share:.1%}")
    assert 0.005 < share <= 0.07


def test_a_gap_of_four_points_is_mostly_found_with_three_seeds_and_fifteen_subjects():
    print(share := claims(1000, 15, gain=0.04))
    assert share >= 0.7


@pytest.mark.parametrize("subjects", [5, 9, 59])
@pytest.mark.slow
def test_intervals_cover_the_score_and_the_difference(subjects):
    scratch, better = macro_f1(EPOCHS[:, None] * shares(np.array([0.725, 0.745])))
    covered = []
    for (row,) in comparisons(1000, subjects, gain=0.02):
        score, gap = row["intervals"]["macro_f1"], row["difference"]["interval"]
        covered.append([score[0] < better < score[1], gap[0] < better - scratch < gap[1]])
    print(f"coverage with {subjects} subjects:", np.mean(covered, 0))
    assert all(0.92 <= share < 0.995 for share in np.mean(covered, 0))


@pytest.mark.parametrize(("subjects", "seeds"), [(59, 1), (4, 3)])
def test_one_seed_or_four_subjects_establish_nothing(subjects, seeds):
    ((row,),) = comparisons(1, subjects, seeds, gain=0.15)
    assert row["difference"]["macro_f1"] > 0.1 and not row["difference"]["established"]
    assert row["difference"]["interval"] is row["difference"]["p"] is None
    assert (row["intervals"]["macro_f1"] is None) == (subjects < 5)


def test_holm():
    assert holm(np.array([0.04, 0.01, 0.03, 0.6])) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_flat_and_fixed_graphs_are_told_from_living_ones():
    forwards, backwards = np.roll(np.eye(3), 1, 0), np.roll(np.eye(3), -1, 0)
    assert graph_variability(np.full((4, 3, 3), 1 / 3))["entropy"] == pytest.approx(1)
    assert graph_variability(np.stack([0.9 * forwards + 0.1 * backwards] * 4)) == pytest.approx(
        {"entropy": entropy([0.9, 0.1], base=2), "variance_share": 0}
    )
    assert graph_variability(np.stack([forwards, backwards]))["variance_share"] == pytest.approx(1)


def test_self_edges_count_in_no_statistic_and_two_channels_have_none():
    rng = np.random.default_rng(0)
    others = rng.dirichlet(np.ones(4), (20, 4)) * (1 - np.eye(4))
    with_own = others + np.eye(4) * rng.random((20, 4, 1))
    assert graph_variability(with_own) == pytest.approx(
        graph_variability(others / others.sum(-1, keepdims=True))
    )
    assert graph_variability(rng.dirichlet(np.ones(2), (20, 2))) is None


@pytest.mark.parametrize(("scored", "predicted"), [([0], [5]), ([0, 1], [0]), ([0.5], [0])])
def test_a_confusion_matrix_counts_nothing_that_is_no_class(scored, predicted):
    with pytest.raises(ValueError, match=r"classes|fit"):
        confusion_matrix(scored, predicted)


def test_sleep_statistics_of_a_known_night():
    night = sleep_statistics(np.repeat([0, 1, 2, 0, -1, 3, 4, 0], [20, 4, 60, 6, 2, 40, 20, 8]))
    expected = {
        "time_in_bed": 80,
        "sleep_period": 66,
        "total_sleep": 62,
        "efficiency": 77.5,
        "sleep_latency": 10,
        "rem_latency": 56,
        "latency_REM": 66,
        "wake_after_onset": 3,
        "minutes_N3": 20,
        "minutes_unscored": 1,
    }
    assert {key: night[key] for key in expected} == expected
    assert sleep_statistics(np.zeros(4, int))["sleep_latency"] is None
