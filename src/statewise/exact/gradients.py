"""The bias and variance of time-domain policy gradient estimators, after Wu et al.

Each is sum_k weight_k grad log pi(a_k|s_k) (Q - tau log pi)(s_k, a_k), with Q exact.
Distances are L1 norms.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from statewise.errors import UserError
from statewise.exact.evaluation import Evaluation, evaluate, undiscounted
from statewise.exact.mdp import MAX_ENTRIES, Array, Criterion, Mdp
from statewise.exact.sampling import Episodes, sample


class Quality(NamedTuple):
    """One estimator against the gradient that it stands for."""

    estimator: str
    gamma: float | None
    norm: float  # Of the true gradient.
    bias: float  # Of the estimator's expectation, solved for an endless horizon.
    bound: float | None  # On that bias.
    angle: float  # In degrees, between that expectation and the true gradient.
    variance: float  # Of one episode's estimate, summed over the logits.
    sampled_bias: float  # Of the mean of the sampled estimates...
    standard_error: float  # ...and the sum of that mean's standard errors.


def step_weights(criterion: Criterion, steps: int) -> Array:
    """The unbiased weight of each step [steps]: gamma^k, 1 or 1 / (T + 1)."""
    weights = criterion.discount ** np.arange(steps)
    return weights / steps if criterion.name == "average" else weights


def episode_gradients(
    at: Evaluation, episodes: Episodes, weights: Array, baseline: bool = False
) -> Array:
    """Each episode's estimate [episodes, states, actions]. A baseline takes V away from Q."""
    signal = at.advantages if baseline else at.soft_action_values
    count, pair = len(episodes.state), episodes.state * at.mdp.actions + episodes.action
    cell = np.arange(count)[:, None] * signal.size + pair
    terms = weights * signal.ravel()[pair]
    taken = np.bincount(cell.ravel(), terms.ravel(), count * signal.size).reshape(-1, *signal.shape)
    return taken - taken.sum(-1, keepdims=True) * at.policy  # grad log pi(a|s) = onehot(a) - pi


def contraction(mdp: Mdp, policy: Array) -> float:
    """alpha: the largest chance of surviving a step, or without an end Dobrushin's coefficient."""
    chain = mdp.chain(policy)
    if mdp.terminal.any():
        return float((1 - chain[mdp.live][:, mdp.terminal].sum(-1)).clip(0, 1).max())
    if ((chain > 0) @ (chain[0] > 0)).all():
        return min(float(pdist(chain, "cityblock").max(initial=0)) / 2, 1.0)
    return 1.0  # Some state shares no successor with state 0.


def occupancy_bound(plain: Evaluation, alpha: float, gamma: float) -> float:
    """A bound on ||d_gamma - scale d||, where d is the undiscounted occupancy of `plain`.

    total, with scale 1:                 alpha (1 - gamma) / ((1 - alpha)(1 - alpha gamma))
    average, with scale 1 / (1 - gamma): ||rho0 - d|| / (1 - alpha gamma)
    """
    if plain.criterion.name == "average":
        return _norm(plain.mdp.initial - plain.occupancy) / (1 - alpha * gamma)
    return alpha * (1 - gamma) / ((1 - alpha) * (1 - alpha * gamma)) if alpha < 1 else math.inf


def angle(first: Array, second: Array) -> float:
    """In degrees, or NaN if either is zero. This form, unlike arccos, is accurate near 0."""
    if not (first.any() and second.any()):
        return math.nan
    u, v = first / np.linalg.norm(first), second / np.linalg.norm(second)
    return math.degrees(2 * math.atan2(np.linalg.norm(u - v), np.linalg.norm(u + v)))


def _norm(array: Array) -> float:
    return float(np.abs(array).sum())


def compare_estimators(
    mdp: Mdp,
    policy: Array,
    gammas: Sequence[float],
    rng: np.random.Generator,
    *,
    episodes: int,
    horizon: int,
    temperature: float = 0.0,
    baseline: bool = False,
    shared: bool = False,
) -> list[Quality]:
    """The undiscounted estimator; then, for each gamma, the discounted and the biased one.

    The biased one pairs a discounted Q with undiscounted weights. Where episodes never end, those
    are scaled to sum to 1 / (1 - gamma), as gamma^k does. If `shared`, one row of logits moves all
    states, so gradients are summed over them.
    """
    if episodes * policy.size > MAX_ENTRIES:
        raise UserError(f"This MDP allows at most {MAX_ENTRIES // policy.size:,} episodes.")
    plain = evaluate(mdp, policy, undiscounted(mdp, temperature))
    alpha = contraction(mdp, policy)
    drawn = sample(mdp, policy, rng, episodes, horizon)
    steps = drawn.state.shape[1]

    def tie(gradients: Array) -> Array:
        return gradients.sum(-2) if shared else gradients

    def measure(name: str, at: Evaluation, visits: Array, weights: Array) -> Quality:
        truth, expected = tie(at.gradient), tie(at.direction(visits))
        estimates = tie(episode_gradients(at, drawn, weights, baseline))
        variance = estimates.var(0, ddof=1)
        return Quality(
            estimator=name,
            gamma=None if at is plain else at.criterion.gamma,
            norm=_norm(truth),
            bias=_norm(expected - truth),
            bound=None,
            angle=angle(expected, truth),
            variance=float(variance.sum()),
            sampled_bias=_norm(estimates.mean(0) - truth),
            standard_error=_norm(np.sqrt(variance / episodes)),
        )

    plain_weights = step_weights(plain.criterion, steps)
    rows = [measure(plain.criterion.name, plain, plain.occupancy, plain_weights)]
    for gamma in gammas:
        at = evaluate(mdp, policy, Criterion("discounted", gamma, temperature))
        rows.append(measure("discounted", at, at.occupancy, step_weights(at.criterion, steps)))
        scale = 1 / (1 - gamma) if plain.criterion.name == "average" else 1
        biased = measure("biased", at, scale * plain.occupancy, scale * plain_weights)
        steepest = float(np.abs(policy * at.advantages).sum(-1).max())
        bound = steepest and steepest * occupancy_bound(plain, alpha, gamma)
        rows.append(biased._replace(bound=bound))
    return rows
