"""Deterministic policy gradients: the policy climbs a Q critic, and explores by added noise."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from statewise.advantages import Steps
from statewise.backends.base import Array, Backend
from statewise.networks.spaces import Layout
from statewise.networks.weights import Weights, initial, network_shape
from statewise.rows import total
from statewise.spec import Spec
from statewise.training.batch import FACTS, Facts, Samples, Trajectories, as_samples
from statewise.training.learner import CRITIC_STATISTICS, Learner, critic_statistics, mean
from statewise.training.streams import stream


class Dpg(Learner):
    """The head's sigma is the exploration noise. It gets no gradient, so it stays as it is."""

    statistics = ("policy_loss", *CRITIC_STATISTICS)

    def __init__(self, specs: Sequence[Spec], layout: Layout, backend: Backend) -> None:
        super().__init__(specs, layout, backend)
        shape = network_shape(self.spec.critic, layout.features + self.head.size, 1)
        critics = [initial(shape, s.critic.init, 1.0, stream(s.seed, "critic")) for s in specs]
        self.weights = Weights(backend, [self.first_policy(spec) for spec in specs], self.clip)
        self.critic_shape = shape
        self.critic_weights = Weights(backend, critics, self.clip)
        self.policy_settings = self.adam_settings + 0

        pairs = (self.policy_shape, self.weights), (shape, self.critic_weights)
        self.slow = [weights.values + 0 for _, weights in pairs]
        self.policy, self.critic = (backend.network(s, w.values, w.gradients) for s, w in pairs)
        self.slow_policy, self.slow_critic = (
            backend.network(s, slow, w.gradients)
            for (s, w), slow in zip(pairs, self.slow, strict=True)
        )
        self._compiled_greedy = backend.compile(self._greedy)
        self._compiled_taken = backend.compile(self._taken)
        self._compiled_target = backend.compile(self._target, shared=3)
        self._compiled_ascent = backend.compile(self._ascent, shared=1)
        self._compiled_regression = backend.compile(self._regression)
        self._compiled_follow = backend.compile(self._follow, shared=1)

    def begin(self, numbers: Array) -> None:
        super().begin(numbers)
        self.policy_settings[...] = self.adam_settings
        self.policy_settings[..., 0] *= self.numbers.column("loss.policy_lr_scale")

    def _pair(self, observations: Array, actions: tuple[Array]) -> Array:
        return self.backend.xp.concatenate([observations, *actions], -1)

    def _greedy(self, outputs: Tensor) -> tuple[Tensor]:
        return (self.head.for_env(self.head.greedy(outputs)),)

    def _taken(self, packed: Tensor) -> tuple[Tensor]:
        return (self.head.for_env(packed[..., :-FACTS]),)

    def estimate(self, batch: Trajectories, learning: bool) -> Samples:
        observations, facts, reached = map(as_samples, batch)
        after = self.next_inputs(observations, reached, batch.facts.shape[2])
        action = self._compiled_greedy(self.slow_policy.predict(after))
        next_values = self.slow_critic.predict(self._pair(after, action))
        shared = self.numbers.array, self.rewards.scale, self.gain
        return Samples(observations, facts, *self._compiled_target(*shared, next_values, facts))

    def _target(
        self, numbers: Tensor, scale: Tensor, gain: Tensor, next_values: Tensor, packed: Tensor
    ) -> tuple[Tensor]:
        """r + gamma Q'(s', policy'(s')), from the slow copies of both networks."""
        facts = Facts.of(packed)
        reward, unused = self.scaled(facts.reward, scale, gain), torch.zeros_like(facts.reward)
        steps = Steps(reward, unused, next_values[..., 0], unused, facts.terminated, unused)
        target = steps.backup(self.numbers.named(numbers)["gamma"])
        return (torch.stack([unused, target, unused], -1),)

    def backward(self, samples: Samples, estimated_now: bool) -> Array:
        observations, facts, estimates = samples
        outputs = self.policy.forward(observations)
        own_values = self.critic.forward(self._pair(observations, self._compiled_greedy(outputs)))
        slope = self.critic.input_gradient(self.backend.xp.ones_like(own_values))
        slope = slope[..., self.layout.features :] + 0
        self.policy.backward(*self._compiled_ascent(self.numbers.array, outputs, slope, facts))

        values = self.critic.forward(self._pair(observations, self._compiled_taken(facts)))
        d_values, statistics = self._compiled_regression(values, own_values, estimates)
        self.critic.backward(d_values)
        return statistics

    def _ascent(
        self, numbers: Tensor, outputs: Tensor, slope: Tensor, packed: Tensor
    ) -> tuple[Tensor, ...]:
        """The gradient of -weight Q(s, policy(s)), given Q's slope in the action."""
        clock = Facts.of(packed).clock
        weight = self.state_weight(clock, self.numbers.named(numbers)["gamma"])
        share = (weight / total(torch.ones_like(clock)))[..., None]
        outputs = outputs.clone().requires_grad_()
        return torch.autograd.grad(self.head.greedy(outputs), outputs, -share * slope)

    def _regression(
        self, values: Tensor, own_values: Tensor, estimates: Tensor
    ) -> tuple[Tensor, Tensor]:
        value, target = values[..., 0], estimates[..., 1]
        d_value = 2 * (value - target) / total(torch.ones_like(value))
        estimates = torch.stack([estimates[..., 0], target, target - value], -1)
        shown = [-own_values[..., 0], *critic_statistics(value, estimates)]
        return d_value[..., None], torch.stack([mean(x) for x in shown], -1)

    def step(self) -> None:
        self.weights.step(self.policy_settings, self.moving)
        self.critic_weights.step(self.adam_settings, self.moving)
        for slow, weights in zip(self.slow, (self.weights, self.critic_weights), strict=True):
            self._compiled_follow(self.numbers.array, slow, weights.values)

    def _follow(self, numbers: Tensor, slow: Tensor, values: Tensor) -> tuple[()]:
        slow += self.numbers.named(numbers)["loss.polyak"] * (values - slow)
        return ()

    def arrays(self) -> dict[str, Any]:
        slow = dict(zip(("policy", "critic"), self.slow, strict=True))
        return super().arrays() | {"critic_weights": self.critic_weights.arrays(), "slow": slow}
