"""The one progress display. It has no thread of its own, so forking beside it is safe."""

import time
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from statewise.runs.folder import RunFolder
from statewise.runs.job import Task

LOG_SECONDS = 30  # Between lines, when the output is a file.


class Display:
    def __init__(self) -> None:
        self.console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("left"),
            TimeRemainingColumn(),
            console=self.console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self.console.is_terminal,
        )
        self._id = self._bar.add_task("", visible=False)
        self._drawn = self._logged = time.monotonic()

    def begin(self, title: str, tasks: Sequence[Task]) -> None:
        self._starts = {run: run.result()["generation"] for task in tasks for run in task.runs}
        self._done = dict.fromkeys(self._starts, 0.0)
        total = sum(self._work(task, run, task.until) for task in tasks for run in task.runs)
        self._bar.reset(self._id, description=title, total=total or 1, visible=True)
        self._bar.start()

    def _work(self, task: Task, run: RunFolder, generation: int) -> float:
        return task.work / task.until * max(0, generation - self._starts[run])

    def update(self, tasks: Iterable[Task], force: bool = False) -> None:
        now = time.monotonic()
        if now < self._drawn + 0.5 and not force:
            return
        for task in tasks:
            generation = max(
                run.last_generation() for run in task.runs[:: len(task.runs) // 2 or 1]
            )
            self._done |= {run: self._work(task, run, generation) for run in task.runs}
        self._bar.update(self._id, completed=sum(self._done.values()), refresh=True)
        self._drawn = now
        if self._bar.disable and now > self._logged + LOG_SECONDS:
            self._logged, bar = now, self._bar.tasks[0]
            left = "" if bar.time_remaining is None else f", about {bar.time_remaining:,.0f} s left"
            self.say(f"{bar.description}: {bar.percentage:.0f}%{left}")

    def end(self) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def say(self, message: str) -> None:
        self.console.print(message)
