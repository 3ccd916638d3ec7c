"""Turns Ctrl-C and SIGTERM into a request, which is honoured where it is safe to stop."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopRequest:
    def __init__(self) -> None:
        self.signals: list[int] = []

    def __call__(self) -> bool:
        return bool(self.signals)

    @contextmanager
    def listening(self, *numbers: int, insistent: bool = False) -> Iterator["StopRequest"]:
        """If `insistent`, a second signal raises KeyboardInterrupt at once."""

        def handle(number: int, _: Any) -> None:
            self.signals.append(number)
            if insistent and len(self.signals) > 1:
                raise KeyboardInterrupt

        main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, handle) for number in numbers if main}
        try:
            yield self
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


@contextmanager
def held_back() -> Iterator[None]:
    """A process that starts in here gets no stop signal until it calls `become_child`."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def become_child(parent: int) -> StopRequest:
    """Listen for stop signals from now on, and die with the parent even if it is killed."""
    stop = StopRequest()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _: stop.signals.append(number))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    return stop
