"""The linear-quadratic regulator, in closed form.

x' = A x + B u + w earns -(x'Q x + u'R u). The policy is u = -K x, and M = A - B K.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from statewise.errors import UserError
from statewise.exact.mdp import Array, Criterion

MAX_DIMENSION = 200
STABILITY_MARGIN = 1e-9  # Any closer to a radius of 1, rounding decides whether sums converge.


class System(NamedTuple):
    A: Array  # [n, n]
    B: Array  # [n, m]
    Q: Array  # [n, n]
    R: Array  # [m, m]
    start: Array  # [n, n]: E[x0 x0']
    noise: Array  # [n, n]: W = E[w w']


@dataclass(frozen=True, eq=False)
class LqrCase:
    name: str
    system: System
    criterion: Criterion
    gain: Array  # K [m, n]
    probe: tuple[Array, Array] | None = None  # A state and an action at which to report values.

    def __str__(self) -> str:
        n, m = self.system.B.shape
        return f"{self.name}: LQR with x in R^{n} and u in R^{m}; {self.criterion}"


def double_integrator() -> LqrCase:
    """A position and a velocity, pushed without noise."""
    system = System(
        A=np.array([[1.0, 0.1], [0.0, 1.0]]),
        B=np.array([[0.0], [1.0]]),
        Q=np.diag([1.0, 0.1]),
        R=np.array([[0.05]]),
        start=np.eye(2) * 4 / 3,
        noise=np.zeros((2, 2)),
    )
    return LqrCase("double_integrator", system, Criterion(gamma=0.95), np.array([[0.6, 0.5]]))


def check(system: System, criterion: Criterion) -> None:
    if criterion.name == "total" and system.noise.any():
        raise UserError(
            "The total criterion has no meaning on an LQR with noise: every policy pays for ever. "
            "Use the average or the discounted criterion."
        )


def _series(matrix: Array, term: Array) -> Array:
    """sum_k matrix^k term matrix'^k."""
    return linalg.solve_discrete_lyapunov(matrix, term)


@dataclass(frozen=True, eq=False)
class Regulator:
    """A system under the gain K. Only `stable`, `radius` and `objective` hold if it is unstable."""

    system: System
    gain: Array
    criterion: Criterion

    @cached_property
    def loop(self) -> Array:
        return self.system.A - self.system.B @ self.gain

    @cached_property
    def radius(self) -> float:
        """The spectral radius of M."""
        return float(np.abs(np.linalg.eigvals(self.loop)).max())

    @property
    def stable(self) -> bool:
        return self.criterion.discount**0.5 * self.radius < 1 - STABILITY_MARGIN

    @cached_property
    def value_matrix(self) -> Array:
        """P = Q + K'R K + gamma M'P M."""
        cost = self.system.Q + self.gain.T @ self.system.R @ self.gain
        return _series(self.criterion.discount**0.5 * self.loop.T, cost)

    @cached_property
    def _sources(self) -> Array:
        """The second moment that the start and the noise put into the state, as the criterion
        weighs them: S0 + gamma W / (1 - gamma) if discounted, S0 in total, and W on average."""
        gamma, start, noise = self.criterion.discount, self.system.start, self.system.noise
        if self.criterion.name == "discounted":
            return start + gamma / (1 - gamma) * noise
        return noise if self.criterion.name == "average" else start

    @cached_property
    def state_moment(self) -> Array:
        """S = sources + gamma M S M': the second moment of the occupancy."""
        return _series(self.criterion.discount**0.5 * self.loop, self._sources)

    @property
    def objective(self) -> float:
        """-trace(P sources), or -inf for an unstable gain."""
        return -float(np.trace(self.value_matrix @ self._sources)) if self.stable else -np.inf

    @cached_property
    def value_offset(self) -> float:
        """c in V(x) = -x'P x - c. On average it gives V a stationary mean of zero."""
        if self.criterion.name == "average":
            return -float(np.trace(self.value_matrix @ self.state_moment))
        return float(np.trace(self.value_matrix @ (self._sources - self.system.start)))

    def value(self, x: Array) -> float:
        return float(-x @ self.value_matrix @ x - self.value_offset)

    def action_value(self, x: Array, u: Array) -> float:
        """Q(x, u) = -x'Q x - u'R u - gamma z'P z - c, with z = A x + B u."""
        z = self.system.A @ x + self.system.B @ u
        later = self.criterion.discount * z @ self.value_matrix @ z
        return float(-x @ self.system.Q @ x - u @ self.system.R @ u - later - self.value_offset)

    def action_gradient(self, x: Array, u: Array) -> Array:
        """dQ/du = -2 R u - 2 gamma B'P z. It is linear, so x and u may be matrices of columns."""
        z = self.system.A @ x + self.system.B @ u
        later = self.criterion.discount * self.system.B.T @ self.value_matrix @ z
        return -2 * (self.system.R @ u + later)

    def direction(self, moment: Array) -> Array:
        """E[-dQ/du x'] at u = -K x, over states with this second moment: [m, n]."""
        return -self.action_gradient(moment, -self.gain @ moment)

    @property
    def gradient(self) -> Array:
        """dJ/dK: the deterministic policy gradient."""
        return self.direction(self.state_moment)

    @property
    def undiscounted_direction(self) -> Array | None:
        """The gradient's formula with undiscounted visits, where those are finite."""
        total = Regulator(self.system, self.gain, Criterion("total"))
        if self.system.noise.any() or not total.stable:
            return None
        return self.direction(total.state_moment)

    def offset_cost(self, offset: Array) -> float:
        """What u = -K x + offset loses against u = -K x, if x0 has mean zero and K is stable.

        The offset moves only the mean state: m' = M m + B offset, from m = 0.
        """
        n, push = len(self.loop), self.system.B @ offset
        action = np.column_stack([-self.gain, offset])  # Acts on (m, 1), as do `cost` and `loop`.
        cost = linalg.block_diag(self.system.Q, 0) + action.T @ self.system.R @ action
        if self.criterion.name == "discounted":
            loop = np.block([[self.loop, push[:, None]], [np.zeros(n), 1]])
            return float(_series(self.criterion.gamma**0.5 * loop.T, cost)[n, n])
        rest = np.append(np.linalg.solve(np.eye(n) - self.loop, push), 1)
        if (per_step := float(rest @ cost @ rest)) > 0 or self.criterion.name == "average":
            return per_step if self.criterion.name == "average" else np.inf
        return float(rest[:n] @ self.value_matrix @ rest[:n])  # It comes to rest at no cost.


def optimal(system: System, criterion: Criterion) -> Regulator:
    """K* = gamma (R + gamma B'P B)^-1 B'P A, with P from the discounted Riccati equation."""
    check(system, criterion)
    a, b = criterion.discount**0.5 * system.A, criterion.discount**0.5 * system.B
    try:
        p = linalg.solve_discrete_are(a, b, system.Q, system.R)
        gain = np.linalg.solve(system.R + b.T @ p @ b, b.T @ p @ a)
    except ValueError as error:
        raise UserError(
            "This LQR has no stable optimal gain: B must be able to stabilise A, "
            "Q must see every mode that does not decay, and R should be positive definite."
        ) from error
    return Regulator(system, gain, criterion)
