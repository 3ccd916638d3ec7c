"""Twin delayed deterministic policy gradients.

From Fujimoto et al., Addressing Function Approximation Error in Actor-Critic Methods.
"""

import torch
from torch import Tensor, nn

from statewise.algorithms import diagnostics, requirements
from statewise.algorithms.algorithm import Algorithm
from statewise.algorithms.batch import Batch
from statewise.algorithms.setup import Setup
from statewise.algorithms.target_networks import follow, target_of


class Td3(Algorithm):
    """The policy's sigma is the exploration noise. No optimiser has it, so it stays as it is."""

    learns_from_transitions = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        requirements.needs_continuous_actions(setup)
        requirements.needs_plain_returns(setup)
        requirements.has_fixed_sigma(setup)
        self.update_noise = self.policy.size
        self.minibatches_per_update = setup.spec.loss.settings["policy_delay"]
        self.critics = nn.ModuleList(setup.critic(takes_action=True) for _ in range(2))
        self.target_policy, self.target_critics = target_of(self.policy), target_of(self.critics)
        self.policy_optimizer = setup.optimizer(self.policy.network)
        self.critic_optimizer = setup.optimizer(self.critics)

    def act(self, observation: Tensor, noise: Tensor) -> dict[str, Tensor]:
        bounds = self.policy.bounds
        action = self.policy(observation).sample(noise)
        return {"action": bounds.clip(torch.where(self.warming_up, bounds.uniform(noise), action))}

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        """r + gamma min Q'(s', policy'(s') + clipped noise), from the target networks."""
        limit = self.hyperparameters["loss.target_noise_clip"]
        noise = (self.hyperparameters["loss.target_noise"] * batch.noise).clamp(-limit, limit)
        action = self.policy.bounds.clip(self.target_policy(batch.next_observation).mode() + noise)
        first, second = (_q(x, batch.next_observation, action) for x in self.target_critics)
        return {"target": batch.reward + batch.discount * torch.minimum(first, second)}

    def update(self, batch: Batch) -> dict[str, Tensor]:
        """`policy_delay` steps of the critics, and then one of the policy and the targets."""
        for part in batch.split(self.minibatches_per_update):
            first, second = (_q(x, part.observation, part.action) for x in self.critics)
            errors = (first - part.target).square() + (second - part.target).square()
            self.critic_optimizer.minimize(errors.mean())

        policy_loss = -_q(self.critics[0], part.observation, self.policy(part.observation).mode())
        self.policy_optimizer.minimize(policy_loss.mean())
        follow(self.target_policy.network, self.policy.network, self.hyperparameters["loss.polyak"])
        follow(self.target_critics, self.critics, self.hyperparameters["loss.polyak"])
        return {"policy_loss": policy_loss, "q": first} | diagnostics.of_critic(first, part.target)


def _q(critic: nn.Module, observation: Tensor, action: Tensor) -> Tensor:
    return critic(torch.cat([observation, action], -1)).squeeze(-1)
