"""What a run's simulators share, however they are stepped: arrays, checks and episodes' ends."""

from typing import Any

import numpy as np

from statewise.envs.observations import empty_rows, observation_writer
from statewise.errors import EnvError, RunError, describe
from statewise.networks.spaces import Layout
from statewise.spec import Env


class Simulators:
    """Fill `action`, call `step`, and read the other arrays. All are only ever changed in place.

    Use one instance for training and another for evaluation.
    """

    has_dummy_steps = False  # Whether a copy spends the step after an episode's end on its reset.
    max_steps: int | None = None  # Of an episode, if it is known.

    def __init__(self, settings: Env, layout: Layout, copies: int) -> None:
        self.settings, self.layout, self.copies = settings, layout, copies
        self.action = np.zeros((copies, layout.action.size), layout.action.dtype)
        self.observation = empty_rows(layout, copies)
        self.next_observation = empty_rows(layout, copies)  # Before any reset.
        self.reward = np.zeros(copies, np.float32)
        self.terminated = np.zeros(copies, np.float32)
        self.truncated = np.zeros(copies, np.float32)
        self.notes: list[str] = []

        self._write = observation_writer(layout)
        self._rng: np.random.Generator | None = None  # None in evaluation.
        self._steps = 0
        self._infos: list[dict[str, float]] = []
        self._unshaped_returns: list[float] = []

    def start(self, rng: np.random.Generator) -> None:
        """Begin training episodes. Their seeds, and those of all later ones, come from `rng`."""
        raise NotImplementedError

    def start_groups(self, rng: np.random.Generator, size: int) -> None:
        """Each copy plays one episode and then idles. Each `size` in a row share their start."""
        raise NotImplementedError

    def start_evaluation(self, seed: int, episodes: range) -> None:
        """Each copy plays one of these episodes. Episode 0 begins a new evaluation."""
        raise NotImplementedError

    def step(self) -> None:
        raise NotImplementedError

    def take_dummies(self) -> np.ndarray:
        """With `has_dummy_steps`, which of the [steps, copies] since the last call were dummies."""
        raise NotImplementedError

    def take_infos(self) -> list[dict[str, float]]:
        """The numbers in the last `info` of each episode that has ended since the last call."""
        infos, self._infos = self._infos, []
        return infos

    def take_unshaped_returns(self) -> list[float] | None:
        """Likewise, their returns beneath `env.wrappers`. None if there are no wrappers."""
        returns, self._unshaped_returns = self._unshaped_returns, []
        return returns if self.settings.wrappers else None

    def unfinished_unshaped_returns(self) -> list[float]:
        """The same so far for episodes still going, such as those that an evaluation cuts short."""
        raise NotImplementedError

    def save(self) -> dict[str, Any]:
        """Plain data, and under `actions` a list of arrays."""
        raise NotImplementedError

    def restore(self, saved: dict[str, Any], observation: np.ndarray) -> list[int]:
        """After `start`, once its stream has been restored. Returns the copies that began anew."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def _begin_step(self) -> None:
        if self.action.dtype.kind == "f" and not np.isfinite(self.action).all():
            raise RunError("Training diverged: an action is not finite")
        self._steps += 1

    def _check_finite(self) -> None:
        for name, values in (("observation", self.next_observation), ("reward", self.reward)):
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                where = self._this_step()
                raise EnvError(f"The environment's {name} was a NaN or an infinity {where}")

    def _this_step(self) -> str:
        if self._rng is None:
            return f"at step {self._steps:,} of an evaluation episode"
        return f"at step {self._steps:,} of one of its copies"


def fault(error: BaseException, when: str) -> EnvError:
    if isinstance(error, RunError):
        return EnvError(f"{error}, {when}")
    return EnvError(f"The environment raised {describe(error)} {when}")
