"""Makes a generation's batch, and takes the algorithm through it in shuffled minibatches."""

import inspect

import numpy as np
import torch
from torch import Tensor

from statewise.algorithms import Algorithm, Batch
from statewise.algorithms.rewards import Rewards
from statewise.backends.eager import MOST_PIXELS, Backend
from statewise.bundled_rules import ALGORITHMS, BUNDLED_ESTIMATORS
from statewise.networks.spaces import Layout
from statewise.plugins import locate
from statewise.spec import Spec
from statewise.streams import Streams
from statewise.training.replay import TrajectoryReplay
from statewise.training.updating import normalized, update_normalizer, update_on


class Learner:
    """Learns from fresh trajectories, and any that are replayed."""

    def __init__(
        self, spec: Spec, layout: Layout, algorithm: Algorithm, rewards: Rewards, backend: Backend
    ) -> None:
        self.replay = TrajectoryReplay(spec, layout)
        self.minibatcher = Minibatcher(spec, layout, algorithm, rewards, backend)

    def learn_from(self, fresh: Batch, streams: Streams) -> dict[str, float]:
        """Returns the means of the algorithm's metrics."""
        replay = self.replay
        is_first = not replay.held
        if is_first:  # There is nothing else to replay yet.
            replay.add(fresh)
        self.minibatcher.prepare(fresh, replay.draw(streams.replay) if replay.sample else None)
        learned = self.minibatcher.learn(streams.order)
        if not is_first:
            replay.add(fresh)
        return learned

    def try_one_update(self, fresh: Batch) -> dict[str, float]:
        """For a check before training. The first trajectory stands in for the stored ones."""
        stand_ins = fresh.map(lambda field: field[[0] * self.replay.sample])
        self.minibatcher.prepare(fresh, stand_ins if self.replay.sample else None)
        return self.minibatcher.try_one_update()


class Minibatcher:
    """It shuffles whole trajectories, or else sequences that are one step long without memory.

    Images stay bytes until their minibatch is taken.
    """

    def __init__(
        self, spec: Spec, layout: Layout, algorithm: Algorithm, rewards: Rewards, backend: Backend
    ) -> None:
        self.algorithm, self.rewards, self.has_images = algorithm, rewards, layout.has_images
        self.recompute, self.epochs = spec.update.recompute, spec.update.epochs
        self.by_trajectory = self.recompute or algorithm.whole_trajectories
        self.length = spec.rollout.steps
        if not self.by_trajectory:
            self.length = spec.sequence_steps if algorithm.state_sizes else 1
        trajectories = spec.rollout.envs + spec.replay.sample
        self.units = trajectories * spec.rollout.steps // self.length
        self.minibatches = min(spec.minibatches, self.units)
        if self.minibatches < spec.minibatches:
            needs = f"Memory needs sequences of {self.length} steps"
            if self.by_trajectory:
                needs = f"loss={spec.loss.name} needs whole trajectories"
            backend.note(
                f"{needs}, and there are {self.units}, "
                f"so each pass has that many minibatches and not {spec.minibatches}."
            )

        self.fresh = Batch()
        self.replayed: Batch | None = None
        pixels = self.length * layout.pixels  # In each unit.
        # As floats, all of a batch's large images would take hundreds of megabytes.
        self.one_by_one = self.units * pixels > MOST_PIXELS and _has_separate_targets(spec)
        self._prepare = backend.stage(
            "making the batch", self._make_batch, pixels=self.units * pixels
        )
        self.batch = self._prepare.outputs

        self._in_order = np.broadcast_to(np.arange(self.units), (self.epochs, self.units))
        # Sizes differ by at most one. Minibatches of one size, in a row, make one stage.
        size, larger = divmod(self.units, self.minibatches)
        shapes = [(self.epochs * self.minibatches, size)]
        if larger:
            shapes = [(larger, size + 1), (self.minibatches - larger, size)]
        picks = [torch.zeros(x, dtype=torch.int64, device=spec.device) for x in shapes]
        self._updates = [
            backend.stage("the update", self._update, own, pixels=size * pixels) for own in picks
        ]

    def prepare(self, fresh: Batch, replayed: Batch | None) -> None:
        """Make the batch: the fresh trajectories, and then the replayed ones."""
        self.fresh = fresh
        if replayed is not None:
            self.replayed = self.replayed or replayed.map(lambda x: x.to(fresh.reward.device))
            for name, field in vars(replayed).items():
                getattr(self.replayed, name).copy_(field)
        self._prepare()

    @torch.no_grad()
    def _make_batch(self) -> dict[str, Tensor]:
        batch = self.fresh
        if self.replayed:
            old = vars(self.replayed)
            batch = Batch(**{name: torch.cat([x, old[name]]) for name, x in vars(batch).items()})
        batch = batch.replace(reward=self.rewards(batch.reward))
        if not self.has_images:
            batch = normalized(batch, self.algorithm)
            # It moves only now, so that acting and learning have seen the same inputs.
            update_normalizer(self.algorithm, self.fresh)
        if not self.recompute:
            batch = batch.replace(**self._targets(batch))
        if not self.by_trajectory:
            batch = batch.replace(next_observation=batch.after_each_step(lambda seen: seen))
        if self.has_images and not self.recompute:
            del batch.next_observation
        if not self.by_trajectory:  # Each sequence becomes a trajectory of its own.
            batch = batch.map(lambda field: field.reshape(-1, self.length, *field.shape[2:]))
        return vars(batch)

    def _targets(self, batch: Batch) -> dict[str, Tensor]:
        if not self.one_by_one:
            return self.algorithm.targets(self._with_features(batch))
        trajectories = batch.split(len(batch.reward))
        parts = [self.algorithm.targets(self._with_features(x)) for x in trajectories]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def _with_features(self, batch: Batch) -> Batch:
        return normalized(batch, self.algorithm) if self.has_images else batch

    def learn(self, rng: np.random.Generator) -> dict[str, float]:
        """All the passes over the batch. Returns the means of the algorithm's metrics."""
        waiting = rng.permuted(
            self._in_order, axis=1, out=np.empty(self._in_order.shape, int)
        ).ravel()
        means: dict[str, float] = {}
        while len(waiting):
            for stage in self._updates:
                (picks,), count = stage.sequences, stage.sequences[0].numel()
                picks.copy_(torch.from_numpy(waiting[:count].reshape(stage.rounds, -1)))
                waiting = waiting[count:]
                stage()
                for name, total in stage.totals().items():
                    means[name] = means.get(name, 0) + total / (self.epochs * self.minibatches)
        if self.has_images:
            update_normalizer(self.algorithm, self.fresh)
        return means

    def try_one_update(self) -> dict[str, float]:
        size = self._updates[0].sequences[0].shape[1]
        return {name: float(x) for name, x in self._update(torch.arange(size)).items()}

    def _update(self, picks: Tensor) -> dict[str, Tensor]:
        minibatch = Batch(**self.batch).map(lambda field: field[0].index_select(0, picks))
        with torch.no_grad():
            minibatch = self._with_features(minibatch)
            if self.recompute:
                minibatch = minibatch.replace(**self.algorithm.targets(minibatch))
        return update_on(minibatch, self.algorithm)


def _has_separate_targets(spec: Spec) -> bool:
    """Whether a trajectory's targets are known not to depend on the other trajectories."""
    is_algorithm = inspect.isclass(locate(spec.loss.target, "loss._target_"))
    if is_algorithm and spec.loss.target not in ALGORITHMS:
        return False
    return spec.advantage.target.startswith(BUNDLED_ESTIMATORS) and not spec.rollout.group_size
