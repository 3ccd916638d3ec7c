"""Episodes drawn from a finite MDP."""

from typing import NamedTuple

import numpy as np

from statewise.errors import UserError
from statewise.exact.mdp import Array, Mdp, thresholds

MAX_STEPS = 5_000_000


class Episodes(NamedTuple):
    """Each field is [episodes, time]. Once an episode has ended it waits, and earns nothing."""

    state: Array
    action: Array
    reward: Array
    next_state: Array
    alive: Array  # Whether the step is really taken.


def sample(
    mdp: Mdp, policy: Array, rng: np.random.Generator, episodes: int, horizon: int
) -> Episodes:
    """Follow the policy for `horizon` steps, or until every episode has ended."""
    if episodes * horizon > MAX_STEPS:
        raise UserError(
            f"{episodes:,} episodes of {horizon:,} steps are too many: "
            f"the limit is {MAX_STEPS:,} steps in all."
        )

    def draw(rows: Array) -> Array:
        return (rows <= rng.random((episodes, 1))).sum(-1)

    choices, chances = thresholds(policy), thresholds(mdp.outcomes.probability)
    state = rng.choice(mdp.states, episodes, p=mdp.initial)
    steps: list[tuple[Array, ...]] = []
    while len(steps) < horizon and ((alive := mdp.live[state]).any() or not steps):
        action = draw(choices[state])
        outcome = state, action, draw(chances[state, action])
        following = np.where(alive, mdp.outcomes.next_state[outcome], state)
        steps.append((state, action, alive * mdp.outcomes.reward[outcome], following, alive))
        state = following
    return Episodes(*(np.stack(field, -1) for field in zip(*steps, strict=True)))
