"""One contestant of a study: its fixed settings, its search space, and its runs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from statewise.config.compose import BUDGETS, Composer
from statewise.config.jobs import make_job
from statewise.config.overrides import Assignment
from statewise.config.sources import GROUPS
from statewise.errors import UserError
from statewise.runs.job import Job
from statewise.spec import OPERATIONAL
from statewise.study.space import dimension

Params = Mapping[str, Any]


class Variant:
    def __init__(self, name: str, assignments: Sequence[Assignment], composer: Composer) -> None:
        self.name, self.composer = name, composer
        budgets = [item for item in assignments if item.key in BUDGETS and item.value is not None]
        latest = {item.key: item for item in assignments if item not in budgets[:-1]}
        latest |= {item.key: item for item in budgets[-1:]}
        if "seed" in latest:
            raise UserError(
                f"{latest['seed']}: a study picks its own seeds. "
                "Set study.tune_seeds, study.confirm_seeds or study.seed."
            )
        env = latest.pop("env", None)
        self.envs = [[env.to(x)] for x in env.choices(composer.options("env"))] if env else [[]]
        self.fixed = [item for item in latest.values() if not item.is_sweep]
        swept = sorted(
            (x for x in latest.values() if x.is_sweep), key=lambda x: x.key not in GROUPS
        )
        for item in swept:
            if item.key.split(".")[0] in (*OPERATIONAL, "eval", "device", "backend"):
                raise UserError(f"{item}: {item.key} cannot be tuned.")
        self.space = {item.key: dimension(item, composer.options(item.key)) for item in swept}

        # A key that none of the variant's options has, such as IMPALA's margin, is not searched.
        self.absent = set(latest)
        for params in self.corners():
            for env_choice in self.envs:
                self.absent &= set(self._make(env_choice, params)[1])
        self.space = {key: x for key, x in self.space.items() if key not in self.absent}

    def corners(self) -> Iterator[Params]:
        """The lowest corner of the space, and from there each key's other extremes."""
        first = {key: found.probes[0] for key, found in self.space.items()}
        yield first
        for key, found in self.space.items():
            yield from (first | {key: value} for value in found.probes[1:])

    def _make(self, extra: Sequence[Assignment], params: Params) -> tuple[Job, list[str]]:
        tuned = [self.space[key].at(value) for key, value in params.items()]
        fixed = [item for item in self.fixed if item.key not in {x.key for x in extra}]
        return make_job(self.composer, [*fixed, *tuned, *extra])

    def applies(self, key: str, params: Params) -> bool:
        """Whether the options chosen so far have this key."""
        if not (chosen := {name: x for name, x in params.items() if name in GROUPS}):
            return True
        first = next(self.corners())
        return any(key not in self._make(env, {**first, **chosen})[1] for env in self.envs)

    def examples(self, params: Params | None = None) -> list[Job]:
        """One run on each environment, by default at the lowest corner."""
        return [self._make(env, params or next(self.corners()))[0] for env in self.envs]

    def jobs(
        self, params: Params, seeds: Sequence[int], labels: Params, new_starts: bool
    ) -> list[Job]:
        """With `new_starts`, evaluation draws episodes that tuning did not use."""
        jobs = []
        for env, example in zip(self.envs, self.examples(params), strict=True):
            episodes = [Assignment("eval.seed", example.spec.eval.seed + 1)] * new_starts
            for seed in seeds:
                job, _ = self._make([*env, *episodes, Assignment("seed", seed)], params)
                jobs.append(job._replace(spec=job.spec.replace(labels=dict(labels))))
        return jobs
