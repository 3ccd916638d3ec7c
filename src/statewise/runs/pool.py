"""Runs tasks on this machine: a new process for each, so that a crash takes nothing else along."""

import gc
import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Protocol

from statewise.errors import UserError
from statewise.runs import signals
from statewise.runs.job import Task
from statewise.runs.worker import train_task

ATTEMPTS = 3  # In a row with no new checkpoint, before a run counts as failed.


class Watcher(Protocol):
    """What a launcher tells, and asks of, the command that it works for."""

    def tick(self, active: Sequence[Task]) -> bool:
        """Called a few times a second. True means stop."""

    def ended(self, task: Task) -> None: ...

    def say(self, message: str) -> None: ...


def process_context(device: str = "cpu") -> Any:
    """Forking spares each worker seconds of imports. It is safe on Linux, and never with CUDA."""
    return multiprocessing.get_context(
        "fork" if sys.platform == "linux" and device == "cpu" else "spawn"
    )


@dataclass
class Attempt:
    task: Task
    number: int = 1
    progress: int = 0

    def begin(self) -> None:
        self.progress = self._progress()

    def _progress(self) -> int:
        return sum(run.result()["generation"] for run in self.task.runs)

    def follow_up(self, reason: str, watcher: Watcher) -> list["Attempt"]:
        """What to try next for the runs that this attempt left unfinished."""
        left = tuple(run for run in self.task.runs if not run.has_reached(self.task.until))
        if not left:
            return []
        number = 1 if self._progress() > self.progress else self.number + 1
        task = self.task._replace(runs=left)
        if number > ATTEMPTS:
            error = f"Its worker {reason}, {ATTEMPTS} times in a row"
            left[0].update_result("failed", score=None, error=error)
            return []
        watcher.say(f"A worker {reason}. Its runs go on from their checkpoints.")
        if number == ATTEMPTS and len(left) > 1:  # Halves need less memory, and isolate a culprit.
            return [Attempt(half, number - 1) for half in task.split(2)]
        return [Attempt(task, number)]


def run_here(tasks: Sequence[Task], watcher: Watcher) -> None:
    """In this very process, for debuggers."""
    for task in tasks:
        train_task(task, lambda task=task: watcher.tick([task]))  # type: ignore[misc]
        watcher.ended(task)


def run_pool(tasks: Sequence[Task], workers: int, watcher: Watcher) -> None:
    if any(task.device == "cpu" for task in tasks):
        import statewise.backends.compiled  # noqa: F401  Loaded once, and inherited by each fork.
    queue = deque(Attempt(task) for task in tasks)
    active: dict[Any, tuple[Attempt, BaseProcess, Connection]] = {}
    try:
        while queue or active:
            if watcher.tick([attempt.task for attempt, _, _ in active.values()]):
                return
            while queue and len(active) < workers:
                attempt = queue.popleft()
                process, errors = _start(attempt)
                active[process.sentinel] = attempt, process, errors
            for sentinel in wait(list(active), timeout=0.25):
                attempt, process, errors = active.pop(sentinel)
                reason = _outcome(process, errors)
                if not watcher.tick([]):
                    queue.extendleft(attempt.follow_up(reason, watcher))
                watcher.ended(attempt.task)
    finally:
        _stop([process for _, process, _ in active.values()])
        for attempt, _, _ in active.values():
            watcher.ended(attempt.task)


def _start(attempt: Attempt) -> tuple[BaseProcess, Connection]:
    context = process_context(attempt.task.device)
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(attempt.task, os.getpid(), sender))
    attempt.begin()
    with signals.held_back(), sender:
        process.start()
    return process, receiver


def _work(task: Task, parent: int, errors: Connection) -> None:
    stop = signals.become_child(parent)
    gc.freeze()  # Collecting the parent's objects would only copy the pages that they share.
    try:
        train_task(task, stop)
    except MemoryError:
        errors.send("ran out of memory")
    except (OSError, UserError) as error:
        errors.send(error)


def _outcome(process: BaseProcess, errors: Connection) -> str:
    """How a worker ended. An error that a retry would only repeat is raised."""
    process.join()
    code = process.exitcode or 0
    process.close()
    with errors:
        try:
            sent = errors.recv() if errors.poll() else None
        except EOFError:
            sent = None
    if isinstance(sent, Exception):
        raise sent
    if code < 0:
        return f"was killed by signal {-code}" + " (perhaps out of memory)" * (code == -9)
    return sent or (f"exited with status {code}" if code else "was told to stop")


def _stop(processes: Sequence[BaseProcess]) -> None:
    """Let each worker checkpoint. A further interrupt kills them."""
    try:
        for process in processes:
            process.terminate()
        for process in processes:
            process.join()
    finally:
        for process in processes:
            process.kill()
            process.join()
