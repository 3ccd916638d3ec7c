"""Takes an algorithm through minibatches of transitions that are drawn from replay."""

import numpy as np
import torch
from torch import Tensor

from statewise.algorithms import Algorithm, Batch
from statewise.algorithms.rewards import Rewards
from statewise.backends.eager import Backend, Stage
from statewise.errors import UserError
from statewise.networks.spaces import Layout
from statewise.spec import Spec
from statewise.streams import Streams
from statewise.training.replay import TransitionReplay
from statewise.training.updating import normalized, update_normalizer, update_on

BYTES_AT_ONCE = 2**23  # Of the observations in the minibatches that are drawn together.


class TransitionLearner:
    def __init__(
        self, spec: Spec, layout: Layout, algorithm: Algorithm, rewards: Rewards, backend: Backend
    ) -> None:
        self.algorithm, self.backend = algorithm, backend
        self.warmup = spec.replay.warmup
        self.replay = TransitionReplay(spec, layout)
        together = algorithm.minibatches_per_update
        self.updates, left_over = divmod(spec.minibatches, together)
        if left_over:
            raise UserError(
                f"loss={spec.loss.name} takes {together} minibatches at a time, so "
                f"update.minibatches, here {spec.minibatches}, should be a multiple of that."
            )
        self.samples = together * spec.replay.sample
        self.pixels = self.samples * layout.pixels
        most = max(BYTES_AT_ONCE // (4 * layout.row_features * self.samples), 1)
        self.rounds = next(x for x in range(min(most, self.updates), 0, -1) if not self.updates % x)
        self._update = _Update(algorithm, rewards)
        self._stage: Stage | None = None

    def learn_from(self, fresh: Batch, streams: Streams) -> dict[str, float]:
        """Store a generation's steps and learn. Returns the means of the algorithm's metrics."""
        self.replay.add(fresh)
        update_normalizer(self.algorithm, fresh)
        means: dict[str, float] = {}
        if self.replay.added < self.warmup:
            return means
        for _ in range(self.updates // self.rounds):
            drawn = self._draw(streams.replay, self.rounds)
            if self._stage is None:
                sequences = [torch.empty_like(x, device=self.replay.device) for x in drawn]
                self._stage = self.backend.stage(
                    "the update", self._update.on, *sequences, pixels=self.pixels
                )
            for sequence, field in zip(self._stage.sequences, drawn, strict=True):
                sequence.copy_(field)
            self._stage()
            for name, total in self._stage.totals().items():
                means[name] = means.get(name, 0) + total / self.updates
        return means

    def _draw(self, rng: np.random.Generator, rounds: int) -> list[Tensor]:
        """Each field as [rounds, samples, 1, ...], for a transition is a trajectory of one step."""
        count = rounds * self.samples
        fields = self.replay.draw(rng, count, self.algorithm.hyperparameters["gamma"])
        if features := self.algorithm.update_noise:
            fields["noise"] = torch.from_numpy(rng.standard_normal((count, features), np.float32))
        self._update.names = list(fields)
        return [x.view(rounds, self.samples, 1, *x.shape[1:]) for x in fields.values()]

    def try_one_update(self, fresh: Batch) -> dict[str, float]:
        """For a check before training."""
        self.replay.add(fresh)
        drawn = [field[0] for field in self._draw(np.random.default_rng(0), 1)]
        return {name: float(x) for name, x in self._update.on(*drawn).items()}


class _Update:
    """All that the update's stage can reach. The replay ring is no part of it."""

    def __init__(self, algorithm: Algorithm, rewards: Rewards) -> None:
        self.algorithm, self.rewards = algorithm, rewards
        self.names: list[str] = []

    def on(self, *fields: Tensor) -> dict[str, Tensor]:
        batch = Batch(**dict(zip(self.names, fields, strict=True)))
        with torch.no_grad():
            batch = normalized(batch, self.algorithm).replace(
                reward=self.rewards(batch.reward), truncated=torch.ones_like(batch.reward)
            )
            batch = batch.replace(**self.algorithm.targets(batch))
        return update_on(batch, self.algorithm)
