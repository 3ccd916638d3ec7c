"""Theorems 3.1 and 3.2 of Hu et al.: four conditions, each enough for pi to improve on mu."""

from typing import NamedTuple

import numpy as np

from statewise.exact.evaluation import Evaluation
from statewise.exact.mdp import Array

CONDITIONS = {
    "3.1 old": "sum_a pi A^mu >= 0",
    "3.1 new": "sum_a mu A^pi <= 0",
    "3.2 old": "(pi - mu) A^mu >= 0",
    "3.2 new": "(pi - mu) A^pi >= 0",
}
# A condition's rounding error adds up over an episode, so a fall must be larger to count.
FALL_OVER_ROUNDING = 1000


class Certificate(NamedTuple):
    # For each condition, where it fails: rows of (state,) for 3.1 and (state, action) for 3.2.
    breaches: dict[str, Array]
    change: Array  # [states]: worth under pi, minus worth under mu
    worse: Array  # The states whose worth fell.

    @property
    def certified(self) -> bool:
        return any(len(places) == 0 for places in self.breaches.values())


def certify(old: Evaluation, new: Evaluation) -> Certificate:
    """Check the step from mu = old.policy to pi = new.policy, both at temperature 0."""
    mu, pi = old.policy, new.policy
    margins = {
        "3.1 old": (pi * old.advantages).sum(-1),
        "3.1 new": -(mu * new.advantages).sum(-1),
        "3.2 old": (pi - mu) * old.advantages,
        "3.2 new": (pi - mu) * new.advantages,
    }
    slack = 2 * max(old.tolerance, new.tolerance)
    breaches = {name: np.argwhere(margin < -slack) for name, margin in margins.items()}
    change = new.worth - old.worth
    return Certificate(breaches, change, np.flatnonzero(change < -FALL_OVER_ROUNDING * slack))
