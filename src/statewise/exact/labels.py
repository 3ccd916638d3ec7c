"""How often an estimated advantage has the right sign: Hu et al.'s 3.3 and 3.4."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from statewise.errors import UserError
from statewise.exact.estimates import Estimator, critic_noise, estimate
from statewise.exact.evaluation import Evaluation, log
from statewise.exact.mdp import Array
from statewise.exact.sampling import sample


def label_is_right(estimated: Array, true: Array) -> Array:
    """Theorem 3.3: |A_hat - dA / 2| > |dA| / 2 with dA = A_hat - A, which is A_hat A > 0."""
    half_error = (estimated - true) / 2
    return np.abs(estimated - half_error) > np.abs(half_error)


def td_error_bound(gamma: float, lipschitz: Array, distance: Array | float, error: float) -> Array:
    """Corollary 3.4, for a deterministic move and a critic within `error` of V.

    |dA| <= min(gamma (L + L_hat) ||s' - s|| + (1 - gamma) error, (1 + gamma) error),
    where `lipschitz` is L + L_hat.
    """
    return np.minimum(gamma * lipschitz * distance + (1 - gamma) * error, (1 + gamma) * error)


def move_bounds(at: Evaluation, critic: Array, error: float) -> Array:
    """That bound for each move [states, actions] of a deterministic MDP.

    States have no coordinates, so a move has length 1 and its own local constants.
    """
    lipschitz = sum(np.abs(at.mdp.expect(v) - v[:, None]) for v in (at.values, critic))
    return td_error_bound(at.criterion.discount, np.asarray(lipschitz), 1.0, error)


def typical_advantage(at: Evaluation) -> float:
    """The root mean square of A over the pairs that the policy visits."""
    mean_square = at.occupancy @ (at.policy * at.advantages**2).sum(-1) / at.occupancy.sum()
    return float(np.sqrt(mean_square))


class LabelQuality(NamedTuple):
    errors: list[float]
    shares: dict[str, Array]  # For each estimator, the share of right labels [errors, critics].
    guaranteed: Array | None  # The same for TD labels that Corollary 3.4 vouches for.
    samples: int


def label_quality(
    at: Evaluation,
    estimators: Mapping[str, Estimator],
    errors: Sequence[float],
    rng: np.random.Generator,
    *,
    critics: int,
    episodes: int,
    horizon: int,
    lag: float = 0.0,
    common: float = 0.0,
) -> LabelQuality:
    """Label fresh episodes with each of `critics` random critics, at each size of error.

    The logits that act are the policy's plus normal noise of deviation `lag`. A pair whose true
    advantage is 0 has no right label, and is left out.
    """
    shares, guaranteed, samples = [], [], 0
    for _ in range(critics):
        behaviour = softmax(log(at.policy) + rng.normal(0, lag, at.policy.shape), axis=-1)
        drawn = sample(at.mdp, behaviour, rng, episodes, horizon)
        noise = critic_noise(at, rng, common)
        counted = at.advantages[drawn.state, drawn.action] != 0
        if not counted.any():
            continue
        pairs = drawn.state[counted], drawn.action[counted]
        true = at.advantages[pairs]
        samples += len(true)
        for error in errors:
            critic = at.values + error * noise
            for each in estimators.values():
                estimated = estimate(at, drawn, behaviour, critic, each)[counted]
                shares.append(label_is_right(estimated, true).mean())
            if at.mdp.deterministic:
                guaranteed.append((np.abs(true) > move_bounds(at, critic, error)[pairs]).mean())
    if not samples:
        raise UserError("There are no labels to judge: every sampled action has advantage 0.")
    by_estimator = np.reshape(shares, (-1, len(errors), len(estimators))).T
    vouched = np.reshape(guaranteed, (-1, len(errors))).T if guaranteed else None
    named = dict(zip(estimators, by_estimator, strict=True))
    return LabelQuality(list(errors), named, vouched, samples)
