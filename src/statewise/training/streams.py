"""Random numbers, keyed by (seed, purpose) and never by a member's place in a population."""

import json
from collections.abc import Sequence

import numpy as np

# Append only: a purpose's position is part of its key.
PURPOSES = ("policy", "critic", "env", "action", "replay", "order", "labels")


def stream(seed: int, purpose: str, *rest: int) -> np.random.Generator:
    key = PURPOSES.index(purpose), *rest
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


class Streams:
    """The streams that a population goes on drawing from: a list for each purpose."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self._all = {
            purpose: [stream(seed, purpose) for seed in seeds]
            for purpose in ("env", "action", "replay", "order")
        }
        self.env, self.action, self.replay, self.order = self._all.values()

    def save(self, member: int) -> str:
        return json.dumps({key: x[member].bit_generator.state for key, x in self._all.items()})

    def restore(self, member: int, saved: str) -> None:
        for purpose, state in json.loads(saved).items():
            self._all[purpose][member].bit_generator.state = state
