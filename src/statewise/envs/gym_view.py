"""A tensor environment behind Gymnasium's interface, for other libraries and for videos."""

from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from statewise.envs.masks import METHOD
from statewise.envs.rocket_car import RocketCar
from statewise.envs.tensor import TensorEnv
from statewise.networks.spaces import MASK


class GymView(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012

    def __init__(self, env: TensorEnv, render_mode: str | None = None) -> None:
        self.tensor_env, self.render_mode = env, render_mode
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.states: list[Tensor] = []

    def _noise(self, features: int) -> Tensor:
        return torch.from_numpy(self.np_random.random(features, np.float32))

    def _observation(self, seen: Tensor) -> Any:
        space = self.observation_space
        return np.array(seen.numpy(), space.dtype).reshape(space.shape or ())[()]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        state, seen = self.tensor_env.reset(self._noise(self.tensor_env.reset_noise))
        self.states = [state]
        return self._observation(seen), self._info()

    def _info(self) -> dict[str, Any]:
        method = getattr(self.tensor_env, METHOD, None)
        return {MASK: method(self.states[-1]).numpy()} if method else {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        env, chosen = self.tensor_env, torch.tensor(np.ravel(action), dtype=torch.float32)
        state, seen, reward, ended = env.step(self.states[-1], chosen, self._noise(env.step_noise))
        self.states.append(state)
        truncated = len(self.states) > env.max_steps
        return self._observation(seen), float(reward), bool(ended), truncated, self._info()

    def render(self) -> Any:
        return self.tensor_env.render(torch.stack(self.states)) if self.render_mode else None


def rocket_car(render_mode: str | None = None) -> GymView:
    """`statewise:RocketCar-v0`"""
    return GymView(RocketCar(), render_mode)


rocket_car.metadata = GymView.metadata  # type: ignore[attr-defined]  # gymnasium.make looks here.
