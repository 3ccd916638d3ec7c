"""Deterministic policy gradients: the policy climbs a Q critic, and explores by added noise."""

import torch
from torch import Tensor, nn

from statewise.algorithms import diagnostics, requirements
from statewise.algorithms.algorithm import Algorithm
from statewise.algorithms.batch import Batch
from statewise.algorithms.setup import Setup
from statewise.algorithms.target_networks import follow, target_of


class Dpg(Algorithm):
    """The policy's sigma is the exploration noise. No optimiser has it, so it stays as it is."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        requirements.needs_continuous_actions(setup)
        requirements.has_fixed_sigma(setup)
        self.critic = setup.critic(takes_action=True)
        self.target_policy, self.target_critic = target_of(self.policy), target_of(self.critic)
        lr_scale = self.hyperparameters["loss.policy_lr_scale"]
        self.policy_optimizer = setup.optimizer(self.policy.network, lr_scale=lr_scale)
        self.critic_optimizer = setup.optimizer(self.critic)

    def act(self, observation: Tensor, noise: Tensor) -> dict[str, Tensor]:
        return {"action": self.policy(observation).sample(noise)}

    def q(self, critic: nn.Module, observation: Tensor, action: Tensor) -> Tensor:
        """Q of the action as the environment takes it. The gradient passes through the clipping."""
        clipped = self.policy.bounds.clip(action.detach()) + (action - action.detach())
        return critic(torch.cat([observation, clipped], -1)).squeeze(-1)

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        """r + gamma Q'(s', policy'(s')), from the target networks."""

        def next_value(observation: Tensor) -> Tensor:
            return self.q(self.target_critic, observation, self.target_policy(observation).mode())

        discount = self.hyperparameters["gamma"] * (1 - batch.terminated)
        return {"target": batch.reward + discount * batch.after_each_step(next_value)}

    def update(self, batch: Batch) -> dict[str, Tensor]:
        pi = self.policy(batch.observation)
        policy_loss = -self.q(self.critic, batch.observation, pi.mode())
        self.policy_optimizer.minimize((self.state_weight(batch) * policy_loss).mean())

        value = self.q(self.critic, batch.observation, batch.action)
        self.critic_optimizer.minimize((batch.target - value).square().mean())

        follow(self.target_policy.network, self.policy.network, self.hyperparameters["loss.polyak"])
        follow(self.target_critic, self.critic, self.hyperparameters["loss.polyak"])
        metrics = {"policy_loss": policy_loss, "sigma": pi.std, "td_error": batch.target - value}
        return metrics | diagnostics.of_critic(value, batch.target)
