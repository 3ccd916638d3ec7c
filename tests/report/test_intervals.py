import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from statewise.report import intervals
from statewise.report.intervals import ALPHA, Sample, difference, improvement
from statewise.report.text import BETTER
from statewise.report.verdict import judge

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(size=n),
    "heavy-tailed": lambda rng, n: rng.standard_t(2, size=n),
    "bimodal": lambda rng, n: rng.normal(size=n) + 10 * (rng.random(n) < 0.6),
    "ceiling": lambda rng, n: np.minimum(rng.normal(size=n), 0),
}
scores = st.lists(st.integers(-10_000, 10_000).map(lambda x: x / 8), min_size=3, max_size=20)
seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def called_different(*groups):
    pairs, _ = judge({str(k): Sample(group) for k, group in enumerate(groups)}, 2)
    return any(pair["outcome"] == BETTER for pair in pairs)


def test_the_iqm_is_the_mean_of_the_middle_half():
    assert Sample([1000, 1, 2, 3, 4, 5, 9, -1000]).iqm == pytest.approx(3.5)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_sixteen_seeds_cover_the_truth_and_rarely_raise_a_false_alarm(shape):
    rng = np.random.default_rng(0)
    truth = stats.trim_mean(shape(rng, 400_000), 0.25)
    samples = [Sample(shape(rng, 16)) for _ in range(400)]
    assert np.mean([low <= truth <= high for low, high in map(Sample.interval, samples)]) >= 0.92
    pairs = [judge({"a": a, "b": b}, 2)[0][0] for a, b in itertools.pairwise(samples)]
    assert np.mean([pair["outcome"] == BETTER for pair in pairs]) <= 0.07


def test_exact_coverage_when_seeds_either_succeed_or_collapse():
    successes = np.arange(17)
    low, high = np.transpose([Sample(np.arange(16) < k).interval() for k in successes])
    for chance in np.linspace(0.01, 0.99, 99):
        truth = np.clip(2 * chance - 0.5, 0, 1)
        covered = (low <= truth + 1e-9) & (truth - 1e-9 <= high)
        assert stats.binom.pmf(successes, 16, chance) @ covered >= 0.92


@pytest.mark.parametrize("seeds", [4, 5])
def test_exact_false_alarms_over_every_split_of_few_scores(seeds):
    pool = set(range(2 * seeds))
    splits = list(itertools.combinations(pool, seeds))
    calls = [called_different(list(half), list(pool - set(half))) for half in splits]
    assert np.mean(calls) <= ALPHA


def test_many_equal_variants_share_one_error_rate():
    rng = np.random.default_rng(0)
    assert np.mean([called_different(*rng.normal(size=(6, 16))) for _ in range(80)]) <= 0.07


def test_a_real_difference_is_found():
    rng = np.random.default_rng(0)
    found = [called_different(rng.normal(size=16), rng.normal(1.5, size=16)) for _ in range(100)]
    assert np.mean(found) >= 0.85


@seeded
@given(scores, st.randoms(use_true_random=False))
def test_an_interval_holds_its_estimate_in_any_order_and_unit(values, random):
    sample = Sample(values)
    low, high = sample.interval()
    assert low <= sample.iqm <= high
    rescaled = Sample([4 * value + 7 for value in random.sample(values, len(values))])
    assert rescaled.interval() == pytest.approx([4 * low + 7, 4 * high + 7], abs=1e-6)


@seeded
@given(scores, scores)
def test_the_probability_of_improvement_is_mann_and_whitneys(first, second):
    chance, (low, high) = improvement(Sample(first), Sample(second), ALPHA)
    wins = stats.mannwhitneyu(first, second, method="asymptotic").statistic
    assert chance == pytest.approx(wins / (len(first) * len(second)))
    assert 0 <= low <= chance <= high <= 1
    _, opposite = improvement(Sample(second), Sample(first), ALPHA)
    assert opposite == pytest.approx([1 - high, 1 - low])


def test_samples_that_do_not_overlap_give_no_certainty():
    chance, (low, _) = improvement(Sample([5, 6, 7, 8]), Sample([1, 2, 3, 4]), ALPHA)
    assert chance == 1 and low < 0.7


def test_equal_scores_are_exactly_equal_whatever_their_number():
    assert Sample([0.1] * 7).interval() == [0.1, 0.1]
    assert difference(Sample([0.1] * 7), Sample([0.1] * 13), ALPHA) == (0, [0, 0])


def test_more_variants_need_more_seeds():
    assert intervals.seeds_needed(2) == 4 < intervals.seeds_needed(4) < intervals.seeds_needed(250)
