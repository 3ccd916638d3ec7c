"""Successive halving over a batch of trials. Every decision is read from the run folders."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from statewise.runs.campaign import Campaign
from statewise.runs.folder import RunFolder
from statewise.runs.job import Job
from statewise.runs.plan import stop_at
from statewise.study.definition import Settings


@dataclass
class Contender:
    """A trial: one setting, on every tuning seed and environment."""

    number: int
    runs: dict[RunFolder, Job]  # Empty if its values do not make a valid run.
    state: str = "complete"
    scores: dict[int, float] = field(default_factory=dict)  # By percent of the budget.

    def score_at(self, share: float) -> float | None:
        """The mean over its runs, normalised if there are several environments.

        None if any seed failed: a setting that diverges at times loses to all that never did.
        """
        several = len({job.spec.env.name for job in self.runs.values()}) > 1
        scores = []
        for run, (spec, _) in self.runs.items():
            if (score := run.result().get("scores", {}).get(str(stop_at(spec, share)))) is None:
                return None
            poor, good = spec.env.score_range if several and spec.env.score_range else (0, 1)
            scores.append((score - poor) / (good - poor))
        return fmean(scores) if scores else None


def race(
    campaign: Campaign, fields: Sequence[Sequence[Contender]], settings: Settings, title: str
) -> None:
    """Train all the variants' batches together. A trial competes within its own `field` alone."""
    for share in (*settings.rungs, 1.0):
        alive = [[trial for trial in own if trial.state == "complete"] for own in fields]
        runs = {run: job for own in alive for trial in own for run, job in trial.runs.items()}
        campaign.train(runs, f"{title}, to {share:.0%}", share)
        for own in alive:
            scores = {trial.number: trial.score_at(share) for trial in own}
            scored = {number: score for number, score in scores.items() if score is not None}
            places = len(own) if share == 1 else math.ceil(len(own) * settings.keep)
            kept = sorted(scored, key=lambda number: -scored[number])[:places]
            for trial in own:
                if trial.number in scored:
                    trial.scores[100 if share == 1 else min(round(100 * share), 99)] = scored[
                        trial.number
                    ]
                if trial.number not in kept:
                    trial.state = "pruned" if trial.number in scored else "failed"
                    _stop(campaign, trial)


def _stop(campaign: Campaign, trial: Contender) -> None:
    for run in trial.runs:
        if run.result()["status"] == "interrupted":
            run.update_result("pruned")
    campaign.mirror.send(list(trial.runs))
