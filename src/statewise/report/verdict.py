"""Which variants differ, and the sentences that say so."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from statewise.report import intervals
from statewise.report.intervals import Sample
from statewise.report.text import BETTER, TOO_FEW, UNCLEAR, listing, number

ALL_PAIRS_UP_TO = 8


def judge(samples: Mapping[str, Sample], decimals: int) -> tuple[list[dict[str, Any]], str]:
    """The pairs, and the verdict. Among many variants, only the leader's pairs are listed."""
    if len(samples) < 2:
        subject = f"Only {next(iter(samples))} has" if samples else "No run has"
        return [], f"{subject} a score, so there is nothing to compare."
    ranking = sorted(samples, key=lambda name: -samples[name].iqm)
    eligible = [name for name in ranking if samples[name].size >= intervals.SEEDS_FOR_VERDICT]
    leader = (eligible if len(eligible) > 1 else ranking)[0]
    # The data chose the leader, so the correction counts the pairs that are not listed too.
    alpha = intervals.pair_alpha(len(eligible))
    pairs = [
        _pair(first, second, samples, alpha, decimals)
        for first, second in combinations(ranking, 2)
        if len(samples) <= ALL_PAIRS_UP_TO or leader in (first, second)
    ]
    return pairs, _verdict(leader, pairs, len(samples))


def _pair(
    first: str, second: str, samples: Mapping[str, Sample], alpha: float, decimals: int
) -> dict[str, Any]:
    ours, theirs = samples[first], samples[second]
    gap, gaps = intervals.difference(ours, theirs, alpha)
    chance, chances = intervals.improvement(ours, theirs, alpha)
    if not (gaps and chances and intervals.can_decide(ours.size, theirs.size, alpha)):
        outcome = TOO_FEW
        sentence = f"There are {TOO_FEW} to compare {first} with {second}."
    else:
        outcome = BETTER if gaps[0] > 0 and chances[0] > 0.5 else UNCLEAR
        low, high = (number(end, decimals) for end in gaps)
        evidence = (
            f"the IQMs differ by {number(gap, decimals)} ({low} to {high}), and the probability "
            f"of improvement is {chance:.2f} ({chances[0]:.2f} to {chances[1]:.2f})"
        )
        sentence = f"There is {UNCLEAR} between {first} and {second}: {evidence}."
        if outcome == BETTER:
            sentence = f"{first} is better than {second}: {evidence}."
    return {
        "first": first,
        "second": second,
        "difference": gap,
        "difference_interval": gaps,
        "probability": chance,
        "probability_interval": chances,
        "outcome": outcome,
        "sentence": sentence,
    }


def _verdict(leader: str, pairs: Sequence[Mapping[str, Any]], variants: int) -> str:
    outcomes = {pair["outcome"] for pair in pairs}
    if outcomes == {TOO_FEW}:
        return (
            f"There are {TOO_FEW} for a verdict: comparing {variants:,} variants "
            f"takes at least {intervals.seeds_needed(variants)} seeds of each."
        )
    if variants == 2:
        return pairs[0]["sentence"]
    if outcomes == {UNCLEAR} and variants <= ALL_PAIRS_UP_TO:
        return f"There is {UNCLEAR} between any two of the {variants} variants."
    rivals: dict[str, list[str]] = {BETTER: [], UNCLEAR: [], TOO_FEW: []}
    for pair in pairs:
        if leader in (pair["first"], pair["second"]):
            rivals[pair["outcome"]].append(pair["second" if pair["first"] == leader else "first"])
    claim = f"is better than {listing(rivals[BETTER])}" if rivals[BETTER] else "leads"
    doubts = [
        f"{words} {listing(rivals[outcome])}"
        for outcome, words in [(UNCLEAR, f"{UNCLEAR} from"), (TOO_FEW, f"{TOO_FEW} to judge")]
        if rivals[outcome]
    ]
    return f"{leader} {claim}{', with ' if doubts else ''}{', and '.join(doubts)}."
