"""Estimates with intervals that keep their level at the few seeds that people can afford.

docs/reports.md gives the method, and benchmarks/intervals.py measures its coverage.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache

import numpy as np
from scipy import optimize, stats

ALPHA = 0.05
TRIM = 0.25
RESAMPLES = 2000
SEEDS_FOR_INTERVAL = 3
SEEDS_FOR_VERDICT = 4
SEEDS_THAT_SPAN = 8  # The range of so many scores holds the true median 99 times in 100.

Interval = list[float]


class Sample:
    """One variant's scores. `failed` marks those that only stand in for a failed seed."""

    def __init__(self, scores: Sequence[float], failed: Sequence[bool] | None = None) -> None:
        self.size = len(scores)
        self.scores = np.sort(np.asarray(scores, float))
        self.for_ranking = np.where(failed or False, -np.inf, scores)
        self.iqm = float(_iqm(self.scores))

    @cached_property
    def errors(self) -> np.ndarray:
        """The IQM of each bootstrap resample, less the sample's own."""
        return _iqm(self.scores[_resamples(self.size)]) - self.iqm

    def interval(self) -> Interval | None:
        if self.size < SEEDS_FOR_INTERVAL:
            return None
        return _percentiles(self.iqm, self.errors, self.size, ALPHA)


def _iqm(scores: np.ndarray) -> np.ndarray:
    # Measured from one of the scores, equal scores have exactly their own value as their mean.
    origin = scores.flat[scores.size // 2]
    return origin + stats.trim_mean(scores - origin, TRIM, axis=-1)


@lru_cache(maxsize=8)
def _resamples(size: int) -> np.ndarray:
    """Positions in the sorted scores [RESAMPLES, size], the first and last twice as likely.

    A few seeds understate the tails, so a plain bootstrap is too narrow, most of all when seeds
    either succeed or collapse. Counting both extremes twice stands in for the unseen tails.
    """
    positions = np.random.default_rng(0).integers(-1, size + 1, (RESAMPLES, size), np.int32)
    return positions.clip(0, size - 1)


@cache
def _z(alpha: float) -> float:
    return float(stats.norm.isf(alpha / 2))


@cache
def _stretch(size: int, alpha: float) -> float:
    """The factor that takes a 95% percentile interval to the level 1 - alpha, by Student's t.

    Resamples cannot leave the scores' range, which very few seeds need even at 95%.
    """
    at_95 = stats.t.isf(ALPHA / 2, size - 1) if size >= SEEDS_THAT_SPAN else _z(ALPHA)
    return float(stats.t.isf(alpha / 2, size - 1) / at_95)


def _percentiles(estimate: float, errors: np.ndarray, size: int, alpha: float) -> Interval:
    low, high = np.quantile(errors, [ALPHA / 2, 1 - ALPHA / 2]) * _stretch(size, alpha)
    return [estimate + min(float(low), 0), estimate + max(float(high), 0)]


def difference(first: Sample, second: Sample, alpha: float) -> tuple[float, Interval | None]:
    """The first IQM minus the second, resampling each variant's seeds independently."""
    estimate, size = first.iqm - second.iqm, min(first.size, second.size)
    if size < SEEDS_FOR_INTERVAL:
        return estimate, None
    # Samples of one size share their resamples; reversing one side makes them independent.
    return estimate, _percentiles(estimate, first.errors - second.errors[::-1], size, alpha)


def improvement(first: Sample, second: Sample, alpha: float) -> tuple[float, Interval | None]:
    """The chance that a run of `first` beats a run of `second`, a tie counting half.

    The interval holds each chance that a test of the Mann-Whitney statistic would not reject.
    A bootstrap would claim certainty whenever the two samples do not overlap.
    """
    n, m = first.size, second.size
    ours, theirs = first.for_ranking[:, None], second.for_ranking
    wins = (ours > theirs) + (ours == theirs) / 2
    estimate = float(wins.mean())
    if min(n, m) < SEEDS_FOR_INTERVAL:
        return estimate, None
    # Ties shrink the statistic's variance, and unequal spreads swell it.
    scale = stats.tiecorrect(np.concatenate([first.for_ranking, theirs])) or 1.0
    if 0 < estimate < 1:
        observed = wins.mean(1).var(ddof=1) / n + wins.mean(0).var(ddof=1) / m
        scale = max(scale, observed / _variance(estimate, n, m))

    def bound(end: float) -> float:
        def excess(chance: float) -> float:
            return _excess(abs(chance - estimate), scale * _variance(chance, n, m), n * m, alpha)

        return optimize.brentq(excess, estimate, end) if excess(end) > 0 else end

    return estimate, [bound(0.0), bound(1.0)]


def _variance(chance: float, n: int, m: int) -> float:
    """Of the share of wins. At a chance of one half it is the exact (n + m + 1) / 12nm."""
    shared = (1 - chance) / (2 - chance) + chance / (1 + chance)
    return chance * (1 - chance) * (1 + ((n + m) / 2 - 1) * shared) / (n * m)


def _excess(gap: float, variance: float, meetings: int, alpha: float) -> float:
    """Positive if a gap in the share of wins is significant, with a continuity correction."""
    return gap - 0.5 / meetings - _z(alpha) * math.sqrt(variance)


def can_decide(n: int, m: int, alpha: float) -> bool:
    """Whether n seeds against m would show a difference if every one of them won."""
    return min(n, m) >= SEEDS_FOR_VERDICT and _excess(0.5, _variance(0.5, n, m), n * m, alpha) > 0


def pair_alpha(variants: int) -> float:
    """Bonferroni's share of ALPHA for each pair, so that all their intervals hold together."""
    return ALPHA / max(math.comb(variants, 2), 1)


def seeds_needed(variants: int) -> int:
    seeds = SEEDS_FOR_VERDICT
    while not can_decide(seeds, seeds, pair_alpha(variants)):
        seeds += 1
    return seeds
