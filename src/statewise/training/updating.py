"""The steps that every learner takes with a batch."""

import torch
from torch import Tensor

from statewise.algorithms import Algorithm, Batch
from statewise.algorithms.batch import OBSERVATIONS
from statewise.errors import UserError


def normalized(batch: Batch, algorithm: Algorithm) -> Batch:
    normalizer = algorithm.policy.normalizer
    names = [name for name in OBSERVATIONS if hasattr(batch, name)]
    return batch.replace(**{name: normalizer(getattr(batch, name)) for name in names})


def update_normalizer(algorithm: Algorithm, fresh: Batch) -> None:
    if algorithm.policy.normalizer.on:
        alive = fresh.alive.T.flatten() if algorithm.learns_from_episodes else None
        algorithm.policy.normalizer.update(fresh.observation.transpose(0, 1).flatten(0, 1), alive)


def update_on(minibatch: Batch, algorithm: Algorithm) -> dict[str, Tensor]:
    """One update. Returns the mean of each of its metrics."""
    algorithm.train()  # Dropout and batch normalisation act in updates alone.
    try:
        metrics = algorithm.update(minibatch) or {}
    finally:
        algorithm.eval()
    return {name: _mean(name, x, minibatch.reward.device) for name, x in metrics.items()}


def _mean(name: str, metric: Tensor | float, device: torch.device) -> Tensor:
    if not (isinstance(name, str) and isinstance(metric, Tensor | int | float)):
        raise UserError(f"The metric {name!r} should be a tensor or a number, under a name.")
    return torch.as_tensor(metric, device=device).detach().float().mean()
