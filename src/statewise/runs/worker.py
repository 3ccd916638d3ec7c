"""Trains a task's runs from their folders, one after another."""

import gc
import traceback
from bdb import BdbQuit
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

from statewise.envs.build import import_env
from statewise.envs.snapshot import Snapshot, shared_state
from statewise.errors import RunError, describe, system_fault
from statewise.files import NewerFormatError, write_text
from statewise.generators import OwnGenerators
from statewise.processes.threads import one_thread
from statewise.runs.checkpoint import delete_checkpoints
from statewise.runs.fitting import train_run
from statewise.runs.folder import RunFolder
from statewise.runs.job import Task
from statewise.runs.provenance import check_unedited
from statewise.training.preflight import Findings

COLLECT_BYTES = 2**25  # A smaller run can wait for Python's own collection of garbage.
APART = "own_process"  # In result.json, for a need that only training has shown.

Stopped = Callable[[], bool]


def train_task(
    task: Task, stopped: Stopped, beginning: Callable[[RunFolder], None] = lambda run: None
) -> None:
    """Bring runs to `task.until`, or to failure, in order.

    It returns early once `stopped()` is true, or when a run has left something behind in this
    process that could affect the next. It raises only for a fault that is not a run's own.
    """
    assert task.findings is not None
    with one_thread():
        leftovers = None
        for run in task.runs:
            with ExitStack() as stack:
                if not _lock(stack, run.path, stopped):
                    return
                if run.has_reached(task.until):
                    continue
                beginning(run)
                check_unedited(run)
                leftovers = leftovers or _leftovers(run, task.findings)
                harmless = _attempt(run, task, task.findings, stopped)
                left = _leftovers(run, task.findings)
                if left[0] != leftovers[0] and not run.result().get(APART):
                    _start_again_apart(run)
            if not harmless or left != leftovers:
                return
            if task.memory > COLLECT_BYTES:
                gc.collect()  # A Trainer and its module refer to each other.


def _lock(stack: ExitStack, folder: Path, stopped: Stopped) -> bool:
    """A cluster job of an earlier command may still hold the run. False if stopped first."""
    while not stopped():
        with suppress(Timeout):
            stack.enter_context(FileLock(folder / ".lock", timeout=1))
            return True
    return False


def _attempt(run: RunFolder, task: Task, findings: Findings, stopped: Stopped) -> bool:
    """False after an exception that may have left a simulator or a GPU in a bad state."""
    until = task.until
    if run.result().get(APART):
        findings = replace(findings, traits=replace(findings.traits, own_process=True))
    try:
        with OwnGenerators(0):  # No run inherits another's, and a calling script keeps its own.
            train_run(run, until, findings, stopped, task.cores)
        if not stopped() and not run.has_reached(until):
            raise RunError(f"Training ended before generation {until:,}")
    except NewerFormatError:
        raise
    except BdbQuit:
        raise KeyboardInterrupt from None
    except (Exception, SystemExit) as error:
        if fault := system_fault(error):
            raise fault from None  # The run stays as it was last saved.
        # The signal that stops us may have ended a simulator's helper first.
        if not stopped() and not run.has_reached(until):
            record_failure(run, describe(error), traceback.format_exc())
        return type(error) is RunError
    return True


def _start_again_apart(run: RunFolder) -> None:
    """Its copies changed a variable that they share, so they may have disturbed each other."""
    note = (
        "The environment changed a class or module variable, so training began again with each "
        "copy in a process of its own."
    )
    fresh: dict[str, Any] = {
        "score": None,
        "scores": {},
        "error": None,
        "generation": 0,
        "env_steps": 0,
    }
    delete_checkpoints(run.path)
    run.update_result("interrupted", **fresh, **{APART: True}, notes=[note])


def record_failure(run: RunFolder, reason: str, details: str) -> None:
    if details:
        write_text(run.path / "error.txt", details)
    run.update_result("failed", score=None, error=reason)


def _leftovers(run: RunFolder, findings: Findings) -> tuple[Snapshot, int]:
    """The environment's shared variables, which the checks saw only briefly, and its helpers."""
    if findings.modules:
        with suppress(Exception, SystemExit), OwnGenerators(0):  # The run reports any fault.
            import_env(run.spec().env)
            for module in findings.modules:
                import_module(module)
    return shared_state(findings.modules), len(psutil.Process().children())
