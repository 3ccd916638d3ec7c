"""The built-in MDPs: two counterexamples, and random ones of any size."""

import re

import numpy as np

from statewise.errors import UserError
from statewise.exact.mdp import Case, Mdp, Outcomes, check_size

BRANCHING = 5


def skewed_bandit() -> Case:
    """Arm 0 usually wins but has mean -1.1; arm 1 usually loses but has mean 0.7."""
    outcomes = Outcomes(
        probability=np.tile([0.9, 0.1], (2, 2, 1)),
        next_state=np.ones((2, 2, 2), int),
        reward=np.array([[[1.0, -20.0], [-2.0, 25.0]], [[0.0, 0.0], [0.0, 0.0]]]),
    )
    mdp = Mdp.from_outcomes(outcomes, np.array([1.0, 0.0]), np.array([False, True]))
    return Case.uniform("skewed_bandit", mdp)


def dropped_gamma() -> Case:
    """State 0 favours action 0, and state 1 favours action 1 by more, but one discount later.

    If the states share one row of logits, an update without gamma^k sides with state 1.
    """
    next_state = np.array([[1, 1], [2, 4], [3, 3], [4, 4], [4, 4]])
    rewards = np.array([[1.0, 0.0], [0.0, 2.0], [0.0, 0.0], [2.0, 2.0], [0.0, 0.0]])
    mdp = Mdp(np.eye(5)[next_state], rewards, np.eye(5)[0], np.arange(5) == 4)
    return Case.uniform("dropped_gamma", mdp, gamma=0.5)


def random_mdp(
    rng: np.random.Generator,
    states: int,
    actions: int,
    episodic: bool = False,
    branching: int = BRANCHING,
) -> Mdp:
    """Normal rewards, and at most `branching` random successors for each state and action.

    If `episodic`, the last state is terminal and is always a successor, so every policy ends.
    If not, the next state in a ring is, so every policy has one recurrent class.
    """
    check_size(states, actions)
    if episodic and states < 2:
        raise UserError("An episodic MDP needs at least two states, as one is terminal.")
    shape = (states, actions, branching)
    next_state = rng.integers(states - episodic, size=shape)
    next_state[..., 0] = states - 1 if episodic else (np.arange(states)[:, None] + 1) % states
    probability = rng.dirichlet(np.ones(branching), shape[:2])
    rewards = rng.normal(size=shape[:2])
    terminal = np.arange(states) >= states - episodic
    initial = np.pad(rng.dirichlet(np.ones(states - episodic)), (0, int(episodic)))
    outcomes = Outcomes(probability, next_state, np.broadcast_to(rewards[..., None], shape))
    return Mdp.from_outcomes(outcomes, initial, terminal)


FIXED = {make.__name__: make for make in (skewed_bandit, dropped_gamma)}
RANDOM = ("random", "random_episodic")
NAMES = (*FIXED, *RANDOM)


def builtin(name: str) -> Case | None:
    """The case called `name`, if any. A random one may be sized and seeded: random:20x4:7."""
    kind, _, options = name.lower().replace("-", "_").partition(":")
    if kind in FIXED and not options:
        return FIXED[kind]()
    if kind not in RANDOM:
        return None
    if not (given := re.fullmatch(r"(\d{1,12})x(\d{1,12})(?::(\d{1,18}))?", options or "6x3")):
        raise UserError(f"'{name}' is not valid: write {kind}:STATESxACTIONS[:SEED].")
    states, actions, seed = map(int, given.groups("0"))
    mdp = random_mdp(np.random.default_rng(seed), states, actions, kind != "random")
    return Case.uniform(name, mdp, gamma=0.9)
