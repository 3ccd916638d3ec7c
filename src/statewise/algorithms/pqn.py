"""Q(lambda) on fresh steps from many copies, with no replay and no target network.

From Gallici et al., Simplifying Deep Temporal Difference Learning. LayerNorm keeps it stable.
"""

import torch
from torch import Tensor

from statewise.advantages import Steps, gae
from statewise.algorithms import diagnostics
from statewise.algorithms.batch import Batch
from statewise.algorithms.q_learning import QLearning
from statewise.networks.distributions import at


class Pqn(QLearning):
    def value(self, observation: Tensor) -> Tensor:
        return self.policy(observation).logits.amax((-2, -1))

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        """G = r + gamma ((1 - lambda) max Q(s') + lambda next G): GAE's target, with V = max Q."""
        steps = Steps(
            reward=batch.reward,
            value=self.value(batch.observation),
            next_value=batch.after_each_step(self.value),
            log_ratio=torch.zeros_like(batch.reward),
            terminated=batch.terminated,
            truncated=batch.truncated,
        )
        numbers = self.hyperparameters
        return {"target": gae(steps, numbers["gamma"], numbers["loss.lambda"]).target}

    def update(self, batch: Batch) -> dict[str, Tensor]:
        q = at(self.policy(batch.observation).logits, batch.action)
        self.optimizer.minimize(0.5 * (q - batch.target).square().mean())
        return {"q": q, "epsilon": self.epsilon} | diagnostics.of_critic(q, batch.target)
