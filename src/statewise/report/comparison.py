"""Variants compared on their runs' scores, as plain data for summary.json and the report."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from statewise.report.intervals import Sample
from statewise.report.naming import by_environment, environment_name, preset_differences
from statewise.report.records import CAR_BEST_RETURN, CAR_OPTIMUM, Run, distinct, read_run
from statewise.report.text import count, decimals_for, listing, number
from statewise.report.verdict import judge
from statewise.runs.folder import RunFolder

Groups = Mapping[str, Sequence[Run]]


class Outcome(NamedTuple):
    """What one seed of one variant adds to a comparison."""

    score: float | None  # None only if no run in the comparison finished.
    fall: float | None
    failed: bool


Outcomes = dict[str, dict[int, Outcome]]  # By variant, then by seed.


def compare(groups: Mapping[str, Sequence[RunFolder]]) -> dict[str, Any]:
    """Each variant's scores and IQM, the differences between variants, and a verdict.

    The result depends on the runs' contents alone. docs/reports.md lists its keys.
    """
    return compare_runs({name: [read_run(run) for run in runs] for name, runs in groups.items()})


def compare_runs(groups: Groups) -> dict[str, Any]:
    groups = {
        name: distinct(run for run in runs if _may_count(run)) for name, runs in groups.items()
    }
    environments = split_environments(groups)
    if len(environments) <= 1:
        return _on_one_environment(groups)
    parts = {name: _on_one_environment(part) for name, part in environments.items()}
    return _across_environments(groups, environments, parts) | {"environments": parts}


def _may_count(run: Run) -> bool:
    return run.status != "pruned" and run.labels.get("phase") != "tune"


def split_environments(groups: Groups) -> dict[str, Groups]:
    """The variants' runs on each environment. An argument that defines a variant is no split."""
    everything = [run for runs in groups.values() for run in runs]
    names = {environment_name(run.task) for run in everything}
    if len(names) == 1 and all(len(by_environment(runs)) <= 1 for runs in groups.values()):
        return {names.pop(): groups}
    return {
        environment: {
            name: [run for run in runs if run.environment == members[0].environment]
            for name, runs in groups.items()
        }
        for environment, members in by_environment(everything).items()
    }


def _stand_in(runs: Sequence[Run]) -> float | None:
    """The score of a failed seed: the worst that any run finished with.

    If all the finished scores tie, that would make failing free, so it is then the poor end of
    the environment's range, or else lower than the tie by the score's own size.
    """
    scores = [run.score for run in runs if run.score is not None]
    if not scores:
        return None
    if (worst := min(scores)) < max(scores):
        return worst
    poor = min((run.score_range[0] for run in runs if run.score_range), default=worst)
    return poor if poor < worst else worst - max(abs(worst), 1)


def _outcomes(groups: Groups, stand_in: float | None) -> Outcomes:
    falls = (run.history.largest_fall for runs in groups.values() for run in runs if run.ended)
    worst_fall = max((fall for fall in falls if fall is not None), default=None)
    return {
        name: {
            run.seed: Outcome(run.score, run.history.largest_fall, failed=False)
            if run.status == "finished"
            else Outcome(stand_in, worst_fall, failed=True)
            for run in runs
            if run.ended
        }
        for name, runs in groups.items()
    }


def _on_one_environment(groups: Groups) -> dict[str, Any]:
    runs = [run for group in groups.values() for run in group]
    stand_in = _stand_in(runs)
    comparison = _summarise(groups, _outcomes(groups, stand_in), "score")
    comparison["failed_score"] = stand_in
    if stand_in is not None and any(run.status == "failed" for run in runs):
        score = number(stand_in, comparison["decimals"])
        comparison["notes"].append(
            f"A failed seed counts as the worst score in the comparison, {score}, "
            "and loses to every seed that finished."
        )
    if keys := preset_differences([group[0] for group in groups.values() if group]):
        comparison["notes"].append(
            f"Presets also differ between them, in {listing(keys)}. Set a key to make it equal."
        )
    if runs and all(run.on_car for run in runs):
        comparison["optimum_cost"] = CAR_OPTIMUM
        for variant in comparison["variants"].values():
            variant["cost"] = None if variant["iqm"] is None else CAR_BEST_RETURN - variant["iqm"]
    return comparison


