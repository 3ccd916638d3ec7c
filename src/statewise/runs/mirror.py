"""Keeps W&B in step with the run folders, from a process of its own.

So nothing that W&B does can slow or stop training, and cluster jobs need no network.
"""

import netrc
import os
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from statewise.errors import UserError, describe
from statewise.runs import signals
from statewise.runs.folder import RunFolder
from statewise.runs.pool import process_context
from statewise.spec import Wandb

FOLLOW_SECONDS = 10  # Between updates of the runs in progress, online.
PATIENCE = 60  # Seconds without any progress after which W&B counts as dead.


def check_login(settings: Wandb) -> None:
    """W&B would prompt for a key, or raise once training had begun."""
    if settings.mode != "online" or {"WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"} & {*os.environ}:
        return
    host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    with suppress(OSError, netrc.NetrcParseError):
        if netrc.netrc(os.environ.get("NETRC")).authenticators(host):
            return
    raise UserError("wandb.mode=online needs a key: run `wandb login`, or set WANDB_API_KEY.")


class Mirror:
    def __init__(self, folder: Path, settings: Wandb) -> None:
        self.folder, self.settings = folder, settings
        self.process: Any = None
        self._queue: list[tuple[Any, ...]] = []
        self._busy = 0  # Requests that are out.
        self._notes: list[str] = []
        self._followed = time.monotonic()

    def start(self) -> None:
        if self.settings.mode == "disabled":
            return
        context = process_context()
        self.pipe, theirs = context.Pipe()
        process = context.Process(
            target=_serve, args=(theirs, os.getpid(), self.folder, self.settings)
        )
        with signals.held_back(), theirs:
            process.start()
            self.process = process

    def send(self, runs: Sequence[RunFolder]) -> None:
        """Mirror those of these runs that have ended."""
        self._request("mirror", runs, False)

    def follow(self, runs: Sequence[RunFolder]) -> None:
        if self.settings.mode == "online" and time.monotonic() > self._followed + FOLLOW_SECONDS:
            self._followed = time.monotonic()
            self._request("mirror", () if self._busy else runs, True)
        self._pump(0)

    def summarise(self, name: str) -> None:
        """Add the run that holds a study's verdict and figures."""
        self._request("summarise", [name])

    def _request(self, method: str, subjects: Sequence[Any], *rest: Any) -> None:
        if self.settings.mode != "disabled":
            self._queue += [
                (method, subjects[i : i + 16], *rest) for i in range(0, len(subjects), 16)
            ]
            self._pump(0)

    def _pump(self, wait: float) -> bool:
        """Few requests are out at once, so the pipe never fills. True if one is answered."""
        answered = False
        try:
            if self._busy and self.pipe.poll(wait):
                self._notes += self.pipe.recv()
                self._busy, answered = self._busy - 1, True
            while self._queue and self._busy < 4:
                self.pipe.send(self._queue.pop(0))
                self._busy += 1
        except (EOFError, OSError):
            self._give_up("its process died")
        return answered

    def _give_up(self, reason: str) -> None:
        self._notes.append(_incomplete(reason))
        self._queue, self._busy = [], 0
        self.settings = self.settings.model_copy(update={"mode": "disabled"})

    def finish(self, stopped: Callable[[], bool]) -> list[str]:
        """Wait for all that was sent, and return what the user should be told."""
        self._request("close", [None])
        heard = time.monotonic()
        while self._busy and not stopped():
            if self._pump(0.2):
                heard = time.monotonic()
            elif time.monotonic() > heard + PATIENCE:
                self._give_up(f"it did not answer for {PATIENCE} s")
        if any((offline := self.folder / "wandb").glob("offline-run-*")):
            self._notes.append(
                f"To upload to W&B: wandb sync {shlex.quote(str(offline))}/offline-run-*"
            )
        return list(dict.fromkeys(self._notes))

    def kill(self) -> None:
        if self.process is not None:
            with suppress(psutil.Error):
                for service in psutil.Process(self.process.pid).children(recursive=True):
                    service.kill()
            self.process.kill()
            self.process.join()


def _incomplete(reason: str) -> str:
    return (
        f"W&B does not have every run: {reason}. The files are complete, "
        "and the same command with this output_dir sends the rest."
    )


def _serve(pipe: Any, parent: int, folder: Path, settings: Wandb) -> None:
    signals.become_child(parent)
    from statewise.runs.wandb_writer import Writer

    writer, fault = Writer(folder, settings), ""
    while True:
        method, *arguments = pipe.recv()
        try:
            getattr(writer, method)(*arguments)
        except Exception as error:
            fault = fault or _incomplete(describe(error).splitlines()[0])  # The first is the cause.
            writer.notes.append(fault)
        pipe.send(writer.notes)
        writer.notes.clear()
