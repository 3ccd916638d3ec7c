"""Figures about a policy on a tensor environment that need more than its own experience."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from statewise.advantages import Steps
from statewise.backends.eager import perceptron
from statewise.envs.tensor import TensorEnv
from statewise.networks.heads import Categorical
from statewise.networks.policy import Policy
from statewise.spec import Spec
from statewise.training.actor_critic import ActorCritic, estimate_with
from statewise.training.learner import Learner
from statewise.training.streams import stream

EPISODES = 16  # Whose labels are checked.
PROBES = 64  # Steps whose true advantage is estimated by rollouts, where it cannot be solved for.
ROLLOUTS = 32  # From each of those steps, both with the action that was taken and without.


def diagnose(
    env: TensorEnv, specs: Sequence[Spec], learner: Learner, generation: int, failed: Container[int]
) -> dict[str, np.ndarray]:
    """The exact metrics of `env`, which is on the CPU, and if asked the share of right labels."""
    metrics: dict[str, np.ndarray] = {}
    if type(env).exact_metrics is TensorEnv.exact_metrics and not specs[0].eval.labels:
        return metrics
    for member, spec in enumerate(specs):
        if member in failed:
            continue
        agent = _Agent(env, spec, learner, member, stream(spec.seed, "labels", generation))
        figures = env.exact_metrics(
            agent.behaviour, spec.criterion, spec.discount, spec.entropy.temperature
        )
        if spec.eval.labels:
            figures = figures | {"label_accuracy": agent.label_accuracy()}
        for name, value in figures.items():
            metrics.setdefault(name, np.full(len(specs), np.nan))[member] = value
    return metrics


class _Agent:
    """One member in eager PyTorch, with a random stream apart from training's."""

    def __init__(
        self, env: TensorEnv, spec: Spec, learner: Learner, member: int, rng: np.random.Generator
    ) -> None:
        self.env, self.spec, self.learner, self.member, self.rng = env, spec, learner, member, rng
        self.policy = Policy(learner.stored_policy(member))
        self.head = self.policy.head

    def behaviour(self, observations: Tensor) -> Tensor:
        outputs = self.policy.outputs(observations.float())
        if isinstance(self.head, Categorical):
            return torch.cat(self.head.log_probabilities(outputs.double()), -1).exp()
        return self.head.for_env(self.head.greedy(outputs))

    def label_accuracy(self) -> float:
        """How often the estimator's sign on fresh episodes is that of the true advantage."""
        state, seen = self.env.reset(self._noise(EPISODES, self.env.reset_noise))
        rows, going = [], torch.ones(EPISODES)
        for _ in range(min(self.env.max_steps, self.spec.eval.max_steps)):
            action, log_pi = self._act(seen)
            after, reached, reward, ended = self._step(state, action, log_pi)
            rows.append((state, seen, action, log_pi, reached, reward, ended, going))
            state, seen, going = after, reached, going * (1 - ended)
            if not going.any():
                break
        state, seen, action, log_pi, reached, reward, ended, real = (
            torch.stack(column, 1) for column in zip(*rows, strict=True)
        )
        estimated = self._estimate(seen, reached, reward, ended)
        picks = real.nonzero()
        if hasattr(self.env, "exact_advantages"):
            at = tuple(picks.T)
            true = self._solved(self.env, seen[at], action[at])
        else:
            at = tuple(picks[self.rng.choice(len(picks), PROBES)].T)
            true = self._sampled(state[at], seen[at], action[at], log_pi[at])
        matters = true.abs() > 1e-9  # An action that is as good as the policy has no right label.
        return float((estimated[at].sign() == true.sign())[matters].float().mean())

    def _noise(self, *shape: int) -> Tensor:
        return torch.from_numpy(self.rng.random(shape, np.float32))

    def _act(self, seen: Tensor, noise: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        outputs = self.policy.outputs(seen)
        noise = self.head.noise(self.rng, [len(seen)]) if noise is None else noise
        action = self.head.sample(outputs, self.policy.spread, torch.from_numpy(noise))
        return action, self.head.log_prob(outputs, self.policy.spread, action)

    def _step(
        self, state: Tensor, action: Tensor, log_pi: Tensor, noise: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        noise = self._noise(len(state), self.env.step_noise) if noise is None else noise
        state, seen, reward, ended = self.env.step(state, self.head.for_env(action), noise)
        return state, seen, reward - self.spec.entropy.temperature * log_pi, ended.float()

    def _estimate(self, seen: Tensor, reached: Tensor, reward: Tensor, ended: Tensor) -> Tensor:
        learner = self.learner
        assert isinstance(learner, ActorCritic)
        flat, scale, gain, numbers = (
            torch.from_numpy(learner.backend.numpy(array[self.member]))
            for array in (
                learner.weights.values,
                learner.rewards.scale,
                learner.gain,
                learner.numbers.array,
            )
        )
        value, next_value = (
            perceptron(learner.critic_shape, flat, self.policy.features(x)).reshape(reward.shape)
            for x in (seen, reached)
        )
        zero = torch.zeros_like(reward)
        steps = Steps(learner.scaled(reward, scale, gain), value, next_value, zero, ended, zero)
        return estimate_with(self.spec, learner.numbers.named(numbers), steps).advantage

    def _solved(self, env: Any, seen: Tensor, action: Tensor) -> Tensor:
        spec = self.spec
        probabilities = self.behaviour(torch.arange(env.observation_space.n)[:, None])
        table = env.exact_advantages(
            probabilities, spec.criterion, spec.discount, spec.entropy.temperature
        )
        return torch.as_tensor(table)[seen[:, 0].long(), action[:, 0].long()]

    def _sampled(self, state: Tensor, seen: Tensor, action: Tensor, log_pi: Tensor) -> Tensor:
        """Q - V by pairs of rollouts that share all their noise and differ in the first action."""
        count, gamma = PROBES * ROLLOUTS, self.spec.discount
        state, seen, action, log_pi = (
            x.repeat_interleave(ROLLOUTS, 0) for x in (state, seen, action, log_pi)
        )
        other, other_log_pi = self._act(seen)
        action, log_pi = torch.cat([action, other]), torch.cat([log_pi, other_log_pi])
        state = state.repeat(2, 1)
        earned, weight = torch.zeros(2 * count), torch.ones(2 * count)
        for _ in range(min(self.env.max_steps, self.spec.eval.max_steps)):
            noise = self._noise(count, self.env.step_noise).repeat(2, 1)
            state, seen, reward, ended = self._step(state, action, log_pi, noise)
            earned += torch.where(weight > 0, weight * reward, 0)
            weight *= gamma * (1 - ended)
            if weight.max() < 1e-3:
                break
            action, log_pi = self._act(seen, np.tile(self.head.noise(self.rng, [count]), (2, 1)))
        taken, usual = earned.reshape(2, PROBES, ROLLOUTS).mean(-1)
        return taken - usual
