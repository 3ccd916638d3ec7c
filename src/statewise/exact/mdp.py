"""A finite MDP, the criterion that it is judged by, and the limits on its size."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax

from statewise.errors import UserError, nearest

Array = NDArray[Any]

CRITERIA = ("discounted", "total", "average")
DEFAULT_GAMMA = 0.99
MAX_STATES = 5_000
MAX_ACTIONS = 1_000
MAX_ENTRIES = 50_000_000  # states x actions x states: 400 MB in float64
SPARSE_BELOW = 0.1
SIZE_LIMIT = (
    f"The limit is {MAX_STATES:,} states, {MAX_ACTIONS:,} actions and "
    f"{MAX_ENTRIES:,} transition probabilities (states x actions x states)."
)


def check_size(states: int, actions: int) -> None:
    if states < 1 or actions < 1:
        raise UserError("An MDP needs at least one state and one action.")
    if states > MAX_STATES or actions > MAX_ACTIONS or states**2 * actions > MAX_ENTRIES:
        raise UserError(f"{states:,} states and {actions:,} actions are too many. {SIZE_LIMIT}")


def listed(items: Iterable[Any], most: int = 8, separator: str = ", ") -> str:
    """The first few items, and a count of the rest."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return separator.join(words[:most]) + rest


def name_states(states: Iterable[Any]) -> str:
    """'state 3', or 'states 3, 5'."""
    states = list(states)
    return f"state{'s' if len(states) > 1 else ''} {listed(states)}"


@dataclass(frozen=True)
class Criterion:
    """What a policy is scored by. A step earns its reward minus temperature x log pi(a|s)."""

    name: str = "discounted"
    gamma: float = DEFAULT_GAMMA  # Read only by the discounted criterion.
    temperature: float = 0.0

    def __post_init__(self) -> None:
        if self.name not in CRITERIA:
            raise UserError(f"Unknown criterion '{self.name}'. {nearest(self.name, CRITERIA)}")
        if self.name == "discounted" and not 0 <= self.gamma < 1:
            raise UserError(
                f"gamma={self.gamma:g} is not valid: the discounted criterion needs "
                "0 <= gamma < 1. Without a discount, use the total or the average criterion."
            )
        if not 0 <= self.temperature < math.inf:
            raise UserError(f"temperature={self.temperature:g} is not valid: it should be >= 0.")

    @property
    def discount(self) -> float:
        return self.gamma if self.name == "discounted" else 1.0

    def __str__(self) -> str:
        gamma = f", gamma {self.gamma:g}" if self.name == "discounted" else ""
        entropy = f", temperature {self.temperature:g}" if self.temperature else ""
        return f"{self.name} reward{gamma}{entropy}"


class Outcomes(NamedTuple):
    """What a step can bring, each field [states, actions, outcomes]; padded with probability 0."""

    probability: Array
    next_state: Array
    reward: Array


def thresholds(probability: Array) -> Array:
    """Cumulative sums for sampling: a uniform u in [0, 1) picks index (thresholds <= u).sum()."""
    cumulative = probability.cumsum(-1)
    return cumulative / cumulative[..., -1:]


@dataclass(frozen=True, eq=False)
class Mdp:
    """Terminal states absorb and earn nothing, whatever their rows hold."""

    transitions: Array  # [states, actions, states]
    rewards: Array  # [states, actions]: the mean reward of a step
    initial: Array  # [states]
    terminal: Array  # [states], boolean
    random_rewards: Outcomes | None = None  # Only where a step may pay other than its mean.

    @classmethod
    def from_outcomes(cls, outcomes: Outcomes, initial: Array, terminal: Array) -> Self:
        states, actions, _ = outcomes.probability.shape
        transitions = np.zeros((states, actions, states))
        state, action = np.arange(states)[:, None, None], np.arange(actions)[:, None]
        np.add.at(transitions, (state, action, outcomes.next_state), outcomes.probability)
        rewards = (outcomes.probability * outcomes.reward).sum(-1)
        return cls(transitions, rewards, initial, terminal, outcomes)

    def __post_init__(self) -> None:
        ends = np.flatnonzero(self.terminal)
        self.transitions[ends] = 0
        self.transitions[ends, :, ends] = 1
        self.rewards[ends] = 0

    @property
    def states(self) -> int:
        return self.rewards.shape[0]

    @property
    def actions(self) -> int:
        return self.rewards.shape[1]

    @cached_property
    def live(self) -> Array:
        return ~self.terminal

    @cached_property
    def live_initial(self) -> Array:
        """The start distribution of the episodes that take at least one step."""
        return self.initial * self.live / self.initial[self.live].sum()

    @cached_property
    def uniform_policy(self) -> Array:
        return np.full(self.rewards.shape, 1 / self.actions)

    @cached_property
    def moves(self) -> Any:
        """The transitions as a [states x actions, states] matrix, sparse where that is quicker."""
        matrix = self.transitions.reshape(-1, self.states)
        if self.states < 100 or (possible := matrix > 0).mean() > SPARSE_BELOW:
            return matrix
        where = np.divmod(np.flatnonzero(possible), self.states)
        return sparse.csr_array((matrix[where], where), shape=matrix.shape)

    def expect(self, values: Array) -> Array:
        """(P V)(s, a) = sum_t P(t|s, a) V(t): [states] -> [states, actions]."""
        return (self.moves @ values).reshape(self.rewards.shape)

    def chain(self, policy: Array) -> Array:
        """P_pi(s, t) = sum_a pi(a|s) P(t|s, a): [states, actions] -> [states, states]."""
        if not sparse.issparse(self.moves):
            return (policy[:, None] @ self.transitions)[:, 0]
        pairs = np.arange(policy.size)
        mixing = sparse.csr_array((policy.ravel(), (pairs // self.actions, pairs)))
        return (mixing @ self.moves).toarray()

    @cached_property
    def outcomes(self) -> Outcomes:
        """The table to sample steps from. A terminal state's row is never to be used."""
        if self.random_rewards is not None:
            return self.random_rewards
        impossible = self.transitions == 0
        width = (~impossible).sum(-1).max()
        next_state = impossible.argsort(-1, kind="stable")[..., :width].copy()
        probability = np.take_along_axis(self.transitions, next_state, -1)
        reward = np.broadcast_to(self.rewards[..., None], next_state.shape)
        return Outcomes(probability, next_state, reward)

    @cached_property
    def deterministic(self) -> bool:
        """Whether the state and the action decide both the next state and the reward."""
        return bool((self.outcomes.probability[self.live].max(-1) == 1).all())


@dataclass(frozen=True, eq=False)
class Case:
    """What a file describes: an MDP, a criterion and a softmax policy."""

    name: str
    mdp: Mdp
    criterion: Criterion
    logits: Array  # [states, actions]

    @classmethod
    def uniform(cls, name: str, mdp: Mdp, gamma: float = DEFAULT_GAMMA) -> Self:
        return cls(name, mdp, Criterion(gamma=gamma), np.zeros(mdp.rewards.shape))

    @property
    def policy(self) -> Array:
        return softmax(self.logits, axis=-1)

    def __str__(self) -> str:
        ends = f" ({self.mdp.terminal.sum():,} terminal)" if self.mdp.terminal.any() else ""
        states = f"{self.mdp.states:,} state{'s' * (self.mdp.states > 1)}{ends}"
        actions = f"{self.mdp.actions:,} action{'s' * (self.mdp.actions > 1)}"
        return f"{self.name}: {states}, {actions}; {self.criterion}"
