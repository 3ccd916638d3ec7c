"""What DQN and PQN share: a policy that is greedy in its Q values, and explores at random."""

import torch
from torch import Tensor

from statewise.algorithms import requirements
from statewise.algorithms.algorithm import Algorithm
from statewise.algorithms.setup import Setup
from statewise.networks.distributions import Categorical


class QLearning(Algorithm):
    """The policy's logits are the Q values, so its mode is the best action that is allowed."""

    is_greedy = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        loss = f"loss={setup.spec.loss.name}"
        setup.needs_one_choice(loss)
        requirements.needs_plain_returns(setup)
        requirements.has_no_objective(setup, "eval.sample")
        setup.unused["critic"] = f"the network of {loss} is set under policy"
        self.optimizer = setup.optimizer(self.policy)

    @property
    def epsilon(self) -> Tensor:
        """It falls in a straight line over the first `exploration` of the budget."""
        numbers = self.hyperparameters
        share = (numbers["progress"] / numbers["loss.exploration"]).clamp(max=1)
        return numbers["loss.first_epsilon"].lerp(numbers["loss.last_epsilon"], share)

    def act(self, observation: Tensor, noise: Tensor) -> dict[str, Tensor]:
        q: Categorical = self.policy(observation)
        return {"action": q.epsilon_greedy(torch.where(self.warming_up, 1, self.epsilon), noise)}
