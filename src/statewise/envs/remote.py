"""Copies of an environment in other processes: to keep them apart, or to use more cores."""

import math
import pickle
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

from statewise.envs.simulator import LocalSimulator, Step, as_number, numbers_in
from statewise.envs.snapshot import Snapshot, modules_of, shared_state
from statewise.envs.traits import Traits
from statewise.errors import EnvError, KilledError, UserError, describe, system_fault
from statewise.generators import OwnGenerators
from statewise.networks.spaces import MASK
from statewise.processes.child import POLL_SECONDS, Child, Parent
from statewise.processes.threads import one_thread
from statewise.spec import Env

# About what the pipes add to a step of all the copies.
SECONDS_PER_PROCESS = 150e-6
SECONDS_PER_COPY = 30e-6
LEAST_GAIN = 0.8  # Processes are used if they bring a step's time below this share.


def homes_of(traits: Traits, copies: int, cores: int) -> list[int | None]:
    """For each copy, the number of the other process that is to hold it, or None for this one.

    This process takes the first copies, so that it steps them before it waits for the rest.
    """
    if traits.own_process:
        return list(range(copies))

    def seconds(others: int) -> float:
        here = math.ceil(copies / (others + 1))
        pipes = others * SECONDS_PER_PROCESS + (copies - here) * SECONDS_PER_COPY
        return here * traits.step_seconds + pipes

    others = min(range(min(cores, copies)), key=seconds)
    if seconds(others) >= LEAST_GAIN * seconds(0):
        return [None] * copies
    blocks = [index * (others + 1) // copies for index in range(copies)]
    return [block - 1 if block else None for block in blocks]


class SimulatorProcess:
    """Holds some of the copies, each under its index."""

    def __init__(self, settings: Env, traits: Traits, seed: int) -> None:
        self._child = Child(
            _serve,
            *(settings, traits, seed),
            name="The environment",
            settings=settings.model_dump_json(),
        )
        self._stepping = False
        self._steps: deque[Step] = deque()

    def begin_steps(self, actions: list[tuple[int, Any]]) -> None:
        """Let these copies step while the caller goes on. `step` then gives their results."""
        self._send("steps", actions)
        self._stepping = True

    def step(self, index: int, action: Any) -> Step:
        if not (self._stepping or self._steps):
            self.begin_steps([(index, action)])
        self._collect_steps()
        return self._steps.popleft()

    def _collect_steps(self) -> None:
        if self._stepping:
            self._stepping = False
            self._steps.extend(self._answer())

    def call(self, method: str, *arguments: Any) -> Any:
        with suppress(EnvError):  # Steps are left over only after another copy's fault.
            self._collect_steps()
        self._send(method, *arguments)
        return self._answer()

    def _send(self, method: str, *arguments: Any) -> None:
        with suppress(OSError):  # If it has died, the answer says how.
            self._child.pipe.send_bytes(pickle.dumps((method, arguments)))

    def _answer(self) -> Any:
        while (death := self._child.death) is None:
            for value, error in self._child.poll(POLL_SECONDS):
                if error:
                    raise error
                return value
        if death.from_outside:
            raise KilledError(f"The environment's process {death.reason}")
        raise EnvError(f"The environment's process {death.reason}")

    def is_alive(self) -> bool:
        return self._child.death is None

    def close(self) -> None:
        self._child.close()


class RemoteSimulator:
    def __init__(self, process: SimulatorProcess, index: int) -> None:
        self._process, self._index = process, index
        self.step: Callable[[Any], Step] = lambda action: process.step(index, action)
        process.call("make", index)

    def reset(self, seed: int) -> Any:
        return self._process.call("reset", self._index, seed)

    def unshaped_return(self) -> float:
        return self._process.call("unshaped_return", self._index)

    def state(self) -> Snapshot:
        return self._process.call("state", self._index)

    def close(self) -> None:
        if self._process.is_alive():
            self._process.call("close", self._index)


class _Host:
    """The other end of a `SimulatorProcess`."""

    def __init__(self, settings: Env, traits: Traits, seed: int) -> None:
        self._settings, self._traits, self._seed = settings, traits, seed
        self._simulators: dict[int, LocalSimulator] = {}

    def make(self, index: int) -> None:
        self._simulators[index] = LocalSimulator(self._settings, self._traits, self._seed)

    def steps(self, actions: list[tuple[int, Any]]) -> list[Step]:
        steps = []
        for index, action in actions:
            observation, reward, terminated, truncated, info = self._simulators[index].step(action)
            numbers = numbers_in(info) if terminated or truncated else {}
            if self._traits.watches_for_masks and isinstance(info, dict) and MASK in info:
                numbers[MASK] = 1
            flags = bool(terminated), bool(truncated)
            # The next copy may write its observation into the same array.
            steps.append((deepcopy(observation), as_number(reward), *flags, numbers))
        return steps

    def reset(self, index: int, seed: int) -> Any:
        return self._simulators[index].reset(seed)

    def unshaped_return(self, index: int) -> float:
        return self._simulators[index].unshaped_return()

    def state(self, index: int) -> Snapshot:
        simulator = self._simulators[index]
        if not self._traits.own_process:
            return simulator.state()
        # The variables of its classes and modules are this copy's alone.
        modules = [name for name in modules_of(simulator.env) if name != "__main__"]
        return simulator.state() | shared_state(modules)

    def close(self, index: int) -> None:
        self._simulators[index].close()


def _serve(parent: Parent, settings: Env, traits: Traits, seed: int) -> None:
    host = _Host(settings, traits, seed)
    with one_thread(), OwnGenerators(seed):
        while True:
            method, arguments = parent.pipe.recv()
            try:
                parent.send((getattr(host, method)(*arguments), None))
            except (Exception, SystemExit) as error:
                parent.send((None, _portable(error)))


def _portable(error: BaseException) -> BaseException:
    """An exception that can be pickled, and says all that the original did."""
    if isinstance(error, UserError):
        return system_fault(error) or EnvError(str(error))
    wrapped = EnvError(f"The environment raised {describe(error)}")
    wrapped.__cause__ = error
    return system_fault(wrapped) or wrapped
