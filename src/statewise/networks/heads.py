"""Action distributions: what a policy network's outputs mean.

Features are on the last axis. An action is always float32: the unclipped sample of a Gaussian,
or the index of each choice counted from 0. `for_env` makes of it what the environment takes.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from statewise.networks.spaces import Leaf, one_hot

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


class Gaussian:
    """Normal(mean, sigma), with a learned sigma for each dimension that ignores the state.

    `spread` is that parameter: log sigma if `log`, or else sigma itself.
    """

    def __init__(self, leaf: Leaf, squash: str, log: bool) -> None:
        self.leaf, self.squash, self.log = leaf, squash, log
        self.outputs = self.size = self.spreads = leaf.size

    def noise(self, rng: np.random.Generator, shape: Sequence[int]) -> np.ndarray:
        return rng.standard_normal((*shape, self.size), np.float32)

    def greedy(self, outputs: Tensor) -> Tensor:
        """The mean. A squash maps each dimension that has two bounds into them."""
        if self.squash == "none":
            return outputs
        means = []
        for x, low, high in zip(outputs.unbind(-1), self.leaf.low, self.leaf.high, strict=True):
            if math.isfinite(high - low):
                x = (high + low) / 2 + (high - low) / 2 * getattr(torch, self.squash)(x)
            means.append(x)
        return torch.stack(means, -1)

    def sigma(self, spread: Tensor) -> Tensor:
        return spread.exp() if self.log else spread

    def sample(self, outputs: Tensor, spread: Tensor, noise: Tensor) -> Tensor:
        return self.greedy(outputs) + self.sigma(spread) * noise

    def log_prob(self, outputs: Tensor, spread: Tensor, action: Tensor) -> Tensor:
        z = (action - self.greedy(outputs)) / self.sigma(spread)
        return (-0.5 * z * z - self._log_sigma(spread) - _HALF_LOG_TAU).sum(-1)

    def entropy(self, outputs: Tensor, spread: Tensor) -> Tensor:
        return (self._log_sigma(spread) + 0.5 + _HALF_LOG_TAU).sum(-1)

    def for_env(self, action: Tensor) -> Tensor:
        bounds = zip(action.unbind(-1), self.leaf.low, self.leaf.high, strict=True)
        clipped = torch.stack([x.clamp(low, high) for x, low, high in bounds], -1)
        return clipped if self.leaf.dtype.startswith("float") else clipped.round()

    def _log_sigma(self, spread: Tensor) -> Tensor:
        return spread if self.log else spread.log()


class Categorical:
    """Independent softmax choices. It has no spread: that argument has no features."""

    spreads = 0

    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf
        self.outputs, self.size = leaf.features, leaf.size

    def noise(self, rng: np.random.Generator, shape: Sequence[int]) -> np.ndarray:
        return rng.random((*shape, self.size), np.float32)

    def greedy(self, outputs: Tensor) -> Tensor:
        return torch.stack([x.argmax(-1) for x in outputs.split(self.leaf.counts, -1)], -1).float()

    def log_probabilities(self, outputs: Tensor) -> list[Tensor]:
        shifted = [x - x.detach().amax(-1, True) for x in outputs.split(self.leaf.counts, -1)]
        return [x - x.exp().sum(-1, True).log() for x in shifted]

    def sample(self, outputs: Tensor, spread: Tensor, noise: Tensor) -> Tensor:
        choices = zip(self.log_probabilities(outputs), noise.split(1, -1), strict=True)
        passed = [(log_p.exp().cumsum(-1) <= u).float() for log_p, u in choices]
        # Rounding may leave the last cumulative probability below the noise.
        return torch.stack([x.sum(-1) - x[..., -1] for x in passed], -1)

    def log_prob(self, outputs: Tensor, spread: Tensor, action: Tensor) -> Tensor:
        choices = zip(self.log_probabilities(outputs), action.split(1, -1), strict=True)
        return torch.cat([log_p * one_hot(a, log_p.shape[-1]) for log_p, a in choices], -1).sum(-1)

    def entropy(self, outputs: Tensor, spread: Tensor) -> Tensor:
        log_p = torch.cat(self.log_probabilities(outputs), -1)
        return -(log_p.exp() * log_p).sum(-1)

    def for_env(self, action: Tensor) -> Tensor:
        firsts = zip(action.unbind(-1), self.leaf.low, strict=True)
        return torch.stack([index + first for index, first in firsts], -1)


Head = Gaussian | Categorical


def make_head(leaf: Leaf, squash: str, log_sigma: bool) -> Head:
    return Categorical(leaf) if leaf.counts else Gaussian(leaf, squash, log_sigma)
