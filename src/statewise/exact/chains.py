"""Markov chains with rewards: their closed classes, and the linear systems that value them."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from statewise.errors import UserError
from statewise.exact.mdp import Array, name_states

# A solve loses about as many digits as the expected length of an episode has.
MAX_EXPECTED_STEPS = 1e13


class Solution(NamedTuple):
    """Each field is [states]."""

    gain: Array  # The long-run reward per step.
    values: Array  # sum_k P^k (reward - gain), as a Cesaro sum.
    visits: Array  # sum_k Pr(s_k = s) for a transient state, and otherwise 0.
    limit: Array  # The Cesaro limit of Pr(s_k = s) for a recurrent state, and otherwise 0.


def closed_classes(chain: Array, live: Array) -> list[Array]:
    """The recurrent classes among the live states: sets that are never left once entered."""
    edges = chain > 0
    if len(hubs := np.flatnonzero(edges.all(0))) and not live[hubs[0]]:
        return []  # Every state can end in one step.
    if edges.all():
        return [np.arange(len(chain))]
    count, label = connected_components(sparse.csr_array(edges), connection="strong")
    leaves = (edges & (label[:, None] != label)).any(1) | ~live
    closed = np.setdiff1d(np.arange(count), label[leaves])
    return sorted((np.flatnonzero(label == each) for each in closed), key=min)


def solve(
    chain: Array, reward: Array, initial: Array, live: Array, classes: Sequence[Array] = ()
) -> Solution:
    """Solve g = P g and V = r - g + P V, with V of mean zero in each recurrent class.

    Live states outside `classes` must be transient, as all are in a chain multiplied by gamma.
    """
    gain, values, visits, limit = np.zeros((4, len(chain)))
    transient = live.copy()
    for states in classes:
        transient[states] = False
        # Adding 1 u' to I - P makes it invertible, and turns d' (I - P) = 0 into d' M = u'.
        uniform = np.full(len(states), 1 / len(states))
        inverse = _inverse(_block(chain, states) - uniform)
        limit[states] = stationary = inverse(uniform, trans=0)
        gain[states] = stationary @ reward[states]
        values[states] = inverse(reward[states] - gain[states], trans=1)
        values[states] -= stationary @ values[states]
        _check_solvable(np.abs(inverse(np.cos(states), trans=1)), states, "mixes")
    if len(states := np.flatnonzero(transient)):
        inverse = _inverse(_block(chain, states))
        _check_solvable(inverse(np.ones(len(states)), trans=1), states, "ends")
        gain[states] = inverse((chain @ gain)[states], trans=1)
        values[states] = inverse((reward - gain + chain @ values)[states], trans=1)
        visits[states] = inverse(initial[states], trans=0)
    for states in classes:
        limit[states] *= initial[states].sum() + (visits @ chain[:, states]).sum()
    return Solution(gain, values, visits, limit)


def _block(chain: Array, states: Array) -> Array:
    return chain if len(states) == len(chain) else chain.take(states, 0).take(states, 1)


def _inverse(block: Array) -> Callable[..., Array]:
    """Multiplication by (I - block)^-1: from the left with trans=1, from the right with 0."""
    matrix = -block
    matrix.flat[:: len(block) + 1] += 1
    with warnings.catch_warnings(action="ignore", category=linalg.LinAlgWarning):
        # The transpose is in LAPACK's order, so it is factored without a copy.
        factors = linalg.lu_factor(matrix.T, overwrite_a=True, check_finite=False)
    return partial(linalg.lu_solve, factors, check_finite=False)


def _check_solvable(steps: Array, states: Array, verb: str) -> None:
    if (slow := ~((steps >= 0) & (steps < MAX_EXPECTED_STEPS))).any():
        raise UserError(
            f"From {name_states(states[slow])} the process {verb} too slowly to be solved in "
            f"float64: it takes over {MAX_EXPECTED_STEPS:g} steps."
        )
