"""How often the verdict's intervals cover the truth, and how often equal variants differ.

    python benchmarks/intervals.py [--repeats 1000]

Exits with status 1 if, at 16 seeds, any coverage is under 92% or any false alarm rate over 7%.
"""

import argparse
import sys

import numpy as np
from scipy import stats

from statewise.report import intervals
from statewise.report.intervals import Sample
from statewise.report.text import BETTER
from statewise.report.verdict import judge

SEEDS = 16
MIN_COVERAGE, MAX_FALSE_ALARMS = 0.92, 0.07
POPULATION = 2_000_000
SHIFT = 0.5  # Of the second variant, in interquartile ranges of the first.

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: -rng.lognormal(size=n),
    "heavy-tailed": lambda rng, n: rng.standard_t(2, size=n),
    "bimodal": lambda rng, n: rng.normal(size=n) + 10 * (rng.random(n) < 0.6),
    "a fifth collapse": lambda rng, n: rng.normal(size=n) - 20 * (rng.random(n) < 0.2),
    "half at a ceiling": lambda rng, n: np.minimum(rng.normal(size=n), 0),
    "zero or one": lambda rng, n: (rng.random(n) < 0.6).astype(float),
    "constant": lambda rng, n: np.full(n, 0.1),
}


def covers(interval, truth):
    return interval[0] - 1e-9 <= truth <= interval[1] + 1e-9


def coverage(shape, seeds, repeats, rng):
    """Of the IQM, the difference and the probability of improvement.

    The second variant has the same shape, three times the spread and a lower centre.
    """
    population = shape(rng, POPULATION)
    centre, spread = np.median(population), stats.iqr(population)

    def rival(size):
        return centre + 3 * (shape(rng, size) - centre) - SHIFT * spread

    rivals = rival(POPULATION)
    iqm = stats.trim_mean(population, intervals.TRIM)
    gap = iqm - stats.trim_mean(rivals, intervals.TRIM)
    chance = np.mean((population > rivals) + (population == rivals) / 2)
    hits = []
    for _ in range(repeats):
        first, second = Sample(shape(rng, seeds)), Sample(rival(seeds))
        hits.append(
            [
                covers(first.interval(), iqm),
                covers(intervals.difference(first, second, intervals.ALPHA)[1], gap),
                covers(intervals.improvement(first, second, intervals.ALPHA)[1], chance),
            ]
        )
    return np.mean(hits, axis=0)


def called_different(shape, seeds, variants, repeats, rng, shift=0.0):
    """The share of comparisons in which any pair is called different."""
    calls = 0
    for _ in range(repeats):
        samples = {str(k): Sample(shape(rng, seeds) + k * shift) for k in range(variants)}
        calls += any(pair["outcome"] == BETTER for pair in judge(samples, 2)[0])
    return calls / repeats


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[SEEDS, 8, 4])
    arguments = parser.parse_args()
    repeats, passed = arguments.repeats, True
    print("| Seeds | Scores | IQM | Difference | Probability | 2 variants | 5 variants |")
    print("|--:|:--|--:|--:|--:|--:|--:|")
    for seeds in arguments.seeds:
        rng = np.random.default_rng(seeds)
        for name, shape in SHAPES.items():
            covered = coverage(shape, seeds, repeats, rng)
            alarms = [
                called_different(shape, seeds, 2, repeats, rng),
                called_different(shape, seeds, 5, repeats // 4, rng),
            ]
            cells = " | ".join(f"{share:.1%}" for share in [*covered, *alarms])
            print(f"| {seeds} | {name} | {cells} |", flush=True)
            if seeds == SEEDS:
                passed &= min(covered) >= MIN_COVERAGE and max(alarms) <= MAX_FALSE_ALARMS
    rng = np.random.default_rng(0)
    for shift in (0.5, 1.0, 1.5):
        found = called_different(SHAPES["normal"], SEEDS, 2, repeats // 4, rng, shift)
        print(f"Normal scores {shift} standard deviations apart, {SEEDS} seeds: {found:.0%} found")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
