"""What the training loop asks of an algorithm."""

from typing import Any

import torch
from torch import Tensor, nn

from statewise.algorithms.batch import Batch
from statewise.algorithms.setup import Setup


class Algorithm(nn.Module):
    """One run's networks, and how they act and learn.

    Each generation the loop calls `act` for every step, and then `targets` and `update` for every
    minibatch. All that changes must be a parameter, a buffer or an optimiser, and change in place.
    """

    whole_trajectories = False  # True keeps a trajectory's steps together in a minibatch.
    is_greedy = False  # True says that the policy's logits only rank the actions, as Q values do.
    learns_from_episodes = False  # True asks for recipe=groups, whose batches have padding.
    learns_from_transitions = False  # True asks for recipe=off_policy. Then these two apply:
    update_noise = 0  # How many standard normal numbers each sample should have in `batch.noise`.
    minibatches_per_update = 1  # How many minibatches `update` is given at once, one after another.

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.policy = setup.policy
        self.hyperparameters = setup.hyperparameters
        self.warming_up = setup.hyperparameters["warming_up"]  # True during replay.warmup.
        # Memory, by name. `act` is given each state by that name, and returns its next value.
        self.state_sizes: dict[str, int] = {}
        self.unrecorded_states: list[str] = []  # The batch has the others, as they were.
        self.discounts_states = setup.spec.state_weighting == "discounted"

    def act(self, observation: Tensor, noise: Tensor) -> dict[str, Tensor]:
        """The `action` for each of [copies, features], and whatever else the batch should hold."""
        mu = self.policy(observation)
        action = mu.sample(noise)
        return {"action": action, "log_mu": mu.log_prob(action)}

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        """More fields for the batch, computed without gradients from whole trajectories."""
        return {}

    def update(self, batch: Batch) -> dict[str, Tensor]:
        """Learn from one minibatch. The mean of each tensor returned is a column of metrics.csv."""
        raise NotImplementedError

    def after_generation(self, metrics: dict[str, float]) -> None:
        """Called with the means of what `update` returned. It runs in eager PyTorch."""

    def state_weight(self, batch: Batch) -> Tensor | float:
        """gamma^k for step k of an episode makes the discounted policy gradient unbiased."""
        return self.hyperparameters["gamma"] ** batch.timestep if self.discounts_states else 1.0

    def get_extra_state(self) -> dict[str, Any]:
        """A checkpoint also holds any `torch.optim` optimiser that is an attribute."""
        optimizers = {k: x for k, x in vars(self).items() if isinstance(x, torch.optim.Optimizer)}
        return {name: optimizer.state_dict() for name, optimizer in optimizers.items()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        for name, saved in state.items():
            getattr(self, name).load_state_dict(saved)
