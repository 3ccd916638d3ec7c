"""What a policy update is given, and the four updates of Hu et al.'s Remark 1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from statewise.exact.evaluation import ROUNDING, Evaluation
from statewise.exact.mdp import Array


class Batch(NamedTuple):
    """Labelled pairs, each field [samples]. Within a state the weights sum to 1."""

    state: Array
    action: Array
    advantage: Array
    weight: Array

    def table(self, shape: tuple[int, ...]) -> Array:
        """The mean advantage [states, actions], which is 0 for a pair that is not in the batch."""
        sums, counts = np.zeros((2, *shape))
        np.add.at(sums, (self.state, self.action), self.advantage)
        np.add.at(counts, (self.state, self.action), 1)
        return sums / np.maximum(counts, 1)


# (mu [states, actions], advantages under mu) -> pi [states, actions]
Update = Callable[[Array, Batch], Array]
Observer = Callable[[Evaluation, np.random.Generator], Batch]


def exact_batch(at: Evaluation, rng: np.random.Generator | None = None) -> Batch:
    """Every pair once, with its true advantage and the weight mu(a|s)."""
    state, action = np.nonzero(np.broadcast_to(at.mdp.live[:, None], at.policy.shape))
    return Batch(state, action, at.advantages[state, action], at.policy[state, action])


def greedy(mu: Array, batch: Batch) -> Array:
    """All mass on the best actions. Ties keep mu's proportions, so episodes still end."""
    advantages = batch.table(mu.shape)
    best = advantages >= advantages.max(-1, keepdims=True) - ROUNDING * np.abs(advantages).max()
    pi = np.where((mu * best).any(-1, keepdims=True), mu * best, best)
    return pi / pi.sum(-1, keepdims=True)


def mixture(mu: Array, batch: Batch, alpha: float) -> Array:
    """alpha greedy + (1 - alpha) mu: conservative policy iteration."""
    return alpha * greedy(mu, batch) + (1 - alpha) * mu


def epsilon_greedy(mu: Array, batch: Batch, epsilon: float) -> Array:
    """(1 - epsilon) greedy + epsilon uniform. Sure to improve only if mu >= epsilon / actions."""
    return (1 - epsilon) * greedy(mu, batch) + epsilon / mu.shape[-1]


def quadratic(mu: Array, batch: Batch, penalty: float) -> Array:
    """argmax_pi sum_a pi A - penalty ||pi - mu||^2: the projection of mu + A / (2 penalty)."""
    return project_onto_simplex(mu + batch.table(mu.shape) / (2 * penalty))


def project_onto_simplex(points: Array) -> Array:
    """The nearest probabilities to each row: max(0, x - t), with t such that they sum to 1."""
    points = points - points.max(-1, keepdims=True)
    descending = -np.sort(-points, axis=-1)
    levels = (descending.cumsum(-1) - 1) / np.arange(1, points.shape[-1] + 1)
    return np.maximum(points - levels.max(-1, keepdims=True), 0)
