"""Action distributions. An action's components lie on its last axis.

Sampling takes its random numbers as an argument, so that they can come from the run's own stream.
"""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

HALF_LOG_TAU = 0.5 * math.log(math.tau)
IMPOSSIBLE = -1e30  # A logit whose probability is 0. With -inf, 0 log 0 would be NaN.


class Gaussian:
    """Independent normal components. An action is the sample itself, before any clipping."""

    def __init__(self, mean: Tensor, std: Tensor, log_std: Tensor) -> None:
        self.mean, self.std, self.log_std = mean, std, log_std

    def mode(self) -> Tensor:
        return self.mean

    def sample(self, noise: Tensor) -> Tensor:
        """`noise` is standard normal."""
        return self.mean + self.std * noise

    def log_prob(self, action: Tensor) -> Tensor:
        z = (action - self.mean) / self.std
        return (-0.5 * z * z - (self.log_std + HALF_LOG_TAU)).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + HALF_LOG_TAU)).sum(-1).expand(self.mean.shape[:-1])

    def parameters(self) -> Tensor:
        """What `kl_from` needs of this distribution."""
        return torch.stack([self.mean, self.log_std.expand_as(self.mean)], -2)

    def kl_from(self, parameters: Tensor) -> Tensor:
        """KL(the distribution with these parameters, this one)."""
        mean, log_std = parameters.unbind(-2)
        log_ratio, z = log_std - self.log_std, (mean - self.mean) / self.std
        return (0.5 * (torch.expm1(2 * log_ratio) + z * z) - log_ratio).sum(-1)


class Categorical:
    """Independent choices, from logits [..., components, choices]. Each is counted from 0."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits
        self.log_probs = logits.log_softmax(-1)

    @classmethod
    def of(cls, outputs: Tensor, counts: Sequence[int], mask: Tensor | None = None) -> Self:
        """From a network's outputs, which hold each component's logits in turn, as `mask` does."""
        if mask is not None:
            outputs = torch.where(mask, outputs, IMPOSSIBLE)
        if min(counts) == max(counts):
            return cls(outputs.unflatten(-1, (len(counts), counts[0])))
        parts = outputs.split(list(counts), -1)
        padded = [pad(x, (0, max(counts) - x.shape[-1]), value=IMPOSSIBLE) for x in parts]
        return cls(torch.stack(padded, -2))

    def mode(self) -> Tensor:
        return self.logits.argmax(-1)

    def sample(self, noise: Tensor) -> Tensor:
        """`noise` is uniform on [0, 1)."""
        cumulative = self.log_probs.exp().cumsum(-1)
        # Rounding may leave the whole sum below the noise, and then the last choice is taken.
        passed = (cumulative <= noise[..., None]) & (cumulative < cumulative[..., -1:])
        return passed.sum(-1)

    def epsilon_greedy(self, epsilon: Tensor, noise: Tensor) -> Tensor:
        """The mode, or with probability `epsilon` any choice that is allowed."""
        uniform = Categorical(torch.where(self.logits > IMPOSSIBLE / 2, 0, self.logits))
        # Given that the noise is below epsilon, it is uniform up to there.
        return torch.where(noise < epsilon, uniform.sample(noise / epsilon), self.mode())

    def log_prob(self, action: Tensor) -> Tensor:
        return at(self.log_probs, action)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum((-2, -1))

    def parameters(self) -> Tensor:
        """What `kl_from` needs of this distribution."""
        return self.log_probs

    def kl_from(self, parameters: Tensor) -> Tensor:
        """KL(the distribution with these parameters, this one)."""
        return (parameters.exp() * (parameters - self.log_probs)).sum((-2, -1))


class Mixed:
    """Choices and real numbers, independent of each other. An action has the choices first."""

    def __init__(self, choices: Categorical, reals: Gaussian) -> None:
        self.choices, self.reals, self.std = choices, reals, reals.std
        self.sizes = [choices.logits.shape[-2], reals.mean.shape[-1]]

    def mode(self) -> Tensor:
        return torch.cat([self.choices.mode().float(), self.reals.mode()], -1)

    def sample(self, noise: Tensor) -> Tensor:
        uniform, normal = noise.split(self.sizes, -1)
        return torch.cat([self.choices.sample(uniform).float(), self.reals.sample(normal)], -1)

    def log_prob(self, action: Tensor) -> Tensor:
        chosen, reals = action.split(self.sizes, -1)
        return self.choices.log_prob(chosen.round().long()) + self.reals.log_prob(reals)

    def entropy(self) -> Tensor:
        return self.choices.entropy() + self.reals.entropy()

    def parameters(self) -> Tensor:
        """What `kl_from` needs of this distribution."""
        return torch.cat([x.parameters().flatten(-2) for x in (self.choices, self.reals)], -1)

    def kl_from(self, parameters: Tensor) -> Tensor:
        """KL(the distribution with these parameters, this one)."""
        count, reals = self.sizes
        of_choices, of_reals = parameters[..., : -2 * reals], parameters[..., -2 * reals :]
        kl = self.choices.kl_from(of_choices.unflatten(-1, (count, -1)))
        return kl + self.reals.kl_from(of_reals.unflatten(-1, (2, reals)))


def at(values: Tensor, action: Tensor) -> Tensor:
    """From [..., components, choices], the sum of each component's value for its choice."""
    choices = torch.arange(values.shape[-1], device=action.device)
    return torch.where(choices == action[..., None], values, 0).sum((-2, -1))


Distribution = Gaussian | Categorical | Mixed
