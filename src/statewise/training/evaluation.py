"""Greedy evaluation, on episodes that are the same for every member and every time."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from statewise.backends.base import Backend
from statewise.envs.copies import Copies
from statewise.spec import Eval
from statewise.training.learner import Learner

STRIDE = 50  # Steps between looks at whether any episode is still going.


class Evaluator:
    """Plays `episodes` in rounds, on `copies` environments for each member."""

    def __init__(
        self,
        make_copies: Callable[[int], Copies],
        copies: int,
        episodes: int,
        settings: Eval,
        learner: Learner,
        backend: Backend,
    ) -> None:
        self.envs, self.copies, self.episodes = make_copies(copies), copies, episodes
        self.settings, self.learner, self.backend = settings, learner, backend
        self.cut_short: set[int] = set()  # Members with an episode that reached `max_steps`.
        self._compiled_greedy = backend.compile(self._greedy)
        self._compiled_add = backend.compile(self._add)

    def scores(self) -> np.ndarray:
        """Each member's mean undiscounted return."""
        rounds = [
            self._play(range(first, min(first + self.copies, self.episodes)))
            for first in range(0, self.episodes, self.copies)
        ]
        return np.concatenate(rounds, 1).mean(1, dtype=np.float64)

    def _play(self, episodes: range) -> np.ndarray:
        envs, learner, backend = self.envs, self.learner, self.backend
        envs.start_evaluation(self.settings.seed, episodes)
        earned = backend.zeros(*envs.observations.shape[:2])
        going = earned + 1
        for first in range(0, self.settings.max_steps, STRIDE):
            for noise in backend.array(envs.draw(min(STRIDE, self.settings.max_steps - first))):
                outputs = learner.policy.predict(learner.observations(envs.observations))
                _, outcome = envs.step(self._compiled_greedy(outputs)[0], noise)
                self._compiled_add(earned, going, outcome)
            if not going.any():
                break
        self.cut_short.update(np.flatnonzero(backend.numpy(going).any(1)).tolist())
        return backend.numpy(earned)[:, : len(episodes)]

    def _greedy(self, outputs: Tensor) -> tuple[Tensor]:
        head = self.learner.head
        return (head.for_env(head.greedy(outputs)),)

    def _add(self, earned: Tensor, going: Tensor, outcome: Tensor) -> tuple[()]:
        reward, terminated, truncated = outcome.unbind(-1)
        earned += torch.where(going > 0, reward, 0)
        going *= (1 - terminated) * (1 - truncated)
        return ()
