"""A vectorised simulator as an ordinary environment, for `statewise play`."""

from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium

from statewise.envs.batched import EVALUATION_SEEDS, SEEDS, Batched, batch_of_one
from statewise.spec import Env


class OneCopy(gymnasium.Env):
    """It plays one episode at a time, and is made again for each."""

    def __init__(self, settings: Env, **extra: Any) -> None:
        self._make = partial(Batched, settings, 1, **extra)
        self.batched = self._make(seed=0)
        envs = self.batched.envs
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self.metadata, self.render_mode = dict(envs.metadata), extra.get("render_mode")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.close()
        self.batched = self._make(seed=(seed or 0) % SEEDS + EVALUATION_SEEDS)
        return self._own(*self.batched.reset())

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch = batch_of_one(self.action_space, action)
        seen, reward, terminated, truncated, info = self.batched.envs.step(batch)
        observation, own = self._own(seen, info)
        return observation, float(reward[0]), bool(terminated[0]), bool(truncated[0]), own

    def _own(self, seen: Any, info: Any) -> tuple[Any, dict[str, Any]]:
        return deepcopy(self.batched.observations(seen)[0]), self.batched.infos(info, True)[0]

    def render(self) -> Any:
        frames: Any = self.batched.envs.render()
        return frames[0]

    def close(self) -> None:
        self.batched.envs.close()
