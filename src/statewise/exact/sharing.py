"""What goes wrong when states share parameters: here, one row of logits for all of them.

Everything is under the discounted criterion, at temperature 0.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import softmax

from statewise.errors import UserError
from statewise.exact.evaluation import evaluate, undiscounted_direction
from statewise.exact.mdp import Array, Criterion, Mdp

MAX_PAIRS = 500  # States x actions. These searches solve the MDP thousands of times.


def ascend(
    mdp: Mdp,
    criterion: Criterion,
    steps: int,
    *,
    biased: bool,
    shared: bool,
    step_size: float | None = None,
) -> Array:
    """The objective [steps + 1] along plain ascent from the uniform policy.

    By default the step size is such that the first step moves the fastest logit by 0.5.
    """
    logits = np.zeros(mdp.rewards.shape)
    objectives = []
    for _ in range(steps + 1):
        at = evaluate(mdp, softmax(logits, axis=-1), criterion)
        objectives.append(at.objective)
        try:
            direction = undiscounted_direction(at) if biased else at.gradient
        except UserError:  # The policy has stopped ending or mixing, so it has no visit counts.
            break
        direction = direction.sum(0) if shared else direction
        step_size = step_size or 0.5 / max(np.abs(direction).max(), 1e3 * at.tolerance, 1e-100)
        logits += step_size * direction
    return np.array(objectives)


def shared_extreme(mdp: Mdp, criterion: Criterion, sign: int = 1) -> Array:
    """The best (sign 1) or worst (-1) policy [states, actions] that is the same in every state.

    J is not concave, so this is the best local optimum found from the centre and each corner.
    """
    scale = -sign / (np.abs(mdp.rewards).max() or 1)

    def spread(row: Array) -> Array:
        return np.tile(row.clip(0) / row.clip(0).sum(), (mdp.states, 1))

    def loss(row: Array) -> tuple[float, Array]:
        at = evaluate(mdp, spread(row), criterion)
        return scale * at.objective, scale * at.occupancy @ at.advantages

    simplex = optimize.LinearConstraint(np.ones(mdp.actions), 1, 1)
    found = (
        optimize.minimize(
            loss, start, jac=True, bounds=optimize.Bounds(0, 1), constraints=simplex, tol=1e-12
        )
        for start in (mdp.uniform_policy[0], *np.eye(mdp.actions))
    )
    return spread(min(found, key=lambda result: result.fun).x)


def free_maximiser(mdp: Mdp, criterion: Criterion) -> Array:
    """A policy that maximises J from `mdp.initial`, and that cares for nothing else.

    It solves the linear program over occupancies x(s, a) >= 0: maximise sum x R, subject to
    sum_a x(t, a) - gamma sum_sa P(t|s, a) x(s, a) = rho0(t). Unvisited states stay uniform.
    """
    leaving = np.eye(mdp.states).repeat(mdp.actions, axis=1)
    flow = leaving - criterion.gamma * mdp.transitions.reshape(-1, mdp.states).T
    costs = -mdp.rewards.ravel() / (np.abs(mdp.rewards).max() or 1)
    found = optimize.linprog(costs, A_eq=flow, b_eq=mdp.initial)
    if not found.success:
        raise UserError(f"The best policy's linear program failed: {found.message}")
    occupancy = found.x.clip(0).reshape(mdp.rewards.shape)
    occupancy[~occupancy.any(-1)] = 1
    return occupancy / occupancy.sum(-1, keepdims=True)


class Invariance(NamedTuple):
    """Two maximisers within one class of policies, both judged from the MDP's own starts."""

    best: float  # Of the maximiser for those starts.
    replayed: float  # Of the maximiser for uniform starts, which stand for a replay buffer's.

    @property
    def holds(self) -> bool:
        return self.best - self.replayed <= 1e-6 * max(abs(self.best), abs(self.replayed)) + 1e-12


def invariance(mdp: Mdp, criterion: Criterion, shared: bool) -> Invariance:
    """Whether a policy that is best from other starts is also best from the real ones."""
    maximiser = shared_extreme if shared else free_maximiser
    problems = mdp, replace(mdp, initial=mdp.live / mdp.live.sum())
    policies = (maximiser(problem, criterion) for problem in problems)
    return Invariance(*(evaluate(mdp, policy, criterion).objective for policy in policies))


class Lessons(NamedTuple):
    ascents: dict[str, Array]  # The objective along each kind of ascent.
    worst_shared: float
    invariance: dict[str, Invariance]  # For "free" and "shared" logits.


def lessons(mdp: Mdp, criterion: Criterion, steps: int, step_size: float | None = None) -> Lessons:
    """Both updates' ascents, and maximiser invariance, with free logits and with shared ones."""
    kinds = {"shared": True, "free": False}
    ascents = {
        f"{update}, {kind} logits": ascend(
            mdp, criterion, steps, biased=update == "biased", shared=shared, step_size=step_size
        )
        for kind, shared in kinds.items()
        for update in ("gradient", "biased")
    }
    worst = evaluate(mdp, shared_extreme(mdp, criterion, -1), criterion).objective
    return Lessons(ascents, worst, {k: invariance(mdp, criterion, x) for k, x in kinds.items()})
