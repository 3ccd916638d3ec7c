"""A run's numbers as tensors, so that runs which differ only in them share their compiled code."""

import numpy as np
import torch

from statewise.spec import Spec

SCHEDULES = {"optimizer.lr": "schedule.lr", "loss.margin": "schedule.margin"}


class Hyperparameters:
    """`tensors` has each by its dotted key, `progress` and `warming_up`. A null is absent."""

    def __init__(self, spec: Spec) -> None:
        first = spec.numbers | {"progress": 0.0}
        last = {key: first[key] * first[share] for key, share in SCHEDULES.items() if key in first}
        self._first = np.array(list(first.values()))
        self._change = np.array(list((first | last | {"progress": 1.0}).values())) - self._first
        self._all = torch.tensor(self._first, dtype=torch.float32, device=spec.device)
        self.tensors = dict(zip(first, self._all, strict=True))
        self.tensors["warming_up"] = torch.tensor(spec.replay.warmup > 0, device=spec.device)

    def schedule(self, progress: float) -> None:
        """Set them for when this share of the budget is spent. Schedules are linear."""
        self._all.copy_(torch.from_numpy(self._first + progress * self._change))
