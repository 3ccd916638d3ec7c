"""Finite MDPs from Gymnasium environments that publish their transition table."""

from typing import Any

import gymnasium
import numpy as np

from statewise.errors import UserError, describe
from statewise.exact.mdp import Array, Case, Mdp, Outcomes, check_size


def ids() -> list[str]:
    """The toy-text ids that have a table; Blackjack has none."""
    return [
        name
        for name, spec in gymnasium.registry.items()
        if "toy_text" in str(spec.entry_point) and not name.startswith("Blackjack")
    ]


def toy_text(name: str) -> Case | None:
    """The MDP of the registered environment `name`, if there is one. Its time limit is dropped."""
    known = {each.lower(): each for each in gymnasium.registry}
    if (name := known.get(name.lower(), "")) == "":
        return None
    try:
        with gymnasium.make(name) as made:
            env: Any = made.unwrapped
    except Exception as error:
        raise UserError(f"Cannot make {name}: {describe(error)}") from error
    if not (hasattr(env, "P") and hasattr(env, "initial_state_distrib")):
        raise UserError(f"{name} has no transition table. These do: {', '.join(ids())}.")
    return Case.uniform(name, from_table(env.P, np.asarray(env.initial_state_distrib, float)))


def from_table(table: Any, initial: Array) -> Mdp:
    """An MDP from table[s][a] = [(probability, next state, reward, done), ...].

    Gymnasium marks moves as final, not states. A state that a final move enters is terminal,
    unless an episode can also pass through it: then the move goes to one added terminal state.
    """
    states, actions = len(table), len(table[0])
    check_size(states + 1, actions)
    passable = _passable(table, initial)
    width = max(len(table[s][a]) for s in range(states) for a in range(actions))
    cells = np.zeros((states + 1, actions, width, 3))
    cells[states, :, 0] = 1, states, 0
    terminal = np.zeros(states + 1, bool)
    for s, a in np.ndindex(states, actions):
        for index, (probability, following, reward, done) in enumerate(table[s][a]):
            following = states if done and following in passable else following
            cells[s, a, index] = probability, following, reward
            terminal[following] |= done
    size = states + int(terminal[states])
    outcomes = Outcomes(
        cells[:size, ..., 0], cells[:size, ..., 1].astype(int), cells[:size, ..., 2]
    )
    return Mdp.from_outcomes(outcomes, np.pad(initial, (0, size - states)), terminal[:size])


def _passable(table: Any, initial: Array) -> set[int]:
    """The states in which some episode takes a step."""
    found: set[int] = set()
    frontier = set(np.flatnonzero(initial).tolist())
    while frontier:
        found |= frontier
        moves = [move for s in frontier for row in table[s].values() for move in row]
        frontier = {int(following) for p, following, _, done in moves if p and not done} - found
    return found
