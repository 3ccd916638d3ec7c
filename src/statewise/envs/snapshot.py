"""Looks at the Python variables of an environment, to notice state that outlives an episode.

A snapshot maps a name, such as `Maze.level`, to a short text that changes when the value does.
It can be compared and stored, but nothing can be rebuilt from it.
"""

import itertools
import random
import sys
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
import torch

from statewise.processes.namespaces import reachable, users_module, variables

MAX_DEPTH = 5
MAX_ITEMS = 200  # Looked at in each container.
MAX_ELEMENTS = 100_000  # Looked at in each array.
MAX_VALUES = 2_000  # Looked at beneath each variable.

_PLAIN = int | float | str | bytes | np.generic | np.ndarray | Enum | itertools.count

Snapshot = dict[str, str]


def layers(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    """Each wrapper from the outermost inwards, and then the environment itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def is_bundled(kind: type) -> bool:
    """Whether the class comes with Gymnasium or statewise, and so is known to behave well."""
    return kind.__module__.partition(".")[0] in (
        "gymnasium",
        "statewise",
        "builtins",
        "typing",
        "abc",
    )


def instance_state(env: gymnasium.Env) -> Snapshot:
    """The attributes of the environment and of its wrappers."""
    return {
        f"{type(layer).__name__}.{name}": _summary(value)
        for layer in layers(env)
        if not is_bundled(type(layer))
        for name, value in vars(layer).items()
    }


def users_classes(env: gymnasium.Env) -> list[type]:
    """Its classes and its wrappers', with their bases, unless those are bundled."""
    return [kind for x in layers(env) for kind in type(x).__mro__ if not is_bundled(kind)]


def modules_of(env: gymnasium.Env) -> list[str]:
    return sorted({kind.__module__ for kind in users_classes(env)} & set(sys.modules))


def shared_state(modules: Iterable[str]) -> Snapshot:
    """The variables of these modules, of their classes, and of the user's modules that they use."""
    roots: list[Any] = [sys.modules[name] for name in modules if name in sys.modules]
    for module in list(roots):
        kinds = [x for x in variables(module).values() if issubclass(type(x), type)]
        roots += [kind for kind in kinds if kind.__module__ == module.__name__]
    return {
        f"{namespace.__name__}.{name}": _summary(value)
        for namespace in reachable(roots)
        for name, value in variables(namespace).items()
    }


def differences(before: Snapshot, after: Snapshot) -> list[str]:
    return [name for name in {**before, **after} if before.get(name) != after.get(name)]


def holds_floats(summary: str) -> bool:
    return summary.startswith("float")


def _summary(value: Any) -> str:
    checksum, kind = 0, "other"
    for part in itertools.islice(_values(value, MAX_DEPTH), MAX_VALUES):
        if isinstance(part, np.ndarray):
            data, real = (
                part.flat[:: 1 + part.size // MAX_ELEMENTS].tobytes(),
                part.dtype.kind == "f",
            )
        else:
            data, real = ascii(part).encode(), isinstance(part, float | np.floating)
        checksum = zlib.crc32(data, checksum)
        if real:
            kind = "float"
    return f"{kind}:{checksum:x}"


def _values(value: Any, depth: int) -> Iterator[Any]:
    """The plain values inside `value`. What a library or a simulator hides is left out."""
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        value = value.ravel()[-MAX_ITEMS:].tolist()
    if isinstance(value, _PLAIN):
        yield value
    elif isinstance(value, torch.Tensor) and value.is_cpu and value.layout == torch.strided:
        yield value.detach().double().numpy()
    elif depth > 0:
        for part in _parts(value):
            yield from _values(part, depth - 1)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, gymnasium.Env | gymnasium.Space | type | ModuleType | FunctionType):
        return []
    if isinstance(value, dict):
        return [len(value), *itertools.islice(reversed(dict.values(value)), MAX_ITEMS)]
    if isinstance(value, list | tuple | deque):
        return [len(value), *itertools.islice(reversed(value), MAX_ITEMS)]
    if isinstance(value, set | frozenset | Mapping):
        return [len(value)]
    if isinstance(value, np.random.Generator):
        return [value.bit_generator.state]
    if isinstance(value, np.random.RandomState):
        return [value.get_state(legacy=False)]
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return [hash(value.getstate()[1])]
    if isinstance(value, SimpleNamespace) or users_module(value):
        return list(getattr(value, "__dict__", {}).values())
    return []
