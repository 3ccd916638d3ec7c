"""Runs the pre-flight checks in processes that are thrown away.

The process that plans goes on to fork workers. Had it run the user's code, they would inherit its
simulators and a CUDA context, but not the threads that those need.
"""

import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple

import gymnasium
import torch

from statewise.envs.detection import Examined
from statewise.envs.tensor import TensorEnv
from statewise.errors import KilledError, LimitError, UserError, describe, system_fault
from statewise.generators import OwnGenerators
from statewise.processes.child import POLL_SECONDS, Child, Parent
from statewise.processes.threads import one_thread
from statewise.runs.fitting import source_policy
from statewise.runs.folder import policy_file
from statewise.runs.limits import USABLE, memory_limit
from statewise.spec import Env, Spec
from statewise.training import preflight
from statewise.training.preflight import Findings

# Stock runs need none of these. Each takes a second, which every worker would otherwise spend.
SLOW_IMPORTS = {"torch._dynamo", "torch.fx.experimental.symbolic_shapes", "torchmetrics"}


@dataclass
class _Known:
    """What has been found so far. A checking process sends each addition as one of these."""

    envs: dict[str, Examined] = field(default_factory=dict)  # By their settings.
    shapes: dict[str, Findings] = field(default_factory=dict)
    passed: dict[Any, bool] = field(default_factory=dict)  # By `_key`.
    gpu_memory: dict[str, int] = field(default_factory=dict)  # Usable bytes, by device.
    libraries: set[str] = field(default_factory=set)  # Those of `SLOW_IMPORTS` that runs need.

    def add(self, other: "_Known") -> None:
        for name, found in vars(other).items():
            getattr(self, name).update(found)


class _Fallback(NamedTuple):
    """What holds for an environment if its process does not survive the next experiments."""

    known: _Known
    if_stuck: bool


def _key(spec: Spec) -> Any:
    return spec.shape, preflight.checked_numbers(spec)


class Checker:
    """`memory` is a cluster job's. Without it, runs have to fit on this machine."""

    def __init__(self, memory: int | None) -> None:
        self._memory, self._known = memory, _Known()
        self.gpu_memory = self._known.gpu_memory

    def check(self, specs: Sequence[Spec]) -> list[Findings]:
        """Raises UserError for the first run that cannot train, and OSError for a system fault."""
        distinct = {_key(spec): spec for spec in specs}
        while waiting := [x for key, x in distinct.items() if key not in self._known.passed]:
            self._check_some(waiting)
        for library in sorted(self._known.libraries):
            import_module(library)
        return [self._known.shapes[spec.shape] for spec in specs]

    def _check_some(self, specs: list[Spec]) -> None:
        """As many as one process gets through."""
        for spec in specs:
            _preload(spec.env)
        child = Child(
            _check,
            *(specs, self._known, self._memory),
            name="The check before training",
            settings="".join(spec.model_dump_json() for spec in specs),
            cuda=not self._memory and any(spec.device != "cpu" for spec in specs),
        )
        error, fallback = None, None
        with closing(child):
            while (death := child.death) is None:
                for message in child.poll(POLL_SECONDS):
                    if isinstance(message, _Known):
                        self._known.add(message)
                        fallback = None
                    elif isinstance(message, _Fallback):
                        fallback = message
                    else:
                        error = message
        if _key(specs[0]) in self._known.passed:
            return  # A later fault may be due to what ran before it, so it gets a new process.
        if error:
            raise error
        if fallback and (fallback.if_stuck or not death.stuck):
            self._known.add(fallback.known)
            return
        if death.from_outside:
            raise KilledError(f"The check before training {death.reason}")
        raise UserError(f"The check before training {death.reason}.")


def _preload(env: Env) -> None:
    """Import a bundled environment's module here, once, and every fork has it."""
    entry = gymnasium.registry.get(env.id or "")
    module = str(entry.entry_point).partition(":")[0] if entry else ""
    if env.target:
        module = env.target.rpartition(".")[0]
    if module.startswith(("gymnasium.envs.", "statewise.")):
        with suppress(Exception):  # The checks report it.
            import_module(module)


def _check(parent: Parent, specs: list[Spec], known: _Known, memory: int | None) -> None:
    sys.breakpointhook = lambda *_, **__: None  # A breakpoint is meant for real data.
    inspection = _Inspection(parent, known, memory)
    try:
        with one_thread(), OwnGenerators(0):
            for spec in specs:
                if not inspection.check(spec):
                    return
    except (Exception, SystemExit) as error:
        fault = system_fault(error)
        if isinstance(fault, MemoryError):
            parent.send(OSError("The check before training ran out of memory"))
        elif fault:
            parent.send(OSError(f"The check before training failed: {fault}"))
        elif isinstance(error, LimitError):
            parent.send(error)
        else:
            parent.send(UserError(describe(error)))


class _Inspection:
    """The work of one checking process."""

    def __init__(self, parent: Parent, known: _Known, memory: int | None) -> None:
        self._parent, self._known, self._memory = parent, known, memory
        self._tensor_envs: dict[str, TensorEnv | None] = {}
        self._spoiled = False  # By a simulator that keeps its state in the process.

    def _found(self, **parts: Any) -> None:
        addition = _Known(**parts)
        self._known.add(addition)
        self._parent.send(addition)

    def check(self, spec: Spec) -> bool:
        """False if it has to wait for another process."""
        known, name = self._known, preflight.checked_env(spec)
        if name not in known.envs or (spec.env.target and name not in self._tensor_envs):
            if self._spoiled:
                return False
            first = not self._tensor_envs

            def provisional(examined: Examined, if_stuck: bool) -> None:
                if first:  # Otherwise an earlier environment may be to blame for a crash.
                    self._parent.send(_Fallback(_Known(envs={name: examined}), if_stuck))

            self._tensor_envs[name], examined = preflight.check_env(spec, provisional)
            self._spoiled = examined.traits.own_process
            self._found(envs={name: examined})
        env = self._tensor_envs.get(name)
        if spec.shape not in known.shapes:
            memory = self._memory or self._free_memory(spec.device)
            # A run that has a checkpoint may outlive the policy that it began with.
            source = source_policy(spec) if policy_file(spec.init_from) else None
            findings = preflight.check_shape(spec, env, known.envs[name], memory, source)
            self._found(shapes={spec.shape: findings})
        preflight.check_numbers(spec, env)
        self._found(passed={_key(spec): True}, libraries=SLOW_IMPORTS & sys.modules.keys())
        return True

    def _free_memory(self, device: str) -> int:
        if device == "cpu":
            return memory_limit()
        if device not in self._known.gpu_memory:
            if int(device[5:] or 0) >= torch.cuda.device_count():
                raise LimitError(f"device={device}: PyTorch finds no such GPU.")
            self._found(gpu_memory={device: int(USABLE * torch.cuda.mem_get_info(device)[0])})
        return self._known.gpu_memory[device]
