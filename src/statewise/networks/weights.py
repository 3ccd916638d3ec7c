"""A population's flat parameters: their first values, and Adam."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from statewise.backends.base import Array, Backend, Shape
from statewise.rows import total
from statewise.spec import Network

BETA1, BETA2 = 0.9, 0.999


def network_shape(settings: Network, inputs: int, outputs: int, offset: int = 0) -> Shape:
    sizes = (inputs, *[settings.width] * settings.depth, outputs)
    return Shape(sizes, settings.activation, offset)


def initial(shape: Shape, init: str, last_gain: float, rng: np.random.Generator) -> np.ndarray:
    """One member's flat weights. `uniform` is torch.nn.Linear's rule; `orthogonal` is PPO's."""
    parts = []
    for index, (inputs, outputs) in enumerate(pairwise(shape.sizes), 2):
        if init == "uniform":
            parts.append(rng.uniform(-1, 1, (inputs + 1) * outputs) / math.sqrt(inputs))
            continue
        q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
        q *= np.sign(np.diag(r)) * (last_gain if index == len(shape.sizes) else math.sqrt(2))
        parts += [(q if inputs >= outputs else q.T).ravel(), np.zeros(outputs)]
    return np.concatenate(parts).astype(np.float32)


class Weights:
    """Parameters [members, size] with their gradients. Every part of Adam is per member."""

    def __init__(self, backend: Backend, members: Sequence[np.ndarray], clip: bool) -> None:
        self.values = backend.array(np.stack(members))
        self.gradients, self.mean, self.square = (
            backend.zeros(*self.values.shape) for _ in range(3)
        )
        self.count = backend.zeros(len(members), 1)
        self.clip = clip
        self._compiled_adam = backend.compile(self._adam, shared=3)

    def arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in ("values", "mean", "square", "count")}

    def step(self, settings: Array, moving: Array) -> None:
        """`settings` [members, 1, 3] is (lr, eps, max_grad_norm). `moving` is 0 or 1 for each."""
        state = self.values, self.gradients, self.mean, self.square
        self._compiled_adam(settings, moving, self.count, *state)

    def _adam(
        self,
        settings: Tensor,
        moving: Tensor,
        count: Tensor,
        values: Tensor,
        gradient: Tensor,
        mean: Tensor,
        square: Tensor,
    ) -> tuple[()]:
        lr, eps, max_norm = settings.unbind(-1)
        if self.clip:
            gradient = gradient * (max_norm / (total(gradient * gradient).sqrt() + 1e-6)).clamp(
                max=1
            )
        count += moving
        rate1, rate2 = moving * (1 - BETA1), moving * (1 - BETA2)
        mean.copy_((1 - rate1) * mean + rate1 * gradient)
        square.copy_((1 - rate2) * square + rate2 * gradient * gradient)
        seen1, seen2 = (-torch.expm1(count.clamp(min=1) * math.log(b)) for b in (BETA1, BETA2))
        values -= moving * lr / seen1 * mean / (square.sqrt() * seen2.rsqrt() + eps)
        return ()
