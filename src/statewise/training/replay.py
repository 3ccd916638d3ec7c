"""A ring of each member's latest trajectories."""

from collections.abc import Sequence

import numpy as np

from statewise.backends.base import Array, Backend
from statewise.spec import Replay as Settings
from statewise.training.batch import Trajectories


class Replay:
    def __init__(self, settings: Settings, backend: Backend, like: Trajectories) -> None:
        self.backend, self.sample = backend, settings.sample
        self.size = settings.size if settings.sample else 0
        self.stored = Trajectories(*(backend.zeros(len(x), self.size, *x.shape[2:]) for x in like))
        self.added = 0

    @property
    def held(self) -> int:
        return min(self.added, self.size)

    def arrays(self) -> dict[str, Array]:
        return {name: array[:, : self.held] for name, array in self.stored._asdict().items()}

    def draw(self, streams: Sequence[np.random.Generator], fresh: int) -> np.ndarray:
        """Which trajectories each member replays. An empty ring offers the `fresh` ones."""
        if not self.sample:
            return np.zeros((len(streams), 0), np.int64)
        held = self.held or min(fresh, self.size)
        return np.stack([rng.choice(held, self.sample, held < self.sample) for rng in streams])

    def reserve(self, count: int) -> np.ndarray:
        """The slots, oldest first, that the next `count` trajectories will replace."""
        count = min(count, self.size)
        slots = np.arange(self.added, self.added + count) % max(self.size, 1)
        self.added += count
        return slots

    def add(self, fresh: Trajectories, slots: Array) -> None:
        if self.size:
            for stored, array in zip(self.stored, fresh, strict=True):
                stored[:, slots] = array[:, : len(slots)]

    def join(self, fresh: Trajectories, replayed: Array) -> Trajectories:
        """The fresh trajectories, followed by the stored ones at `replayed`."""
        if not self.sample:
            return fresh
        pairs = zip(fresh, self.stored.take(self.backend, replayed), strict=True)
        return Trajectories(*(self.backend.xp.concatenate(pair, 1) for pair in pairs))