def _across_environments(
    groups: Groups, environments: Mapping[str, Groups], parts: Mapping[str, Mapping[str, Any]]
) -> dict[str, Any]:
    """One score for each seed: the mean of its normalised scores on every environment."""
    normalised, obstacles = [], []
    for environment, part in environments.items():
        ranges = {run.score_range for runs in part.values() for run in runs}
        if len(ranges) > 1 or not (score_range := ranges.pop()):
            obstacles.append(f"{environment} lacks a single env.score_range")
        elif any(groups[name] and not runs for name, runs in part.items()):
            obstacles.append(f"some variants did not run on {environment}")
        else:
            stand_in = parts[environment]["failed_score"]
            outcomes = _outcomes(part, score_range[0] if stand_in is None else stand_in)
            normalised.append((outcomes, *score_range))
    means: Outcomes = {name: {} for name in groups}
    if obstacles:
        verdict = f"See each environment's verdict: there is none over all, as {obstacles[0]}."
        return _summarise(groups, means, "normalised score") | {"verdict": verdict, "notes": []}
    for name, by_seed in means.items():
        for seed in set.intersection(*(set(outcomes[name]) for outcomes, _, _ in normalised)):
            by_seed[seed] = _mean([_scaled(part[name][seed], *ends) for part, *ends in normalised])
    comparison = _summarise(groups, means, "normalised score")
    comparison["notes"].append(
        f"A seed's score is its mean over {listing(list(environments))}, each scaled so that "
        "env.score_range runs from 0 to 1; a failed run counts as the worst on its environment."
    )
    return comparison


def _scaled(outcome: Outcome, poor: float, good: float) -> Outcome:
    score = None if outcome.score is None else (outcome.score - poor) / (good - poor)
    fall = None if outcome.fall is None else outcome.fall / (good - poor)
    return Outcome(score, fall, outcome.failed)


def _mean(outcomes: Sequence[Outcome]) -> Outcome:
    scores, falls, failures = zip(*outcomes, strict=True)
    return Outcome(fmean(scores), None if None in falls else fmean(falls), all(failures))


def _summarise(groups: Groups, outcomes: Outcomes, measure: str) -> dict[str, Any]:
    variants: dict[str, dict[str, Any]] = {}
    samples = {}
    for name, by_seed in outcomes.items():
        seeds = sorted(seed for seed, outcome in by_seed.items() if outcome.score is not None)
        scores: list[Any] = [by_seed[seed].score for seed in seeds]
        falls = [by_seed[seed].fall for seed in seeds]
        if seeds:
            samples[name] = Sample(scores, [by_seed[seed].failed for seed in seeds])
        known_falls = [fall for fall in falls if fall is not None]
        steadiness = Sample(known_falls) if known_falls else None
        fall_interval = steadiness.interval() if steadiness else None
        variants[name] = {
            "seeds": seeds,
            "scores": scores,
            "iqm": samples[name].iqm if seeds else None,
            "interval": samples[name].interval() if seeds else None,
            "failed_seeds": sorted({run.seed for run in groups[name] if run.status == "failed"}),
            "unfinished_seeds": sorted({run.seed for run in groups[name] if not run.ended}),
            "falls": falls,
            "steadiness": steadiness.iqm if steadiness else None,
            "steadiness_interval": fall_interval and [max(end, 0.0) for end in fall_interval],
        }
    ends = [variant["interval"] for variant in variants.values() if variant["interval"]]
    decimals = decimals_for((s.iqm for s in samples.values()), (high - low for low, high in ends))
    pairs, verdict = judge(samples, decimals)
    if pairs and (failures := sum(len(variant["failed_seeds"]) for variant in variants.values())):
        verdict = f"{verdict[:-1]}; {count(failures, 'failed seed')} counted as the worst score."
    return {
        "measure": measure,
        "decimals": decimals,
        "variants": variants,
        "pairs": pairs,
        "verdict": verdict,
        "notes": _notes(variants),
    }


def _notes(variants: Mapping[str, Mapping[str, Any]]) -> list[str]:
    notes = []
    if absent := [name for name, variant in variants.items() if not variant["scores"]]:
        notes.append(f"There is no score for {listing(absent)}.")
    for key, words in [
        ("unfinished_seeds", "Unfinished, so without a score"),
        ("failed_seeds", "Failed"),
    ]:
        if seeds := [f"{count(len(v[key]), 'seed')} of {n}" for n, v in variants.items() if v[key]]:
            notes.append(f"{words}: {listing(seeds)}.")
    return notes
