"""The settings that differ between members, as one array [members, 1, settings]."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from statewise.backends.base import Array, Backend
from statewise.spec import BATCHED, Spec

SCHEDULED = {"optimizer.lr": "schedule.lr", "loss.margin": "schedule.margin"}


class Numbers:
    def __init__(self, specs: Sequence[Spec], backend: Backend) -> None:
        self.names = [*BATCHED, *(f"loss.{name}" for name in sorted(specs[0].loss.numbers))]
        rows = [[spec.numbers.get(name, np.nan) for name in self.names] for spec in specs]
        self._first = np.array(rows)[:, None]
        self._last = self._first.copy()
        for name, share in SCHEDULED.items():
            if name in self.names:
                self._last[..., self.names.index(name)] *= self._first[..., self.names.index(share)]
        self.array = backend.array(self.at(0))

    def at(self, progress: float) -> np.ndarray:
        """The values when this share of the budget is spent. Schedules are linear."""
        return (self._first + progress * (self._last - self._first)).astype(np.float32)

    def column(self, name: str) -> Array:
        return self.array[..., self.names.index(name)]

    def named(self, array: Tensor) -> dict[str, Tensor]:
        """Inside a compiled function: each setting as [members, 1]."""
        return dict(zip(self.names, array.unbind(-1), strict=True))
