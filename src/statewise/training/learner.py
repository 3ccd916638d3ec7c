"""What every kind of learner has: a policy, a critic, normalisers and the means to step them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from statewise.backends.base import Array, Backend, Network
from statewise.networks.heads import make_head
from statewise.networks.normalizer import LIMIT, Normalizer
from statewise.networks.policy import Policy
from statewise.networks.spaces import Layout
from statewise.networks.weights import Weights, initial, network_shape
from statewise.rows import total
from statewise.spec import Spec
from statewise.training.batch import Samples, Trajectories
from statewise.training.numbers import Numbers
from statewise.training.streams import stream


def mean(values: Tensor) -> Tensor:
    """Over the samples of each member."""
    return total(values) / total(torch.ones_like(values))


class Learner:
    """Subclasses make the networks, and say how one minibatch becomes gradients."""

    statistics: tuple[str, ...]  # The means over a minibatch that `backward` returns.
    policy: Network
    weights: Weights  # They begin with the policy's, and then its spread.

    def __init__(self, specs: Sequence[Spec], layout: Layout, backend: Backend) -> None:
        self.spec, self.layout, self.backend = specs[0], layout, backend
        settings, members = self.spec.policy, len(specs)
        self.head = make_head(layout.action, settings.squash, settings.sigma.log)
        self.policy_shape = network_shape(settings, layout.features, self.head.outputs)
        self.spreads = slice(self.policy_shape.end, self.policy_shape.end + self.head.spreads)
        self.numbers = Numbers(specs, backend)
        normalize = self.spec.normalize
        self.observations = Normalizer(backend, members, layout.features, normalize.observations)
        self.rewards = Normalizer(backend, members, 1, normalize.rewards)
        self.gain = backend.zeros(members, 1)  # The average reward, under that criterion.
        self.moving = backend.zeros(members, 1)  # 0 for a member that the KL stop has halted.
        self.adam_settings = backend.zeros(members, 1, 3)
        self.clip = self.spec.optimizer.max_grad_norm is not None

    def first_policy(self, spec: Spec) -> np.ndarray:
        network = initial(self.policy_shape, spec.policy.init, 0.01, stream(spec.seed, "policy"))
        sigma = np.full(self.head.spreads, spec.policy.sigma.init, np.float32)
        return np.concatenate([network, np.log(sigma) if spec.policy.sigma.log else sigma])

    def spread(self) -> Array:
        return self.weights.values[:, None, self.spreads] + 0

    def normalized(self, batch: Trajectories) -> Trajectories:
        observations, reached = (
            self.observations(x.reshape(len(x), -1, x.shape[-1])).reshape(x.shape)
            for x in (batch.observations, batch.reached)
        )
        return Trajectories(observations, batch.facts, reached)

    def scaled(self, reward: Tensor, scale: Tensor, gain: Tensor) -> Tensor:
        """The reward that the critic learns from."""
        if self.spec.criterion == "average":
            reward = reward - gain
        return (reward * scale[..., 0]).clamp(-LIMIT, LIMIT) if self.rewards.on else reward

    def state_weight(self, clock: Tensor, gamma: Tensor) -> Tensor | float:
        """gamma^k for step k of an episode makes the discounted policy gradient unbiased."""
        return gamma**clock if self.spec.state_weighting == "discounted" else 1.0

    def next_inputs(self, current: Array, reached: Array, steps: int) -> Array:
        """Something's value after each step, from its value at each step and at those `reached`."""
        if reached.shape[1] == current.shape[1]:
            return reached
        members, _, features = current.shape
        ends = reached.reshape(members, -1, 1, features)
        later = current.reshape(members, -1, steps, features)[:, :, 1:]
        return self.backend.xp.concatenate([later, ends], 2).reshape(current.shape)

    def begin(self, numbers: Array) -> None:
        """Take this generation's settings."""
        self.numbers.array[...] = numbers
        self.moving[...] = 1
        for index, name in enumerate(("lr", "eps", "max_grad_norm")):
            self.adam_settings[..., index] = self.numbers.column(f"optimizer.{name}")

    def end(self, fresh: Array, statistics: Array) -> None:
        """Normalisers move only here, so that acting and learning see the same inputs."""
        self.observations.update(fresh)
        if self.spec.criterion == "average":
            td_error = statistics[..., self.statistics.index("td_error")]
            rate = self.numbers.column("critic.gain_rate")
            self.gain += rate * td_error / self.rewards.scale[..., 0]

    def estimate(self, batch: Trajectories, learning: bool) -> Samples:
        """Advantages and targets under the current networks. `learning`: `backward` is next."""
        raise NotImplementedError

    def backward(self, samples: Samples, estimated_now: bool) -> Array:
        """Fill the gradients, and return the statistics [members, 1, statistics]."""
        raise NotImplementedError

    def step(self) -> None:
        raise NotImplementedError

    def metrics(self, means: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """What to log, from a generation's mean statistics."""
        variance = means["target_squared"] - means["target"] ** 2
        missed = means["value_loss"] - means["residual"] ** 2
        metrics = {name: means[name] for name in ("policy_loss", "value_loss")}
        metrics["explained_variance"] = 1 - missed / np.where(variance > 0, variance, np.nan)
        if self.head.spreads:
            spread = self.backend.numpy(self.spread())[:, 0]
            metrics["sigma"] = (np.exp(spread) if self.spec.policy.sigma.log else spread).mean(1)
        if self.spec.criterion == "average":
            metrics["gain"] = self.backend.numpy(self.gain)[:, 0]
        return metrics

    def arrays(self) -> dict[str, Any]:
        return {
            "weights": self.weights.arrays(),
            "observations": self.observations.arrays(),
            "rewards": self.rewards.arrays(),
            "gain": self.gain,
        }

    def stored_policy(self, member: int) -> dict[str, Any]:
        """What policy.pt holds."""
        flat, mean, scale = (
            torch.from_numpy(self.backend.numpy(array[member]).copy())
            for array in (self.weights.values, self.observations.mean, self.observations.scale)
        )
        return {
            "layout": self.layout.to_data(),
            "sizes": list(self.policy_shape.sizes),
            "activation": self.policy_shape.activation,
            "weights": flat[: self.policy_shape.end].clone(),
            "squash": self.spec.policy.squash,
            "log_sigma": self.spec.policy.sigma.log,
            "spread": flat[self.spreads].clone(),
            "normalize": self.observations.on,
            "mean": mean,
            "scale": scale,
        }

    def adopt(self, member: int, policy: Policy) -> None:
        """Make a member act as a stored policy does."""
        for array, tensor in (
            (self.weights.values[member, : self.policy_shape.end], policy.weights),
            (self.observations.mean[member], policy.mean),
            (self.observations.scale[member], policy.scale),
        ):
            array[...] = self.backend.array(tensor.numpy())


CRITIC_STATISTICS = ("value_loss", "residual", "target", "target_squared", "td_error")


def critic_statistics(value: Tensor, estimates: Tensor) -> list[Tensor]:
    _, target, td_error = estimates.unbind(-1)
    residual = target - value
    return [residual * residual, residual, target, target * target, td_error]
