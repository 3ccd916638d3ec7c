"""The exact worth of a policy on a finite MDP, and its gradient, under each criterion."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import entr, rel_entr

from statewise.errors import UserError
from statewise.exact import chains
from statewise.exact.mdp import Array, Criterion, Mdp, listed, name_states

ROUNDING = 1e-12  # Relative to the largest action value, a smaller difference is a tie.


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A policy pi [states, actions], solved. Terminal states hold zeros throughout."""

    mdp: Mdp
    policy: Array
    criterion: Criterion
    classes: list[Array]  # Recurrent classes of live states; not sought under a discount.
    gain: Array  # [states]: the long-run reward per step
    values: Array  # [states]: V, which is the bias under the average criterion
    occupancy: Array  # [states]: d, which sums to 1 only under the average criterion

    @cached_property
    def worth(self) -> Array:
        """The objective from each start [states]. A total that drifts for ever is infinite."""
        if self.criterion.name == "average":
            return self.gain
        drifts = np.abs(self.gain) > ROUNDING * np.abs(self.mdp.rewards).max()
        return np.where(drifts, np.copysign(np.inf, self.gain), self.values)

    @property
    def objective(self) -> float:
        starts = self.mdp.initial > 0
        with np.errstate(invalid="ignore"):
            return float(self.mdp.initial[starts] @ self.worth[starts])

    @cached_property
    def action_values(self) -> Array:
        """Q = R - gain + discount P V, which leaves out the first step's entropy term."""
        later = self.criterion.discount * self.mdp.expect(self.values)
        return self.mdp.rewards - self.gain[:, None] + later

    @cached_property
    def soft_action_values(self) -> Array:
        """Q - tau log pi [states, actions]."""
        entropy_term = self.criterion.temperature * log(self.policy)
        return (self.action_values - entropy_term) * self.mdp.live[:, None]

    @cached_property
    def tolerance(self) -> float:
        return ROUNDING * float(np.abs(self.action_values).max())

    @cached_property
    def advantages(self) -> Array:
        """A = Q - tau log pi - V. Rounding error is set to 0, so that it gives no label."""
        advantages = self.soft_action_values - self.values[:, None]
        return np.where(np.abs(advantages) > self.tolerance, advantages, 0.0)

    def direction(self, weights: Array) -> Array:
        """weights(s) pi(a|s) A(s, a): the expected update of the logits [states, actions]."""
        return weights[:, None] * self.policy * self.advantages + 0.0  # Adding 0 clears a -0.

    @property
    def gradient(self) -> Array:
        """dJ / d logits = d(s) pi(a|s) A(s, a)."""
        return self.direction(self.occupancy)


def log(policy: Array) -> Array:
    """log pi, kept finite where pi is 0."""
    return np.log(np.maximum(policy, np.finfo(np.float64).tiny))


def solve(mdp: Mdp, policy: Array, criterion: Criterion) -> Evaluation:
    """Like `evaluate`, but also for a policy that never ends or has several recurrent classes."""
    chain = mdp.chain(policy)
    reward = (policy * mdp.rewards + criterion.temperature * entr(policy)).sum(-1)
    classes = [] if criterion.name == "discounted" else chains.closed_classes(chain, mdp.live)
    chain *= criterion.discount
    found = chains.solve(chain, reward, mdp.initial, mdp.live, classes)
    occupancy = found.limit if criterion.name == "average" else found.visits
    return Evaluation(mdp, policy, criterion, classes, found.gain, found.values, occupancy)


def evaluate(mdp: Mdp, policy: Array, criterion: Criterion) -> Evaluation:
    """Solve V = r_pi - gain + discount P_pi V, or name the states where that has no meaning."""
    if criterion.name == "average" and mdp.terminal.any():
        raise UserError(
            "The average criterion needs one recurrent class that never ends, but episodes end in "
            f"terminal {name_states(np.flatnonzero(mdp.terminal))}. "
            "Use the total or the discounted criterion."
        )
    found = solve(mdp, policy, criterion)
    if criterion.name == "total" and found.classes:
        raise UserError(
            "The total criterion needs every episode to end, but no terminal state is ever "
            f"reached from {name_states(np.sort(np.concatenate(found.classes)))}."
        )
    if len(found.classes) > 1:
        classes = listed((name_states(states) for states in found.classes), separator="; ")
        raise UserError(
            "The average criterion needs one recurrent class, "
            f"but there are {len(found.classes):,}: {classes}."
        )
    return found


def undiscounted_visits(mdp: Mdp, policy: Array) -> Array:
    """How steps are spread over [states]: per episode if episodes end, or else per step."""
    return evaluate(mdp, policy, undiscounted(mdp)).occupancy


def undiscounted(mdp: Mdp, temperature: float = 0.0) -> Criterion:
    """The criterion without a discount that suits this MDP."""
    return Criterion("total" if mdp.terminal.any() else "average", temperature=temperature)


def undiscounted_direction(at: Evaluation) -> Array:
    """The common update: a discounted advantage, weighted by undiscounted visits."""
    return at.direction(undiscounted_visits(at.mdp, at.policy))


def performance_difference(old: Evaluation, new: Evaluation) -> float:
    """J(pi') - J(pi) = sum_s d'(s) [sum_a (pi' - pi)(Q - tau log pi) - tau KL(pi' || pi)]."""
    gained = ((new.policy - old.policy) * old.soft_action_values).sum(-1)
    if temperature := old.criterion.temperature:
        gained -= temperature * rel_entr(new.policy, old.policy).sum(-1)
    return float(new.occupancy @ gained)
