import numpy as np
import pytest

from stgraph_kd.metrics import compare_methods, macro_f1
from stgraph_kd.metrics.uncertainty import holm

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
