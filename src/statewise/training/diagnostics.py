"""Figures about a policy on a tensor environment that need more than its own experience."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from statewise.algorithms import Algorithm, Batch
from statewise.algorithms.rewards import Rewards
from statewise.envs.tensor import TensorEnv
from statewise.envs.vector import TensorVectorEnv
from statewise.errors import UserError
from statewise.networks.distributions import Categorical
from statewise.networks.features import encode
from statewise.networks.spaces import Layout
from statewise.streams import stream
from statewise.training.environments import Environments
from statewise.training.rollout import Actor
from statewise.training.updating import normalized

EPISODES = 16  # Whose labels are checked.
PROBES = 64  # Steps whose true advantage is estimated by rollouts, where it cannot be solved for.
ROLLOUTS = 32  # From each of those steps, both with the action that was taken and without.


@torch.no_grad()
def diagnose(
    algorithm: Algorithm, rewards: Rewards, envs: Environments, generation: int
) -> dict[str, float]:
    """The environment's exact metrics, and if asked the share of right labels."""
    env, spec = envs.tensor_env, envs.spec
    if env is None or not sees_only_the_state(algorithm):
        return {}
    behaviour = partial(_behaviour, algorithm, envs.layout)
    metrics = env.exact_metrics(behaviour, spec.criterion, spec.discount, spec.entropy.temperature)
    if spec.eval.labels:
        labels = _Labels(algorithm, rewards, envs, env, stream(spec.seed, "labels", generation))
        metrics = metrics | {"label_accuracy": labels.accuracy()}
    return metrics


def sees_only_the_state(algorithm: Algorithm) -> bool:
    """Whether an observation alone gives the policy's distribution, as these figures assume."""
    return not (algorithm.state_sizes or algorithm.policy.masked)


def _behaviour(algorithm: Algorithm, layout: Layout, observations: Tensor) -> Tensor:
    policy = algorithm.policy
    pi = policy(policy.normalizer(encode(layout.observation, [observations.float()])))
    if isinstance(pi, Categorical) and algorithm.is_greedy:
        return one_hot(pi.mode()[..., 0], policy.counts[0]).double()
    if isinstance(pi, Categorical):
        choices = zip(pi.logits.double().softmax(-1).unbind(-2), policy.counts, strict=True)
        return torch.cat([probabilities[..., :count] for probabilities, count in choices], -1)
    return policy.to_env(pi.mode())


class _Labels:
    """Acts in eager PyTorch, with copies and a random stream apart from training's."""

    def __init__(
        self,
        algorithm: Algorithm,
        rewards: Rewards,
        envs: Environments,
        env: TensorEnv,
        rng: np.random.Generator,
    ) -> None:
        self.algorithm, self.rewards, self.env, self.rng = algorithm, rewards, env, rng
        self.spec, self.layout = envs.spec, envs.layout
        self.horizon = min(env.max_steps, self.spec.eval.max_steps)

    def _envs(self, copies: int) -> TensorVectorEnv:
        return TensorVectorEnv(self.env, self.layout, copies, self.spec.device)

    def _noises(self, envs: TensorVectorEnv, copies: int) -> list[Tensor]:
        for_env = torch.from_numpy(self.rng.random((copies, envs.noise_features), np.float32))
        for_policy = self.algorithm.policy.noise(self.rng, copies)
        return [for_policy.to(self.spec.device), for_env.to(self.spec.device)]

    def accuracy(self) -> float:
        """How often the estimator's sign on fresh episodes is that of the true advantage."""
        episodes = self._episodes()
        batch = normalized(episodes, self.algorithm).replace(reward=self.rewards(episodes.reward))
        estimated = self.algorithm.targets(batch).get("advantage")
        if estimated is None:
            raise UserError("eval.labels needs an algorithm whose targets include `advantage`.")
        picks = episodes.in_first_episode.nonzero()
        if hasattr(self.env, "exact_advantages"):
            true = self._solved(self.env, episodes.map(lambda field: field[tuple(picks.T)]))
        else:
            picks = picks[self.rng.choice(len(picks), PROBES)]
            true = self._sampled(episodes.map(lambda field: field[tuple(picks.T)]))
        matters = true.abs() > 1e-9  # An action that is as good as the policy has no right label.
        return float((estimated[tuple(picks.T)].sign() == true.sign())[matters].float().mean())

    def _episodes(self) -> Batch:
        envs = self._envs(EPISODES)
        envs.start(self.rng)
        actor = Actor(self.algorithm, envs)
        steps: list[dict[str, Tensor]] = []
        going = torch.ones(EPISODES, dtype=torch.bool, device=self.spec.device)
        while len(steps) < self.horizon and going.any():
            noises = self._noises(envs, EPISODES)
            before = {"state": envs.state.clone(), "noise": noises[0], "in_first_episode": going}
            steps.append(before | actor.step(*noises))
            going = going & (steps[-1]["terminated"] + steps[-1]["truncated"] == 0)
        return Batch(**{name: torch.stack([step[name] for step in steps], 1) for name in steps[0]})

    def _solved(self, env: Any, steps: Batch) -> Tensor:
        spec, states = self.spec, torch.arange(env.observation_space.n, device=self.spec.device)
        probabilities = _behaviour(self.algorithm, self.layout, states[:, None])
        table = env.exact_advantages(
            probabilities, spec.criterion, spec.discount, spec.entropy.temperature
        )
        return table[steps.observation.argmax(-1), steps.action[:, 0]]

    def _sampled(self, steps: Batch) -> Tensor:
        """Q - V, by pairs of rollouts that share all their noise but that of the first action."""
        count, envs = PROBES * ROLLOUTS, self._envs(2 * PROBES * ROLLOUTS)
        steps = steps.map(lambda field: field.repeat_interleave(ROLLOUTS, 0))
        envs.state.copy_(steps.state.repeat(2, 1))
        envs.observation.copy_(steps.observation.repeat(2, 1))
        actor = Actor(self.algorithm, envs)
        earned, weight = torch.zeros_like(actor.earned), torch.ones_like(actor.earned)
        for t in range(self.horizon):
            action_noise, env_noise = (x.repeat(2, 1) for x in self._noises(envs, count))
            if t == 0:
                action_noise[:count] = steps.noise
            step = Batch(**actor.step(action_noise, env_noise))
            reward = step.reward - self.spec.entropy.temperature * step.log_mu
            earned += torch.where(weight > 0, weight * reward, 0)
            weight *= self.spec.discount * (1 - step.terminated)
            if weight.max() < 1e-3:
                break
        taken, usual = earned.reshape(2, PROBES, ROLLOUTS).mean(-1)
        return taken - usual
