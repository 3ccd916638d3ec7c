"""Deep Q-learning, from Mnih et al., Human-Level Control through Deep Reinforcement Learning.

`double` is from van Hasselt et al., Deep Reinforcement Learning with Double Q-learning.
"""

import torch
from torch import Tensor

from statewise.algorithms import diagnostics
from statewise.algorithms.batch import Batch
from statewise.algorithms.q_learning import QLearning
from statewise.algorithms.setup import Setup
from statewise.algorithms.target_networks import follow, target_of
from statewise.networks.distributions import at


class Dqn(QLearning):
    learns_from_transitions = True
    updates: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.is_double = setup.spec.loss.settings["double"]
        self.target_policy = target_of(self.policy)
        self.register_buffer("updates", torch.zeros((), dtype=torch.int64))

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        """r + gamma Q'(s', a'). Double Q-learning lets the network that learns choose a'."""
        next_q = self.target_policy(batch.next_observation)
        chooser = self.policy(batch.next_observation) if self.is_double else next_q
        return {"target": batch.reward + batch.discount * at(next_q.logits, chooser.mode())}

    def update(self, batch: Batch) -> dict[str, Tensor]:
        q = at(self.policy(batch.observation).logits, batch.action)
        error = (q - batch.target).abs()
        self.optimizer.minimize(torch.where(error < 1, 0.5 * error.square(), error - 0.5).mean())

        self.updates += 1
        is_due = self.updates % self.hyperparameters["loss.target_every"].long() == 0
        share = is_due * self.hyperparameters["loss.polyak"]
        follow(self.target_policy.network, self.policy.network, share)
        return {"q": q, "epsilon": self.epsilon} | diagnostics.of_critic(q, batch.target)
