"""Sends populations through one of Hydra's launchers, such as submitit's for Slurm."""

import hashlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from statewise.errors import UserError, describe
from statewise.files import read_record, write_record
from statewise.plugins import allow_local_imports
from statewise.runs.folder import RunFolder
from statewise.runs.job import Task
from statewise.runs.pool import Attempt, Watcher
from statewise.runs.signals import StopRequest
from statewise.runs.worker import train_task

POLL_SECONDS = 2.0
QUEUE_SECONDS = 5.0  # Between questions to Slurm's controller.

# Takes the job's name, the folder for logs, and the manifests. Returns once they have run.
Submit = Callable[[str, Path, Sequence[Path]], Any]


def run_manifest(manifest: Path) -> None:
    """What a job does. Before a time limit or pre-emption, SIGUSR2 asks it to requeue."""
    allow_local_imports()
    listed = read_record(manifest)
    task = Task(
        tuple(RunFolder(manifest.parents[1] / run) for run in listed["runs"]), listed["until"]
    )
    with StopRequest().listening(signal.SIGUSR2, signal.SIGTERM, signal.SIGINT) as stop:
        train_task(task, stop)
        if stop() and signal.SIGUSR2 not in stop.signals:
            time.sleep(1)  # A pre-emption's SIGTERM may come just before that request.
    if signal.SIGUSR2 in stop.signals and not all(x.has_reached(task.until) for x in task.runs):
        signal.raise_signal(signal.SIGUSR2)  # Now for submitit's own handler.


class Cluster:
    def __init__(self, submit: Submit, slurm: bool) -> None:
        self.submit, self.slurm = submit, slurm

    def __call__(self, tasks: Sequence[Task], folder: Path, watcher: Watcher) -> None:
        # Slurm itself knows which jobs are alive: they carry a name made from the folder.
        name = f"statewise-{hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:12]}"
        if self._queued(name):
            watcher.say("Jobs of an earlier command are still on Slurm. Waiting for them.")
            if not self._wait(name, tasks, watcher, None):
                return
        attempts = [Attempt(task) for task in tasks if not _done(task)]
        while attempts:
            failure: list[BaseException] = []
            manifests = [_write_manifest(folder, attempt) for attempt in attempts]
            # The launcher blocks, and would wait for ever for a job that was killed outright.
            thread = threading.Thread(
                target=self._submit, args=(name, folder, manifests, failure), daemon=True
            )
            thread.start()
            if not self._wait(name, [attempt.task for attempt in attempts], watcher, thread):
                return
            if failure and not self.seen:
                raise UserError(f"The launcher failed: {describe(failure[0])}")
            reason = f"ended early (see {folder / 'launcher'})"
            attempts = [new for attempt in attempts for new in attempt.follow_up(reason, watcher)]
        for task in tasks:
            watcher.ended(task)

    def _submit(
        self, name: str, folder: Path, manifests: Sequence[Path], failure: list[BaseException]
    ) -> None:
        try:
            for job in self.submit(name, folder.resolve() / "launcher", manifests):
                job.return_value  # noqa: B018  It raises what the job raised.
        except BaseException as error:
            failure.append(error)

    def _wait(
        self, name: str, tasks: Sequence[Task], watcher: Watcher, thread: threading.Thread | None
    ) -> bool:
        """Until the jobs have ended. False if the command is stopped first."""
        self.seen, asked = thread is None, 0.0
        while thread is None or thread.is_alive() or self.slurm:
            if watcher.tick(tasks):
                if self.slurm:
                    watcher.say(
                        f"The jobs go on without this command. To end them: scancel -n {name}"
                    )
                return False
            launching = thread is not None and thread.is_alive()
            if self.slurm and (time.monotonic() > asked + QUEUE_SECONDS or not launching):
                asked, queued = time.monotonic(), self._queued(name)
                if not queued and (self.seen or not launching):
                    break
                self.seen |= queued
            time.sleep(0.2 if launching else POLL_SECONDS)
        return True

    def _queued(self, name: str) -> bool:
        if not self.slurm:
            return False
        command = ["squeue", "--me", "--noheader", "--format=%i", f"--name={name}"]
        for _ in range(10):  # A busy controller sometimes fails to answer.
            answer = subprocess.run(command, capture_output=True, text=True, check=False)
            if answer.returncode == 0:
                return bool(answer.stdout.strip())
            time.sleep(POLL_SECONDS)
        raise UserError(f"Slurm does not answer: {answer.stderr.strip()}")


def _done(task: Task) -> bool:
    return all(run.has_reached(task.until) for run in task.runs)


def _write_manifest(folder: Path, attempt: Attempt) -> Path:
    attempt.begin()
    runs = [str(run.path.relative_to(folder)) for run in attempt.task.runs]
    digest = hashlib.sha256(repr((runs, attempt.task.until)).encode()).hexdigest()[:12]
    manifest = folder.resolve() / "launcher" / f"population-{digest}.json"
    manifest.parent.mkdir(exist_ok=True)
    write_record(manifest, {"runs": runs, "until": attempt.task.until})
    return manifest
