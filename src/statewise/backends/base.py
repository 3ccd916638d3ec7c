"""The seam between the training loop and whatever executes it.

Arrays are float32 with the member on the first axis and, usually, the sample on the second.
They are NumPy arrays or tensors, as the back end chooses; the loop only slices and adds them.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

Array = Any


class Shape(NamedTuple):
    """A perceptron within a member's flat parameters. Each layer is a matrix, then a bias."""

    sizes: tuple[int, ...]
    activation: str
    offset: int = 0

    @property
    def end(self) -> int:
        return self.offset + sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes))

    def layers(self, flat: Array) -> list[tuple[Array, Array]]:
        """Views (matrix [..., inputs, outputs], bias [..., outputs]) of `flat`'s last axis."""
        layers, start = [], self.offset
        for inputs, outputs in pairwise(self.sizes):
            bias = start + inputs * outputs
            matrix = flat[..., start:bias].reshape(*flat.shape[:-1], inputs, outputs)
            layers.append((matrix, flat[..., bias : bias + outputs]))
            start = bias + outputs
        return layers


class Network(Protocol):
    """One perceptron for each member: [members, samples, inputs] -> [members, samples, outputs]."""

    def predict(self, inputs: Array) -> Array: ...

    def forward(self, inputs: Array) -> Array:
        """Like `predict`, remembering what the next `backward` needs."""

    def backward(self, d_outputs: Array) -> None:
        """Overwrite this network's part of the flat gradients."""

    def input_gradient(self, d_outputs: Array) -> Array:
        """Instead of `backward`: the gradient of the inputs, leaving the flat gradients alone."""


class Backend(Protocol):
    xp: Any  # numpy or torch
    device: str
    uncompiled: list[str]  # The functions that could not be compiled, and why.

    def array(self, values: np.ndarray) -> Array: ...

    def zeros(self, *shape: int) -> Array: ...

    def numpy(self, array: Array) -> np.ndarray: ...

    def take(self, array: Array, indices: Array) -> Array:
        """array[member, indices[member]] for each member."""

    def network(self, shape: Shape, parameters: Array, gradients: Array) -> Network: ...

    def compile(self, function: Callable[..., Any], shared: int = 0) -> Callable[..., Any]:
        """Make a PyTorch function callable on this back end's arrays.

        Its first `shared` arguments are [members, 1, ...] and the rest [members, samples, ...].
        It returns a tuple of such tensors, and may change its arguments in place.
        """

    def eager(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Like `compile`, but PyTorch runs it on all members at once."""

    def capture(self, step: Callable[..., Array]) -> Callable[..., Array]:
        """Speed up a function that keeps all its state in arrays, and changes them in place."""
