"""Checks runs, and groups them into tasks that fit in memory and keep every core busy."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from statewise.processes import warning_relay
from statewise.runs.checking import Checker
from statewise.runs.folder import RunFolder
from statewise.runs.job import Task
from statewise.runs.limits import core_count, memory_limit
from statewise.spec import Spec
from statewise.training.preflight import Findings

# A task takes a moment to start, so it has many runs. But they reach W&B only when it ends, and
# on a cluster only the runs of different tasks train at the same time.
MAX_RUNS = 64
MAX_RUNS_ON_CLUSTER = 16
PROCESS_BYTES = 2**29  # What a worker needs before it has a run.


class Planner:
    """`workers` is how many tasks train at once, and on a cluster `memory` is each job's."""

    def __init__(self, workers: int | None, memory: int | None = None) -> None:
        self.workers, self.memory = workers, memory
        self._checker = Checker(memory)
        warning_relay.begin_command()

    def check(self, spec: Spec) -> Findings:
        """Raise UserError if this run cannot train here."""
        return self.check_all([spec])[0]

    def check_all(self, specs: Sequence[Spec]) -> list[Findings]:
        """The same for many runs, with fewer processes."""
        return self._checker.check(specs)

    def plan(self, runs: Mapping[RunFolder, Spec], share: float = 1.0) -> tuple[list[Task], int]:
        """Tasks, longest first, that train this share of each budget; and how many at once."""
        self.check_all(list(runs.values()))
        shapes: dict[str, list[RunFolder]] = defaultdict(list)
        for run, spec in runs.items():
            shapes[spec.shape].append(run)
        groups = []
        for members in shapes.values():
            spec = runs[members[0]]
            findings, until = self.check(spec), stop_at(spec, share)
            memory, work = findings.estimate
            groups.append(Task(tuple(members), until, spec.device, memory, work * until, findings))
        if not groups:
            return [], 1

        workers = self._worker_count(groups)
        most = MAX_RUNS_ON_CLUSTER if self.memory else MAX_RUNS
        parts = [math.ceil(len(group.runs) / most) for group in groups]
        _balance(groups, parts, workers)
        tasks = [
            task for group, count in zip(groups, parts, strict=True) for task in group.split(count)
        ]
        tasks = [task._replace(cores=self._cores(min(workers, len(tasks)))) for task in tasks]
        return sorted(tasks, key=lambda task: -task.work * len(task.runs)), workers

    def _cores(self, at_once: int) -> int:
        """For each task. A number of workers that the user chose also limits the cores in use."""
        if self.memory or self.workers == 0:  # A cluster job finds its own.
            return 1
        return max(1, min(core_count(), self.workers or core_count()) // at_once)

    def _worker_count(self, groups: list[Task]) -> int:
        """A worker holds one run at a time."""
        devices = {group.device for group in groups}
        workers = self.workers or (core_count() if devices == {"cpu"} else 1)
        if self.workers == 0:
            return 1
        if self.memory:
            return workers
        free = {"cpu": memory_limit(), **self._checker.gpu_memory}
        fitting = (free[group.device] // (group.memory + PROCESS_BYTES) for group in groups)
        return max(1, min(workers, *fitting))


def _balance(groups: list[Task], parts: list[int], workers: int) -> None:
    """Split until no task is over a worker's share, and the last round leaves no worker idle."""
    share = sum(group.work * len(group.runs) for group in groups) / workers
    while splittable := [i for i, group in enumerate(groups) if parts[i] < len(group.runs)]:
        loads = {i: groups[i].work * len(groups[i].runs) / parts[i] for i in splittable}
        heaviest = max(loads, key=loads.__getitem__)
        if sum(parts) % workers == 0 and loads[heaviest] <= 1.1 * share:
            return
        parts[heaviest] += 1


def stop_at(spec: Spec, share: float) -> int:
    """The generation at this share of those that follow any warm-up."""
    warmup = math.ceil(spec.replay.warmup / spec.steps_per_generation)
    return min(warmup + max(1, math.ceil((spec.budget - warmup) * share)), spec.budget)
