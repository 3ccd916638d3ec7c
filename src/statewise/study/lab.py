"""Serves a study with real runs: names their folders, trains them, and reads their scores."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from statewise.errors import LimitError, UserError
from statewise.report.comparison import compare
from statewise.report.measures import AUC, FINAL, is_return, read_curve, read_measure
from statewise.report.verdict import Design
from statewise.runs.campaign import Campaign
from statewise.runs.checkpoint import delete_checkpoints
from statewise.runs.folder import RunFolder
from statewise.runs.job import Job
from statewise.runs.plan import stop_at
from statewise.study.definition import Definition
from statewise.study.record import Record
from statewise.study.trials import Phase, Reading, Request, smoothed

FOLDERS = {"tune": "tune", "play-off": "tune", "confirm": "confirm", "recommend": "recommend"}
# Steps of eval.seed. A score is never measured on the episodes that chose its setting.
EPISODES = {"tune": 0, "play-off": 0, "confirm": 1, "recommend": 2}

Jobs = dict[RunFolder, Job]


class TrainingLab:
    def __init__(self, definition: Definition, record: Record, campaign: Campaign) -> None:
        self.record, self.campaign, self.folder = record, campaign, campaign.folder
        self.settings = definition.settings
        self.variants = {variant.name: variant for variant in definition.variants}
        self.score_ranges = [
            job.spec.env.score_range if is_return(self.settings.measure) else None
            for job in definition.variants[0].examples()
        ]
        self._measure_is_logged = self.settings.measure in (FINAL, AUC)

    def runs(self, request: Request) -> list[RunFolder]:
        """One for each environment."""
        number = request.trial.number if request.trial else None
        prefix = self._prefix(request.variant, request.phase, number)
        parent = self.folder / FOLDERS[request.phase]
        names = (f"{prefix}{env}_seed-{request.seed}" for env in self.record.environments)
        return [RunFolder(parent / name) for name in names]

    def _prefix(self, variant: str, phase: Phase, trial: int | None) -> str:
        prefix = f"{self.record.variants[variant].slug}_{phase}_"
        return prefix if trial is None else f"{prefix}trial-{trial}_"

    def jobs(self, request: Request) -> Jobs:
        variant, trial = self.variants[request.variant], request.trial
        labels: dict[str, Any] = {"study": self.record.name, "variant": variant.name}
        labels["phase"] = FOLDERS[request.phase]
        if trial:
            labels["trial"] = trial.number
            if self.settings.searches > 1 and request.phase in ("tune", "confirm"):
                labels["search"] = trial.search
        params = trial.params if trial else {}
        return {
            run: variant.job(env, params, request.seed, labels, EPISODES[request.phase])
            for run, env in zip(self.runs(request), variant.envs, strict=True)
        }

    def train(self, requests: Sequence[Request], title: str) -> list[Reading | None]:
        """Carry out requests that all have one share of the budget."""
        share = requests[0].share
        each = self._valid_jobs(requests)
        jobs = {run: job for own in each for run, job in own.items()}
        for run, job in jobs.items():
            _reopen(run, stop_at(job.spec, share))
        self._check_measure(jobs, title, share)
        self.campaign.train(jobs, title, share)
        return [self._reading(own, share) if own else None for own in each]

    def read(self, request: Request) -> Reading | None:
        """Without training."""
        return self._reading(self.jobs(request), request.share)

    def _valid_jobs(self, requests: Sequence[Request]) -> list[Jobs]:
        """No jobs for a trial whose values are each valid, but not in this combination."""
        planner = self.campaign.planner
        with suppress(UserError):  # Checking all at once takes fewer processes.
            each = [self.jobs(request) for request in requests]
            planner.check_all([job.spec for own in each for job in own.values()])
            return each
        each = []
        for request in requests:
            try:
                own = self.jobs(request)
                planner.check_all([job.spec for job in own.values()])
            except UserError as error:
                if request.trial is None or isinstance(error, LimitError):
                    raise
                self.campaign.say(f"Trial {request.trial.number} of '{request.variant}': {error}")
                own = {}
            each.append(own)
        return each

    def _check_measure(self, jobs: Jobs, title: str, share: float) -> None:
        """Which columns a run logs is known only once it trains, so one run goes first."""
        if jobs and not self._measure_is_logged:
            run = next(iter(jobs))
            self.campaign.train({run: jobs[run]}, title, share)
            try:
                read_curve(run, self.settings.measure)
            except UserError as error:
                raise UserError(f"study.measure={self.settings.measure}: {error}") from error
            self._measure_is_logged = True

    def _reading(self, jobs: Jobs, share: float) -> Reading | None:
        values = []
        for run, job in jobs.items():
            if (own := self._scores(run, stop_at(job.spec, share), job.spec.budget)) is None:
                return None
            values.append(own)
        scores, less_noisy = zip(*values, strict=True)
        return Reading(scores, less_noisy)

    def _scores(self, run: RunFolder, generation: int, budget: int) -> tuple[float, float] | None:
        """The measure and its smoothed form. What the run did later makes no difference."""
        result, measure = run.result(), self.settings.measure
        if result["status"] != "finished" and str(generation) not in result.get("scores", {}):
            if result["status"] != "failed":
                raise OSError(f"{run.path} was kept from training")
            return None
        score = read_measure(run, measure, generation if generation < budget else None)
        if score is None or not math.isfinite(score):
            return None
        if measure == AUC or (result.get("stopped_early") and result["generation"] <= generation):
            return score, score
        generations, values = read_curve(run, measure)
        earlier = generations < generation
        progress = np.append(generations[earlier], generation) / budget
        return score, smoothed(progress, np.append(values[earlier], score))

    def release(self, phase: Phase, trials: Mapping[str, Collection[int]]) -> None:
        """Nothing continues these trials, and their replay rings would fill the disk."""
        prefixes = tuple(self._prefix(name, phase, x) for name, own in trials.items() for x in own)
        paths = sorted((self.folder / FOLDERS[phase]).glob("*"))
        runs = [RunFolder(path) for path in paths if path.name.startswith(prefixes)]
        runs = [run for run in runs if run.exists()]
        for run in runs:
            if run.result()["status"] == "interrupted":
                run.update_result("pruned")
            delete_checkpoints(run.path)
        self.campaign.mirror.send(runs)

    def existing(self, requests: Sequence[Request]) -> list[RunFolder]:
        """Their runs, one environment after another. An invalid setting has none."""
        by_environment = zip(*map(self.runs, requests), strict=True)
        return [run for runs in by_environment for run in runs if run.exists()]

    def compare(
        self, confirming: Mapping[str, Sequence[Request]], design: Design
    ) -> dict[str, Any]:
        return compare({name: self.existing(own) for name, own in confirming.items()}, design)


def _reopen(run: RunFolder, generation: int) -> None:
    """A study that has grown may want more of a run that it had stopped."""
    try:
        result = run.result()
    except UserError:  # It is new, or damaged and about to be mended.
        return
    if result["status"] == "pruned" and str(generation) not in result.get("scores", {}):
        run.update_result("interrupted", generation=0, env_steps=0)
