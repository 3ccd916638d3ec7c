"""`env=tokens`: the policy reads a prompt token by token, and then writes its answer.

An observation is the latest token. The end token, which is the number `symbols`, closes the prompt
and the answer. While the prompt is read, the mask allows only that token, so there is no choice.
"""

from numbers import Real
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from statewise.envs.simulators import Simulators, fault
from statewise.envs.token_tasks import TokenTask, make_task
from statewise.errors import EnvError
from statewise.generators import OwnGenerators
from statewise.networks.spaces import Layout
from statewise.spec import Env


def layout_of_task(task: TokenTask) -> Layout:
    tokens = Discrete(task.symbols + 1)
    plain = Layout.of(tokens, tokens)
    return Layout(plain.observation, plain.action, masked=True)


class TokenSimulators(Simulators):
    """A copy idles after its episode, so it trains only in groups."""

    max_steps: int

    def __init__(self, settings: Env, layout: Layout, copies: int, seed: int = 0) -> None:
        super().__init__(settings, layout, copies)
        with OwnGenerators(seed):
            self.task = make_task(settings)
        self.end, self.max_steps = self.task.symbols, 2 * self.task.length + 1
        self.prompts: list[list[int]] = []
        self.answers: list[list[int]] = []
        self._tokens = np.zeros((copies, self.max_steps + 2), np.int64)
        self._lengths = np.zeros(copies, np.int64)  # Of the prompts.
        self._going = np.zeros(copies, bool)
        self._time = 0
        # A row for each token as the prompt is read, and then one for each as the policy chooses.
        hot = np.eye(self.end + 1, dtype=np.float32)
        masks = np.broadcast_to(hot[-1], hot.shape), np.ones_like(hot)
        self._rows = np.stack([np.concatenate([hot, mask], 1) for mask in masks])

    def start_groups(self, rng: np.random.Generator, size: int) -> None:
        self._rng = rng
        self._begin([x for x in self._draw(rng, self.copies // size) for _ in range(size)])

    def start_evaluation(self, seed: int, episodes: range) -> None:
        rng = np.random.default_rng([seed, episodes.start, 1])
        self._begin(self._draw(rng, self.copies))
        self._going[len(episodes) :] = False

    def _draw(self, rng: np.random.Generator, count: int) -> list[list[int]]:
        own = np.random.default_rng(rng.integers(2**63))
        try:
            with OwnGenerators(int(own.integers(2**63))):
                prompts = [np.asarray(self.task.prompt(own)).tolist() for _ in range(count)]
        except (Exception, SystemExit) as error:
            raise fault(error, "as it drew a prompt") from error
        for prompt in prompts:
            fits = isinstance(prompt, list) and len(prompt) <= self.task.length
            if not (fits and all(type(x) is int and 0 <= x < self.end for x in prompt)):
                raise EnvError(
                    f"The task drew the prompt {prompt}. A prompt is a list of at most "
                    f"{self.task.length} whole numbers from 0 to {self.end - 1}"
                )
        return prompts

    def _begin(self, prompts: list[list[int]]) -> None:
        self.prompts, self.answers, self._time = prompts, [[] for _ in prompts], 0
        self._tokens.fill(self.end)
        self._going.fill(True)
        for index, prompt in enumerate(prompts):
            self._tokens[index, : len(prompt)], self._lengths[index] = prompt, len(prompt)
        self._observe()

    def _observe(self) -> None:
        chooses = (self._time >= self._lengths).astype(int)
        self.observation[...] = self._rows[chooses, self._tokens[:, self._time]]

    def step(self) -> None:
        self._begin_step()
        writing, token = self._going & (self._time >= self._lengths), self.action[:, 0]
        self._time = min(self._time + 1, self.max_steps + 1)
        self._tokens[writing, self._time] = token[writing]
        is_full = self._time - self._lengths > self.task.length
        ended = writing & ((token == self.end) | is_full)
        self.reward.fill(0)
        for index in np.flatnonzero(ended).tolist():
            self.reward[index] = self._reward(index)
        self._going &= ~ended
        self.terminated[...] = ~self._going
        self._observe()
        self.next_observation[...] = self.observation

    def _reward(self, index: int) -> float:
        prompt = self.prompts[index]
        answer = self._tokens[index, len(prompt) + 1 : self._time + 1].tolist()
        self.answers[index] = answer = answer[:-1] if answer[-1] == self.end else answer
        try:
            reward = self.task.reward(list(prompt), list(answer))
        except (Exception, SystemExit) as error:
            raise fault(error, f"for the prompt {prompt} and the answer {answer}") from error
        if not (isinstance(reward, float | Real | np.bool_) and 0 <= reward <= 1):
            raise EnvError(
                f"The task's reward should be from 0 to 1, and it was {reward!r} for the prompt "
                f"{prompt} and the answer {answer}"
            )
        return float(reward)

    def save(self) -> dict[str, Any]:
        """Between generations, the next prompts have been drawn and no step has been taken."""
        return {"steps": self._steps, "prompts": self.prompts, "actions": []}

    def restore(self, saved: dict[str, Any], observation: np.ndarray) -> list[int]:
        self._steps = saved["steps"]
        self._begin(saved["prompts"])
        return []

    def close(self) -> None:
        """It holds nothing."""
