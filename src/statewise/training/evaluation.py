"""Scores a policy on episodes that are the same for every run, and every time."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from statewise import spec
from statewise.backends.eager import Backend, Stage
from statewise.envs.vector import VectorEnv, nan_if_not_finite
from statewise.networks.policy import Policy
from statewise.streams import seed_globals, stream

STRIDE = 50  # Steps between looks at whether any episode is still going.


class Evaluation(NamedTuple):
    score: float  # The mean undiscounted return, beneath any wrappers.
    infos: dict[str, float]  # Means of the numbers in the episodes' last `info`.
    cut_short: bool  # Whether an episode reached `eval.max_steps`.


class Evaluator:
    """Plays `episodes` in rounds, one in each copy of the environment."""

    def __init__(
        self, policy: Policy, envs: VectorEnv, episodes: int, settings: spec.Eval, backend: Backend
    ) -> None:
        self.policy, self.envs, self.episodes = policy, envs, episodes
        self.seed, self.max_steps, self.sample = settings.seed, settings.max_steps, settings.sample
        self.max_steps = min(self.max_steps, envs.max_steps or self.max_steps)
        device = envs.observe().device
        self.earned = torch.zeros(envs.copies, device=device)
        self.going = torch.zeros(envs.copies, dtype=torch.bool, device=device)
        size = policy.network.state_size
        self.state = torch.zeros(envs.copies, size, device=device) if size else None

        def stage(steps: int) -> Stage:
            features = policy.size, envs.noise_features
            noises = (torch.zeros(steps, envs.copies, x, device=device) for x in features)
            return backend.stage("evaluation", self._step, *noises)

        lengths = {min(STRIDE, self.max_steps), self.max_steps % STRIDE or STRIDE}
        self._stages = {steps: stage(steps) for steps in lengths}

    def evaluate(self) -> Evaluation:
        returns: list[float] = []
        infos: list[dict[str, float]] = []
        cut_short = False
        seed_globals(self.earned.device.type, self.seed, 0, 0, 0)
        for first in range(0, self.episodes, self.envs.copies):
            episodes = range(first, min(first + self.envs.copies, self.episodes))
            self._play(episodes)
            endings = self.envs.take_endings(unfinished=True)
            returns += endings.unshaped_returns or self.earned[: len(episodes)].tolist()
            infos += endings.infos
            cut_short |= bool(self.going.any())
        return Evaluation(float(np.mean(returns)), means(infos), cut_short)

    def _play(self, episodes: range) -> None:
        env_rng = np.random.default_rng([self.seed, episodes.start])
        action_rng = stream(self.seed, "action", episodes.start, 0)
        self.envs.start_evaluation(self.seed, episodes, env_rng)
        self.earned.zero_()
        self.going.fill_(True)
        if self.state is not None:
            self.state.zero_()
        for done in range(0, self.max_steps, STRIDE):
            stage = self._stages[min(STRIDE, self.max_steps - done)]
            action_noise, env_noise = stage.sequences
            if self.sample:
                action_noise.copy_(self.policy.noise(action_rng, *action_noise.shape[:2]))
            env_noise.copy_(torch.from_numpy(env_rng.random(env_noise.shape, np.float32)))
            stage()
            if not self.going.any():
                break

    @torch.no_grad()
    def _step(self, action_noise: Tensor, env_noise: Tensor) -> None:
        before = None if self.state is None else self.state.clone()
        pi, after = self.policy.step(self.policy.normalizer(self.envs.observe()), before)
        if self.state is not None and after is not None:
            self.state.copy_(after)
        action = pi.sample(action_noise) if self.sample else pi.mode()
        transition = self.envs.step(self.policy.to_env(action), env_noise)
        # A discrete policy would turn an observation that is not finite into an ordinary action.
        fault = nan_if_not_finite(transition.next_observation, transition.reward)
        self.earned += torch.where(self.going, transition.reward + fault, 0)
        self.going &= (transition.terminated + transition.truncated) == 0


def means(infos: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """For each name, over the episodes that have it."""
    names = dict.fromkeys(name for info in infos for name in info)
    return {name: fmean(info[name] for info in infos if name in info) for name in names}
