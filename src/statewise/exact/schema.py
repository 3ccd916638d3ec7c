"""The layout of MDP and LQR files: plain data to checked cases."""

from collections import Counter
from typing import Any

import numpy as np

from statewise.errors import UserError
from statewise.exact.fields import array, mapping, normalize, number
from statewise.exact.lqr import MAX_DIMENSION, LqrCase, System
from statewise.exact.mdp import (
    DEFAULT_GAMMA,
    Array,
    Case,
    Criterion,
    Mdp,
    Outcomes,
    check_size,
    name_states,
)

COMMON = ("name", "gamma", "description", "expected", "tied")  # The last three are ignored.
CASE = (*COMMON, "criterion", "temperature", "logits")
TABLES = ("transitions", "rewards", "initial")
MDP = (*TABLES, "terminal")
MATRICES = ("A", "B", "Q", "R", "initial_second_moment")
LQR = (*COMMON, *MATRICES, "noise_covariance", "K", "probe")


def parse(data: Any, name: str) -> Case | LqrCase:
    """A case from a file's contents. `name` serves if the file gives none."""
    keys = {str(key).strip().lower() for key in data} if isinstance(data, dict) else set()
    if keys & {"a", "b"}:
        return _lqr_case(mapping(data, "The file", LQR, MATRICES), name)
    if keys & set(MDP) and "mdp" not in keys:
        fields = tables = mapping(data, "The file", (*CASE, *MDP), TABLES)
    else:
        fields = mapping(data, "The file", (*CASE, "mdp"), ["mdp"])
        tables = mapping(fields["mdp"], "mdp", MDP, TABLES)
    mdp = _mdp(tables)
    criterion = Criterion(
        str(fields.get("criterion", "discounted")).strip().lower(),
        number(fields.get("gamma", DEFAULT_GAMMA), "gamma"),
        number(fields.get("temperature", 0), "temperature"),
    )
    logits = np.zeros(mdp.rewards.shape)
    if "logits" in fields:
        logits = array(fields["logits"], "logits", ("state", mdp.states), ("action", mdp.actions))
    return Case(str(fields.get("name", name)), mdp, criterion, logits)


def _outline(data: Any, key: str) -> tuple[int, int]:
    """How many rows there are, and their usual length: the odd ones out get the blame."""
    rows = [row for row in data if isinstance(row, list)] if isinstance(data, list) else []
    if not any(rows):
        raise UserError(f"{key} should be a list of rows, each a list.")
    return len(data), Counter(len(row) for row in rows if row).most_common(1)[0][0]


def _mdp(tables: dict[str, Any]) -> Mdp:
    states, actions = _outline(tables["transitions"], "transitions")
    check_size(states, actions)
    axes = ("state", states), ("action", actions), ("next state", states)
    terminal = _terminal(tables.get("terminal", []), states)
    transitions = array(tables["transitions"], "transitions", *axes)
    transitions[terminal] = 1 / states  # These rows are never used, so they need not sum to 1.
    normalize(transitions, "transitions", *axes)
    initial = normalize(array(tables["initial"], "initial", axes[0]), "initial", axes[0])
    if not initial[~terminal].any():
        starts = name_states(np.flatnonzero(initial))
        raise UserError(f"Every episode is over before it begins: it starts in terminal {starts}.")
    if _depth(tables["rewards"]) < 3:
        return Mdp(transitions, array(tables["rewards"], "rewards", *axes[:2]), initial, terminal)
    next_state = np.broadcast_to(np.arange(states), transitions.shape)
    outcomes = Outcomes(transitions, next_state, array(tables["rewards"], "rewards", *axes))
    return Mdp.from_outcomes(outcomes, initial, terminal)


def _depth(data: Any) -> int:
    return 1 + _depth(data[0]) if isinstance(data, list) and data else 0


def _terminal(given: Any, states: int) -> Array:
    terminal = np.zeros(states, bool)
    for entry in given if isinstance(given, list) else [given]:
        state = number(entry, "An entry of terminal, the list of terminal states,")
        if not (state.is_integer() and 0 <= state < states):
            raise UserError(f"terminal lists state {entry}, but the states are 0 to {states - 1}.")
        if terminal[int(state)]:
            raise UserError(f"terminal lists state {entry} twice. It holds numbers, not flags.")
        terminal[int(state)] = True
    return terminal


def _lqr_case(fields: dict[str, Any], name: str) -> LqrCase:
    n, m = _outline(fields["A"], "A")[0], _outline(fields["B"], "B")[1]
    if max(n, m) > MAX_DIMENSION:
        raise UserError(f"An LQR may have {MAX_DIMENSION} states and inputs; this has {max(n, m)}.")

    def matrix(key: str, rows: int, columns: int) -> Array:
        if key not in fields:
            return np.zeros((rows, columns))
        return array(fields[key], key, ("row", rows), ("column", columns))

    def semidefinite(key: str, size: int) -> Array:
        square = matrix(key, size, size)
        slack = 1e-9 * np.abs(square).max()
        if np.abs(square - square.T).max() > slack:
            raise UserError(f"{key} should be symmetric.")
        if (lowest := np.linalg.eigvalsh(square)[0]) < -slack:
            raise UserError(f"{key} should be positive semidefinite; it has eigenvalue {lowest:g}.")
        return (square + square.T) / 2

    system = System(
        A=matrix("A", n, n),
        B=matrix("B", n, m),
        Q=semidefinite("Q", n),
        R=semidefinite("R", m),
        start=semidefinite("initial_second_moment", n),
        noise=semidefinite("noise_covariance", n),
    )
    probe = None
    if "probe" in fields:
        point = mapping(fields["probe"], "probe", ("state", "action"), ("state", "action"))
        state = array(point["state"], "probe.state", ("feature", n))
        probe = state, array(point["action"], "probe.action", ("feature", m))
    criterion = Criterion(gamma=number(fields.get("gamma", DEFAULT_GAMMA), "gamma"))
    return LqrCase(str(fields.get("name", name)), system, criterion, matrix("K", m, n), probe)
