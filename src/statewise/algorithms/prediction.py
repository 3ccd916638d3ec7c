"""Runs a policy and its critic, which may share a network and may have memory."""

from collections.abc import Callable, Mapping
from functools import cached_property

import torch
from torch import Tensor

from statewise.algorithms.batch import Batch
from statewise.networks.distributions import Categorical, Distribution, at
from statewise.networks.network import Network
from statewise.networks.policy import Policy, SharedCritic

Result = tuple[Tensor, Tensor | None]  # A network's outputs, and its state after each step.


class PolicyAndCritic:
    """With `has_q` the critic gives Q for each action, and otherwise V. Without one, V is 0.

    Memory is unrolled for `window` steps at a time, from the state that acting left in the batch.
    """

    def __init__(
        self, policy: Policy, critic: Network | SharedCritic | None, has_q: bool, window: int
    ) -> None:
        self.policy, self.critic, self.has_q, self.window = policy, critic, has_q, window
        # A critic's state is carried only to be recorded, and a transformer's is not recorded.
        networks = [policy.network]
        if isinstance(critic, Network) and not critic.attends:
            networks.append(critic)
        self.remembering = {_state_name(x): x for x in networks if x.state_size}
        self.unrecorded = [name for name, x in self.remembering.items() if x.attends]

    @property
    def state_sizes(self) -> dict[str, int]:
        return {name: network.state_size for name, network in self.remembering.items()}

    def step(
        self, observation: Tensor, states: Mapping[str, Tensor]
    ) -> tuple[Distribution, dict[str, Tensor]]:
        """For acting: the policy's distribution, and the states after this observation."""
        now = self._one_step(observation, states.get)
        return now.pi, {name: now.state_after(name) for name in states}

    def __call__(self, batch: Batch, from_start: bool = False) -> "Prediction":
        """For each of the batch's steps. `from_start` is for episodes that others acted in."""

        def run(network: Network) -> Result:
            if not network.state_size:
                return network(batch.observation), None
            if network.attends:
                return network.attend(batch.observation), None
            if from_start:
                first = batch.reward.new_zeros(len(batch.reward), network.state_size)
                return network.unroll(batch.observation, first, batch.timestep == 0)
            fields = batch.observation, getattr(batch, _state_name(network)), batch.timestep == 0
            seen, states, begins = (x.reshape(-1, self.window, *x.shape[2:]) for x in fields)
            outputs, after = network.unroll(seen, states[:, 0], begins)
            return outputs.view(*batch.reward.shape, -1), after.view(*batch.reward.shape, -1)

        return Prediction(self, batch.observation, run)

    def next_value(self, batch: Batch, now: "Prediction") -> Tensor:
        """V of the observation that each step reached, with the memory of that step's episode."""
        if self.critic is None:
            return now.value
        if any(x.attends for x in self.critic.modules() if isinstance(x, Network)):
            return self._attended_next_value(batch)
        if not self.remembering:
            return batch.after_each_step(lambda seen: self._one_step(seen, lambda _: None).value)
        return self._one_step(batch.after_each_step(lambda seen: seen), now.state_after).value

    def _attended_next_value(self, batch: Batch) -> Tensor:
        """A transformer has no room past the last step, so what that reached takes its place."""
        reached = batch.after_each_step(lambda seen: seen)
        history = torch.cat([batch.observation[:, :1], reached[:, :-1]], 1)
        values = self(batch.replace(observation=history)).value
        history = torch.cat([history[:, :-1], reached[:, -1:]], 1)
        return torch.cat([values[:, 1:], self(batch.replace(observation=history)).value[:, -1:]], 1)

    def _one_step(self, seen: Tensor, state_of: Callable[[str], Tensor | None]) -> "Prediction":
        def run(network: Network) -> Result:
            state = state_of(_state_name(network)) if network.state_size else None
            return network.step(seen, state)

        return Prediction(self, seen, run)


class Prediction:
    """What the networks make of some observations. Each is run at most once, when it is needed."""

    def __init__(
        self, networks: PolicyAndCritic, observation: Tensor, run: Callable[[Network], Result]
    ) -> None:
        self._networks, self._observation, self._run = networks, observation, run
        self._results: dict[Network, Result] = {}

    def _of(self, network: Network) -> Result:
        if network not in self._results:
            self._results[network] = self._run(network)
        return self._results[network]

    def state_after(self, name: str) -> Tensor:
        _, state = self._of(self._networks.remembering[name])
        assert state is not None
        return state

    @cached_property
    def pi(self) -> Distribution:
        policy = self._networks.policy
        return policy.distribution(self._of(policy.network)[0], self._observation)

    @property
    def _of_critic(self) -> Tensor:
        critic = self._networks.critic
        if critic is None:
            return torch.zeros_like(self._observation[..., :1])
        if isinstance(critic, SharedCritic):
            return self._of(critic.network)[0][..., critic.first :]
        return self._of(critic)[0]

    @property
    def value(self) -> Tensor:
        """V(s). From a Q critic it is the mean of Q under pi."""
        if not self._networks.has_q:
            return self._of_critic.squeeze(-1)
        assert isinstance(self.pi, Categorical)
        return (self.pi.log_probs.squeeze(-2).exp() * self._of_critic).sum(-1)

    def estimate(self, action: Tensor) -> Tensor:
        """What the critic learns for a step: Q(s, action), or V(s)."""
        return at(self._of_critic.unsqueeze(-2), action) if self._networks.has_q else self.value


def _state_name(network: Network) -> str:
    return f"{network.section}_state"
