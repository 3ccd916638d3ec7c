"""The default CPU back end: Numba kernels that take the members one by one.

A member's arithmetic is therefore the same, to the bit, in any population.
"""

import hashlib
import importlib.util
import math
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from platformdirs import user_cache_path

from statewise.backends import kernels
from statewise.backends.base import Shape
from statewise.backends.blas import small_product
from statewise.backends.emit import emit
from statewise.backends.trace import UntraceableError, trace
from statewise.files import write_text


def _aligned(*shape: int) -> np.ndarray:
    """An empty array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    room = np.empty(size + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:size].reshape(shape)


class CompiledNetwork:
    def __init__(self, shape: Shape, parameters: np.ndarray, gradients: np.ndarray) -> None:
        self.parameters, self.gradients = parameters, gradients
        self.start, self.end = shape.offset, shape.end
        self.form = np.array(shape.sizes), shape.activation == "tanh"
        self.depth, self.width = len(shape.sizes) - 2, shape.sizes[1]
        self.chunk = _aligned(self.depth, kernels.CHUNK, self.width)
        self._reserve(0)

    def _reserve(self, samples: int) -> None:
        self.hidden = _aligned(len(self.parameters), self.depth, samples, self.width)
        self.scratch = _aligned(2, samples, self.width)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        inputs = np.ascontiguousarray(inputs)
        return kernels.predict(self.parameters, self.start, *self.form, inputs, self.chunk)

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        if inputs.shape[1] > self.hidden.shape[2]:
            self._reserve(inputs.shape[1])
        self.inputs = np.ascontiguousarray(inputs)
        return kernels.forward(
            self.parameters, self.start, *self.form, self.inputs, self.hidden, small_product()
        )

    def backward(self, d_outputs: np.ndarray) -> None:
        self._backward(d_outputs, to_inputs=False)

    def input_gradient(self, d_outputs: np.ndarray) -> np.ndarray:
        return self._backward(d_outputs, to_inputs=True)

    def _backward(self, d_outputs: np.ndarray, to_inputs: bool) -> np.ndarray:
        remembered = self.inputs, self.hidden, np.ascontiguousarray(d_outputs)
        room = self.scratch, self.gradients
        return kernels.backward(
            self.parameters, self.end, *self.form, *remembered, *room, to_inputs, small_product()
        )


class CompiledBackend:
    xp: Any = np
    device = "cpu"

    def __init__(self) -> None:
        self.uncompiled: list[str] = []

    def array(self, values: np.ndarray) -> np.ndarray:
        return values

    def zeros(self, *shape: int) -> np.ndarray:
        return np.zeros(shape, np.float32)

    def numpy(self, array: np.ndarray) -> np.ndarray:
        return array

    def take(self, array: np.ndarray, indices: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(array).reshape(*array.shape[:2], -1)
        return kernels.take(rows, indices).reshape(indices.shape + array.shape[2:])

    def network(
        self, shape: Shape, parameters: np.ndarray, gradients: np.ndarray
    ) -> CompiledNetwork:
        return CompiledNetwork(shape, parameters, gradients)

    def compile(self, function: Callable[..., Any], shared: int = 0) -> Callable[..., Any]:
        kernel = None

        def call(*arrays: np.ndarray) -> Any:
            nonlocal kernel
            if kernel is None:
                kernel = self._lower(function, arrays, shared)
            return kernel(*arrays)

        return call

    def eager(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arrays: [x.numpy() for x in function(*map(torch.from_numpy, arrays))]

    def capture(self, step: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        return step

    def _lower(
        self, function: Callable[..., Any], examples: Sequence[np.ndarray], shared: int
    ) -> Callable[..., Any]:
        dimensions = [example.ndim for example in examples]
        try:
            # Two traces expose a function that looks at the number of samples, or draws numbers.
            source, again = (
                emit(trace(function, examples, shared, samples), dimensions, shared)
                for samples in (2, 3)
            )
            if source != again:
                raise UntraceableError("it depends on the number of samples")
        except UntraceableError as error:
            self.uncompiled.append(f"{function.__name__.strip('_')}: {error}")
            return lambda *arrays: _member_by_member(function, arrays)
        return _load(source)


def _member_by_member(
    function: Callable[..., Any], arrays: Sequence[np.ndarray]
) -> tuple[np.ndarray, ...]:
    """Eager PyTorch. Alone, a member is safe even from a function that reduces over all axes."""
    members = zip(*(torch.from_numpy(array).split(1) for array in arrays), strict=True)
    outputs = zip(*(function(*tensors) for tensors in members), strict=True)
    return tuple(torch.cat(parts).detach().float().numpy() for parts in outputs)


def _load(source: str) -> Callable[..., Any]:
    """Import a kernel from a file named after its source, so that Numba can cache it."""
    name = f"statewise_kernel_{hashlib.sha256(source.encode()).hexdigest()[:24]}"
    if name not in sys.modules:
        folder = Path(os.environ.get("STATEWISE_CACHE") or user_cache_path("statewise"))
        folder.mkdir(parents=True, exist_ok=True)
        file = folder / f"{name}.py"
        with FileLock(file.with_suffix(".lock")):  # One process compiles; the others then load.
            if not file.is_file():
                write_text(file, source)
            spec = importlib.util.spec_from_file_location(name, file)
            assert spec and spec.loader
            sys.modules[name] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
    return sys.modules[name].kernel
