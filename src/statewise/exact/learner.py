"""Training's objectives and estimators as an update of a table of logits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from statewise.errors import UserError, describe
from statewise.exact.estimates import Estimator, critic_noise, estimate
from statewise.exact.evaluation import Evaluation, log
from statewise.exact.mdp import Array
from statewise.exact.sampling import sample
from statewise.exact.updates import Batch


@dataclass(frozen=True)
class LossUpdate:
    """From logits = log mu, descend sum_s E_{a ~ mu} objective(log pi, log mu, A, **numbers).

    As in training, the samples are [members, samples] and each number is [members, 1].
    """

    objective: Callable[..., Tensor]
    numbers: Mapping[str, float]
    optimizer: str = "adam"
    lr: float = 0.1
    steps: int = 10
    shared: bool = False  # All states move by one row of logits, as under a too-small network.

    def __call__(self, mu: Array, batch: Batch) -> Array:
        start = torch.from_numpy(log(mu))
        state, action, advantage, weight = (torch.tensor(field)[None] for field in batch)
        numbers = {key: start.new_full((1, 1), value) for key, value in self.numbers.items()}
        shift = torch.zeros_like(start[:1] if self.shared else start, requires_grad=True)
        kind = torch.optim.Adam if self.optimizer == "adam" else torch.optim.SGD
        optimizer = kind([shift], lr=self.lr)
        log_mu = start.log_softmax(-1)[state, action]
        for _ in range(self.steps):
            log_pi = (start + shift).log_softmax(-1)[state, action]
            optimizer.zero_grad()
            (weight * self._losses(log_pi, log_mu, advantage, numbers)).sum().backward()
            optimizer.step()
        if not shift.isfinite().all():
            raise UserError("The loss gave a gradient that is NaN or infinite.")
        return (start + shift.detach()).softmax(-1).numpy()

    def _losses(
        self, log_pi: Tensor, log_mu: Tensor, advantage: Tensor, numbers: dict[str, Tensor]
    ) -> Tensor:
        try:
            losses = self.objective(log_pi, log_mu, advantage, **numbers)
        except Exception as error:
            raise UserError(f"The loss failed. {describe(error)}") from error
        if not isinstance(losses, Tensor) or losses.shape != log_pi.shape:
            raise UserError("The loss should return one value per sample, shaped like log_pi.")
        if not losses.requires_grad:
            raise UserError("The loss has no gradient: it should depend on log_pi.")
        return losses


@dataclass(frozen=True)
class SampledBatch:
    """On-policy episodes, labelled by an estimator whose critic is off by up to `value_error`."""

    estimator: Estimator
    episodes: int
    horizon: int
    value_error: float = 0.0

    def __call__(self, at: Evaluation, rng: np.random.Generator) -> Batch:
        episodes = sample(at.mdp, at.policy, rng, self.episodes, self.horizon)
        critic = at.values + self.value_error * critic_noise(at, rng)
        advantage = estimate(at, episodes, at.policy, critic, self.estimator)[episodes.alive]
        state, action = episodes.state[episodes.alive], episodes.action[episodes.alive]
        return Batch(state, action, advantage, 1 / np.bincount(state)[state])
