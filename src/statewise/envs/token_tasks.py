"""Tasks for `env=tokens`: a way to draw prompts, and a reward for an answer."""

from typing import Any

import numpy as np

from statewise.errors import UserError, nearest
from statewise.plugins import locate_subclass
from statewise.spec import Env

MAX_LENGTH, MAX_SYMBOLS = 256, 1000


class TokenTask:
    """Prompts and answers are lists of symbols, which are the numbers below `symbols`.

    A prompt has at most `length` of them. An answer is cut after one more than that.
    """

    def __init__(self, symbols: int, length: int) -> None:
        self.symbols, self.length = symbols, length

    def prompt(self, rng: np.random.Generator) -> list[int]:
        raise NotImplementedError

    def reward(self, prompt: list[int], answer: list[int]) -> float:
        """From 0 to 1. The answer is without its end token."""
        raise NotImplementedError


class _OneRightAnswer(TokenTask):
    def __init__(self, symbols: int, length: int, reward: str) -> None:
        super().__init__(symbols, length)
        if reward not in (kinds := ("exact", "per_token")):
            raise UserError(f"env.kwargs.reward={reward}: {nearest(str(reward), kinds)}")
        self.is_exact = reward == "exact"

    def prompt(self, rng: np.random.Generator) -> list[int]:
        return rng.integers(self.symbols, size=rng.integers(1, self.length + 1)).tolist()

    def solve(self, prompt: list[int]) -> list[int]:
        raise NotImplementedError

    def reward(self, prompt: list[int], answer: list[int]) -> float:
        """For each right token, it is their share of the right answer, with its end token."""
        right = self.solve(prompt)
        if self.is_exact:
            return float(answer == right)
        matches = sum(x == y for x, y in zip(answer, right, strict=False))
        return (matches + (len(answer) == len(right))) / (len(right) + 1)


class Copy(_OneRightAnswer):
    def solve(self, prompt: list[int]) -> list[int]:
        return prompt


class Reverse(_OneRightAnswer):
    def solve(self, prompt: list[int]) -> list[int]:
        return prompt[::-1]


class Sort(_OneRightAnswer):
    def solve(self, prompt: list[int]) -> list[int]:
        return sorted(prompt)


class Add(_OneRightAnswer):
    """Two numbers in base `symbols`, with one more symbol between them. Units come first."""

    def __init__(self, symbols: int, length: int, reward: str) -> None:
        super().__init__(symbols + 1, length, reward)
        self.base = self.plus = symbols
        if length < 3:
            raise UserError("A sum takes an env.kwargs.length of at least 3.")

    def prompt(self, rng: np.random.Generator) -> list[int]:
        digits = rng.integers(1, (self.length - 1) // 2 + 1)
        first, second = rng.integers(self.base, size=(2, digits)).tolist()
        return [*first, self.plus, *second]

    def solve(self, prompt: list[int]) -> list[int]:
        digits, total, carry = len(prompt) // 2, [], 0
        for first, second in zip(prompt[:digits], prompt[digits + 1 :], strict=True):
            carry, digit = divmod(first + second + carry, self.base)
            total.append(digit)
        return [*total, carry] if carry else total


TASKS = {"copy": Copy, "reverse": Reverse, "sort": Sort, "add": Add}


def make_task(settings: Env) -> TokenTask:
    options: dict[str, Any] = dict(settings.kwargs)
    name = str(options.pop("task", None))
    for key, least, most in (("symbols", 2, MAX_SYMBOLS), ("length", 1, MAX_LENGTH)):
        if type(options.get(key)) is not int or not least <= options[key] <= most:
            raise UserError(f"env.kwargs.{key} should be a whole number from {least} to {most:,}.")
    if settings.wrappers or settings.id:
        raise UserError(f"env={settings.name} has no id or wrappers.")
    kind: type[TokenTask]
    if "." in name:
        kind = locate_subclass(name, TokenTask, "env.kwargs.task")
    elif name in TASKS:
        kind, options = TASKS[name], {"reward": "per_token"} | options
    else:
        raise UserError(f"env.kwargs.task={name}: {nearest(name, TASKS)}")
    try:
        return kind(**options)
    except (TypeError, ValueError) as error:
        raise UserError(f"Cannot make env.kwargs.task={name} from env.kwargs: {error}") from error
