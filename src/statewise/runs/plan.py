"""Groups runs into populations that fit in memory and keep every core busy."""

import math
import os
import resource
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import psutil
import torch

from statewise.errors import UserError
from statewise.runs.folder import RunFolder
from statewise.runs.job import Task
from statewise.spec import Spec
from statewise.training.needs import Inspector, Needs

# On a CPU, members share only the interpreter's overhead, and a large group spills the caches.
MAX_MEMBERS = {"cpu": 16, "cuda": 512}
CACHE_BYTES = 4_800_000  # What a group should stay within, unless that leaves under 4 members.
PROCESS_BYTES = 2**29  # What a worker needs before it has any members.
USABLE = 0.8


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_limit(device: str) -> int:
    """The bytes that training may use: what is free, or any lower cap on this process."""
    if device != "cpu":
        if int(device[5:] or 0) >= torch.cuda.device_count():
            raise UserError(f"device={device}: PyTorch finds no such GPU.")
        return int(USABLE * torch.cuda.mem_get_info(device)[0])
    limits = [psutil.virtual_memory().available]
    if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(cap - psutil.Process().memory_info().vms)
    container = Path("/sys/fs/cgroup/memory.max")
    if container.is_file() and (text := container.read_text().strip()).isdigit():
        limits.append(int(text))
    return int(USABLE * min(limits))


class Planner:
    """`workers` is how many populations train at once, and on a cluster `memory` is each job's."""

    def __init__(self, workers: int | None, memory: int | None = None) -> None:
        self.workers, self.memory = workers, memory
        self._inspector = Inspector()
        self._needs: dict[str, Needs] = {}

    def check(self, spec: Spec) -> Needs:
        """Raise UserError if this run cannot train here."""
        if spec.shape not in self._needs:
            needs = self._inspector.needs(spec)
            if needs.memory > (limit := self.memory or memory_limit(spec.device)):
                raise UserError(
                    f"One run needs about {needs.memory / 2**30:,.1f} GiB of memory, and the limit "
                    f"here is {limit / 2**30:,.1f} GiB. Lower replay.size, rollout.envs, "
                    "rollout.steps or the widths."
                )
            self._needs[spec.shape] = needs
        return self._needs[spec.shape]

    def plan(self, runs: Mapping[RunFolder, Spec], share: float = 1.0) -> tuple[list[Task], int]:
        """Tasks, longest first, that train this share of each budget; and how many at once."""
        shapes: dict[str, list[RunFolder]] = defaultdict(list)
        for run, spec in runs.items():
            shapes[spec.shape].append(run)
        groups = []
        for members in shapes.values():
            spec = runs[members[0]]
            needs, until = self.check(spec), stop_at(spec, share)
            groups.append(
                Task(tuple(members), until, spec.device, needs.memory, needs.work * until)
            )
        if not groups:
            return [], 1

        limits = {x: self.memory or memory_limit(x) for x in {group.device for group in groups}}
        workers = max(1, self.workers or (core_count() if set(limits) == {"cpu"} else 0))
        if not self.memory:
            fitting = (limits[group.device] // (group.memory + PROCESS_BYTES) for group in groups)
            workers = max(1, min(workers, *fitting))
        parts = []
        for group in groups:
            room = limits[group.device] // (1 if self.memory else workers) - PROCESS_BYTES
            size = max(1, min(room // group.memory, MAX_MEMBERS[group.device.split(":")[0]]))
            if group.device == "cpu":
                size = min(size, max(4, CACHE_BYTES // self.check(runs[group.runs[0]]).hot))
            parts.append(math.ceil(len(group.runs) / size))
        _balance(groups, parts, workers)
        tasks = [
            task for group, count in zip(groups, parts, strict=True) for task in group.split(count)
        ]
        return sorted(tasks, key=lambda task: -task.work * len(task.runs)), workers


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
    return max(1, math.ceil(spec.budget * share))
