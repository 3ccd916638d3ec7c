"""Advantage estimators: pure functions of tensors with time on the last axis.

In the formulas q = r + gamma V(s'), delta = q - V(s), and a trace stops at a termination, a
truncation and the last step. Settings are numbers, or tensors that broadcast against the steps.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from statewise.rows import following, reverse_scan

Number = Tensor | float


class Steps(NamedTuple):
    """Consecutive steps, each field [..., time]. The two flags are 0 or 1."""

    reward: Tensor
    value: Tensor
    next_value: Tensor  # Of the state that the step really reached, before any reset.
    log_ratio: Tensor  # log pi - log mu
    terminated: Tensor
    truncated: Tensor

    def backup(self, gamma: Number) -> Tensor:
        """q. A time limit still bootstraps; a termination does not."""
        return self.reward + gamma * (1 - self.terminated) * self.next_value

    def discount(self, gamma: Number) -> Tensor:
        """gamma where the trace goes on, and 0 where it stops."""
        return gamma * (1 - self.terminated) * (1 - self.truncated)


class Estimate(NamedTuple):
    advantage: Tensor
    target: Tensor  # What the critic should predict.


def _trace(steps: Steps, q: Tensor, discount: Tensor, rho: Number, c: Number) -> Estimate:
    """The reverse scan: e_t = rho_t delta_t + discount_t c_t e_{t+1}, and the target is V + e."""
    delta = q - steps.value
    later = discount * following(reverse_scan(rho * delta, discount * c))
    return Estimate(delta + later, steps.value + rho * delta + c * later)


def retrace(steps: Steps, gamma: Number, lam: Number = 1.0, cap: Number = torch.inf) -> Estimate:
    """A_t = delta_t + gamma lam w_{t+1} A_{t+1}, target = V + w A, with w = min(1, ratio).

    Algorithm 1 of Hu et al., with q capped at `cap`. On-policy it is GAE.
    """
    w = steps.log_ratio.clamp(max=0).exp()
    return _trace(steps, steps.backup(gamma).clamp(max=cap), steps.discount(gamma * lam), w, w)


def q_retrace(
    steps: Steps, gamma: Number, q: Tensor, lam: Number = 1.0, from_q: bool = True
) -> Estimate:
    """Retrace as Munos et al. define it, in Safe and Efficient Off-Policy Reinforcement Learning.

    `q` is the critic's Q(s, a), and V is the mean of Q under pi. With c = lam min(1, ratio),
    target_t = r + gamma V(s') + gamma c_{t+1} (target_{t+1} - Q_{t+1}).
    The advantage is Q - V if `from_q`, and otherwise target - V.
    """
    c = lam * steps.log_ratio.clamp(max=0).exp()
    target = q + reverse_scan(steps.backup(gamma) - q, steps.discount(gamma) * following(c))
    return Estimate((q if from_q else target) - steps.value, target)


def vtrace(
    steps: Steps, gamma: Number, lam: Number = 1.0, rho_bar: Number = 1.0, c_bar: Number = 1.0
) -> Estimate:
    """Retrace with a threshold each for the TD error and the trace (IMPALA's V-trace).

    The advantage carries no importance weight for its own step: that is the objective's job.
    """
    ratio = steps.log_ratio.exp()
    rho, c = ratio.clamp(max=rho_bar), ratio.clamp(max=c_bar)
    return _trace(steps, steps.backup(gamma), steps.discount(gamma * lam), rho, c)


def gae(steps: Steps, gamma: Number, lam: Number = 0.95) -> Estimate:
    """A_t = delta_t + gamma lam A_{t+1}, with no off-policy correction."""
    return _trace(steps, steps.backup(gamma), steps.discount(gamma * lam), 1.0, 1.0)


def td(steps: Steps, gamma: Number) -> Estimate:
    """A_t = delta_t."""
    return n_step(steps, gamma, 1)


def n_step(steps: Steps, gamma: Number, n: int) -> Estimate:
    """At most n rewards and then a bootstrap: the discounted sum of the next n deltas."""
    advantage = delta = steps.backup(gamma) - steps.value
    for _ in range(n - 1):
        advantage = delta + steps.discount(gamma) * following(advantage)
    return Estimate(advantage, steps.value + advantage)


def group(steps: Steps, gamma: Number, group_size: int, scale: str = "deviation") -> Estimate:
    """Each step's advantage is M, its episode's return less the mean of its group's.

    Each trajectory is one episode, and the episodes of a group lie side by side. `deviation`
    divides M by theirs, and `leave_one_out` takes the mean of the other episodes alone.
    """
    returns = reverse_scan(steps.reward, steps.discount(gamma))[:, 0].view(-1, group_size)
    lead = returns - returns.mean(-1, keepdim=True)
    # Rounding must not give a sign to an episode that is as good as the mean.
    lead = torch.where(lead.abs() > 1e-6 * returns.abs().amax(-1, keepdim=True), lead, 0)
    if scale == "deviation":
        lead = lead / (returns.std(-1, keepdim=True) + 1e-4)
    elif scale == "leave_one_out":
        lead = lead * group_size / (group_size - 1)
    advantage = lead.reshape(-1, 1).expand_as(steps.reward)
    return Estimate(advantage, torch.zeros_like(advantage))


ESTIMATORS: dict[str, Callable[..., Estimate]] = {
    estimator.__name__: estimator for estimator in (retrace, vtrace, gae, td, n_step)
}
