"""Gathers one trajectory from each copy of the environment, with the current policy."""

import numpy as np
import torch
from torch import Tensor

from statewise.algorithms import Algorithm, Batch
from statewise.algorithms.rewards import Rewards
from statewise.backends.eager import Backend, Stage
from statewise.envs.vector import VectorEnv, nan_if_not_finite
from statewise.errors import EnvError
from statewise.streams import Streams

# Rewards are scaled by the spread of a discounted sum. This keeps it finite if gamma is 1.
LARGEST_GAMMA = 0.999


class Actor:
    """Takes one step in every copy, and follows their episodes."""

    def __init__(self, algorithm: Algorithm, envs: VectorEnv) -> None:
        self.algorithm, self.envs = algorithm, envs
        device = envs.observe().device
        self.timestep = torch.zeros(envs.copies, dtype=torch.int32, device=device)
        self.earned = torch.zeros(envs.copies, device=device)
        self.discounted = torch.zeros(envs.copies, device=device)
        sizes = algorithm.state_sizes.items()
        self.states = {name: torch.zeros(envs.copies, x, device=device) for name, x in sizes}

    @torch.no_grad()
    def step(self, action_noise: Tensor, env_noise: Tensor) -> dict[str, Tensor]:
        """A batch's fields, and with an underscore the episode's sums so far."""
        policy, observation = self.algorithm.policy, self.envs.observe()
        states = {name: state.clone() for name, state in self.states.items()}
        chosen = self.algorithm.act(policy.normalizer(observation), action_noise, **states)
        transition = self.envs.step(policy.to_env(chosen["action"]), env_noise)

        gamma = self.algorithm.hyperparameters["gamma"].clamp(max=LARGEST_GAMMA)
        timestep, earned = self.timestep.clone(), self.earned + transition.reward
        discounted = gamma * self.discounted + transition.reward
        ended = (transition.terminated + transition.truncated) > 0
        self.timestep.copy_(torch.where(ended, 0, timestep + 1))
        self.earned.copy_(torch.where(ended, 0, earned))
        self.discounted.copy_(torch.where(ended, 0, discounted))
        for name, state in self.states.items():
            state.copy_(torch.where(ended[:, None], 0, chosen[name]))
        for name in self.algorithm.unrecorded_states:
            del chosen[name], states[name]
        fields = {
            "observation": observation,
            **chosen,
            **states,  # As they were before this step.
            **transition._asdict(),
            "timestep": timestep,
        }
        return fields | {"_earned": earned, "_discounted": discounted}

    def episodes(self) -> dict[str, Tensor]:
        """What a checkpoint needs of the episodes in progress."""
        sums = {"timestep": self.timestep, "earned": self.earned, "discounted": self.discounted}
        return sums | self.states


class Rollout:
    actor_class = Actor

    def __init__(
        self, algorithm: Algorithm, rewards: Rewards, envs: VectorEnv, backend: Backend, steps: int
    ) -> None:
        self.actor, self.rewards, self.steps = self.actor_class(algorithm, envs), rewards, steps
        self._act = self._acting(backend, steps)
        self._count = backend.stage("counting episodes", self._tally)
        self.recorded = self._act.outputs  # Each [time, copies, ...]

    def _acting(self, backend: Backend, steps: int) -> Stage:
        envs, device = self.actor.envs, self.actor.earned.device
        features = self.actor.algorithm.policy.size, envs.noise_features
        noises = (torch.zeros(steps, envs.copies, x, device=device) for x in features)
        return backend.stage("acting", self.actor.step, *noises)

    def gather(self, streams: Streams) -> dict[str, float]:
        """Fill `recorded`, and return sums over the episodes that ended."""
        self._record(streams)
        self._count()
        return self._count.totals()

    def _record(self, streams: Streams) -> None:
        self._run(self._act, streams)

    def _run(self, acting: Stage, streams: Streams) -> None:
        action_noise, env_noise = acting.sequences
        action_noise.copy_(self.actor.algorithm.policy.noise(streams.action, *env_noise.shape[:2]))
        env_noise.copy_(torch.from_numpy(streams.env.random(env_noise.shape, np.float32)))
        acting()

    def _tally(self) -> dict[str, Tensor]:
        steps = Batch(**self.recorded)
        ended, alive = self._ends()
        steps.truncated[-1] = 1
        counted = None if alive is None else alive.flatten()
        self.rewards.returns.update(self.recorded["_discounted"].reshape(-1, 1), counted)
        return {
            "episodes": ended.sum(),
            "returns": (ended * self.recorded["_earned"]).sum(),
            "lengths": (ended * (steps.timestep + 1)).sum(),
            "terminations": steps.terminated.sum(),
            "nan_if_not_finite": nan_if_not_finite(steps.next_observation, steps.reward).sum(),
        }

    def _ends(self) -> tuple[Tensor, Tensor | None]:
        """1 at each step that ended an episode and, if some are padding, at each that is not."""
        return torch.maximum(self.recorded["terminated"], self.recorded["truncated"]), None

    def trajectories(self) -> Batch:
        """Views of the latest ones, with raw observations and rewards."""
        fields = {name: x for name, x in self.recorded.items() if not name.startswith("_")}
        if self.actor.envs.episode_steps == self.steps:
            fields["next_observation"] = fields["next_observation"][-1:]
        return Batch(**fields).map(lambda field: field.transpose(0, 1))

    def blame_environment(self, generation: int) -> None:
        """Raise if a number that is not finite came from the environment first, not the policy."""
        steps = Batch(**self.recorded).map(
            lambda field: field.isfinite().reshape(*field.shape[:2], -1).all(-1)
        )
        answered = steps.next_observation & steps.reward
        faulty = ~steps.observation | (steps.action & ~answered)
        first = int((faulty | ~steps.action).any(1).int().argmax())
        if faulty[first].any():
            raise EnvError(
                "The environment gave a NaN, an infinity or an observation outside its Discrete "
                f"space at step {generation * self.steps + first + 1:,} of one of its copies"
            )


class RolloutWithoutDummies(Rollout):
    """For a simulator that spends a step on each reset. Those steps are left out.

    It goes on until every copy has enough real steps. What the others do meanwhile is left out too.
    """

    def __init__(
        self, algorithm: Algorithm, rewards: Rewards, envs: VectorEnv, backend: Backend, steps: int
    ) -> None:
        super().__init__(algorithm, rewards, envs, backend, steps)
        self._act_once = self._acting(backend, 1)
        self.recorded = {}

    def _record(self, streams: Streams) -> None:
        self._run(self._act, streams)
        parts, is_real = [self._act.outputs], ~self.actor.envs.take_dummies()
        while is_real.sum(0).min() < self.steps:
            self._run(self._act_once, streams)
            parts.append({name: x.clone() for name, x in self._act_once.outputs.items()})
            is_real = np.concatenate([is_real, ~self.actor.envs.take_dummies()])
        times = torch.from_numpy(np.argsort(~is_real, axis=0, kind="stable")[: self.steps])
        copies = torch.arange(self.actor.envs.copies)
        for name in self._act.outputs:
            real = torch.cat([part[name] for part in parts])[times, copies]
            self.recorded.setdefault(name, real).copy_(real)
