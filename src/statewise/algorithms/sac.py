"""Soft actor-critic with a learned temperature.

From Haarnoja et al., Soft Actor-Critic Algorithms and Applications.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from statewise.algorithms import diagnostics, requirements
from statewise.algorithms.algorithm import Algorithm
from statewise.algorithms.batch import Batch
from statewise.algorithms.setup import Setup
from statewise.algorithms.target_networks import follow, target_of
from statewise.errors import UserError


class Sac(Algorithm):
    """A stored action is the Gaussian's sample. The critics and the environment get its tanh."""

    learns_from_transitions = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        _check(setup)
        self.update_noise = 2 * self.policy.size
        self.critics = nn.ModuleList(setup.critic(takes_action=True) for _ in range(2))
        self.target_critics = target_of(self.critics)
        self.log_temperature = nn.Parameter(self.hyperparameters["loss.temperature"].log())
        self.learns_temperature = setup.spec.loss.settings["learn_temperature"]
        # A sigma that depends on the state needs no parameter beside the network.
        actor = self.policy.network if self.policy.state_dependent else self.policy
        self.policy_optimizer = setup.optimizer(actor)
        self.critic_optimizer = setup.optimizer(self.critics)
        self.temperature_optimizer = setup.optimizer(self.log_temperature)

    def act(self, observation: Tensor, noise: Tensor) -> dict[str, Tensor]:
        action = self.policy(observation).sample(noise)
        return {"action": torch.where(self.warming_up, self.policy.bounds.uniform(noise), action)}

    def sample(self, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """An action between -1 and 1, and its log density, both with gradients."""
        pi = self.policy(observation)
        unsquashed = pi.sample(noise)
        log_slope = 2 * (math.log(2) - unsquashed - softplus(-2 * unsquashed))  # Of tanh.
        return unsquashed.tanh(), pi.log_prob(unsquashed) - log_slope.sum(-1)

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        """r + gamma (min Q'(s', a') - temperature log pi(a' | s')), with a' drawn from pi."""
        action, log_pi = self.sample(batch.next_observation, batch.noise[..., : self.policy.size])
        q = torch.minimum(*self.q(self.target_critics, batch.next_observation, action))
        return {"target": batch.reward + batch.discount * (q - self.log_temperature.exp() * log_pi)}

    def update(self, batch: Batch) -> dict[str, Tensor]:
        first, second = self.q(self.critics, batch.observation, batch.action.tanh())
        errors = (first - batch.target).square() + (second - batch.target).square()
        self.critic_optimizer.minimize(0.5 * errors.mean())
        follow(self.target_critics, self.critics, self.hyperparameters["loss.polyak"])

        temperature = self.log_temperature.detach().exp()
        action, log_pi = self.sample(batch.observation, batch.noise[..., self.policy.size :])
        q = torch.minimum(*self.q(self.critics, batch.observation, action))
        policy_loss = temperature * log_pi - q
        self.policy_optimizer.minimize(policy_loss.mean())
        self.policy.clip_std()

        if self.learns_temperature:  # It rises while the entropy is below its target.
            wanted = self.hyperparameters["loss.target_entropy"] * self.policy.size
            shortfall = wanted + log_pi.detach().mean()
            self.temperature_optimizer.minimize(-self.log_temperature * shortfall)
        metrics = {"policy_loss": policy_loss, "entropy": -log_pi, "temperature": temperature}
        return metrics | {"q": first} | diagnostics.of_critic(first, batch.target)

    def q(self, critics: nn.ModuleList, observation: Tensor, action: Tensor) -> list[Tensor]:
        inputs = torch.cat([observation, action], -1)
        return [critic(inputs).squeeze(-1) for critic in critics]


def _check(setup: Setup) -> None:
    requirements.needs_continuous_actions(setup)
    requirements.needs_squash(setup, "sample")
    requirements.needs_plain_returns(setup)
    requirements.has_no_objective(setup)
    if not setup.policy.bounds.everywhere_bounded:
        raise UserError("loss=sac needs actions with finite bounds. loss=td3 does not.")
    setup.unused["policy.scale_actions"] = "loss=sac always acts between -1 and 1"
    if not setup.spec.loss.settings["learn_temperature"]:
        setup.unused["loss.target_entropy"] = "loss.learn_temperature is false"
