"""The best policy of a finite MDP, by policy iteration."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from statewise.errors import UserError
from statewise.exact.evaluation import ROUNDING, Evaluation, evaluate, solve
from statewise.exact.mdp import Array, Criterion, Mdp, name_states

MAX_ITERATIONS = 1000
SWEEP_BUDGET = 10**8  # Multiplications to spend between two solves, each of which costs more.
QUIET_SWEEPS = 20


def optimum(mdp: Mdp, criterion: Criterion, start: Array | None = None) -> Evaluation:
    """The policy that is best in every state at temperature 0.

    This is Howard's multichain iteration: raise the gain where possible, and then the values.
    An action is replaced only by a strictly better one. So, under the total criterion, a policy
    that ends turns into one that does not only if some loop pays for ever.
    """
    criterion = replace(criterion, temperature=0.0)
    current = evaluate(mdp, mdp.uniform_policy if start is None else start, criterion)
    for _ in range(MAX_ITERATIONS):
        if np.array_equal(policy := _improved(current), current.policy):
            return current
        current = solve(mdp, policy, criterion)
        if criterion.name == "total" and current.classes:
            raise UserError(
                "The total criterion has no optimum: a policy can stay in "
                f"{name_states(current.classes[0])}, never end, and earn without limit."
            )
    raise UserError(f"Policy iteration did not settle in {MAX_ITERATIONS:,} steps.")


def _improved(at: Evaluation) -> Array:
    """A better policy if there is one. Sweeps of value iteration look ahead, to save solves."""
    mdp, policy, action_values = at.mdp, at.policy, at.action_values
    barred = np.zeros(policy.shape)
    if len(at.classes) > 1:
        reach, slack = mdp.expect(at.gain), 100 * ROUNDING * np.abs(mdp.rewards).max()
        if (richer := _switch(policy, reach, barred, slack)) is not policy:
            return richer
        barred[reach < reach.max(-1, keepdims=True) - slack] = -np.inf
    quiet = 0
    for _ in range(min(mdp.states, 1 + SWEEP_BUDGET // mdp.moves.size)):
        slack = ROUNDING * np.abs(action_values).max()
        before, policy = policy, _switch(policy, action_values, barred, slack)
        quiet = quiet + 1 if policy is before else 0
        if policy is at.policy or quiet == QUIET_SWEEPS:
            break
        later = mdp.expect(np.einsum("sa,sa->s", policy, action_values))
        action_values = mdp.rewards - at.gain[:, None] + at.criterion.discount * later
    return policy


def _switch(policy: Array, scores: Array, barred: Array, slack: float) -> Array:
    """Take the best action wherever it beats the policy by over `slack`; else `policy` itself."""
    best = (scores + barred).argmax(-1)
    lead = scores[np.arange(len(best)), best] - np.einsum("sa,sa->s", policy, scores)
    if not len(states := np.flatnonzero(lead > slack)):
        return policy
    switched = policy.copy()
    switched[states] = 0
    switched[states, best[states]] = 1
    return switched


def soft_optimum(mdp: Mdp, criterion: Criterion) -> Evaluation:
    """The best policy at the criterion's temperature: iterate pi = softmax(Q / tau)."""
    if not criterion.temperature:
        return optimum(mdp, criterion)
    current = evaluate(mdp, mdp.uniform_policy, criterion)
    try:
        for _ in range(MAX_ITERATIONS):
            policy = softmax(current.action_values / criterion.temperature, axis=-1)
            before, current = current, evaluate(mdp, policy, criterion)
            if np.abs(current.policy - before.policy).max() < 1e-7:  # J's error is its square.
                return current
    except UserError as error:
        raise UserError(f"No policy is best at this temperature. On the way: {error}") from error
    raise UserError(f"Soft policy iteration did not settle in {MAX_ITERATIONS:,} steps.")
