"""The stock network with memory."""

import numpy as np
import torch
from torch import Tensor, nn

from statewise.networks.perceptron import initialised, perceptron
from statewise.spec import Network


class Gru(nn.Module):
    """An encoder, the cell of `torch.nn.GRU`, and a perceptron.

    Only `recur` has to go step by step. `before` and `after` take all the steps at once.
    """

    def __init__(
        self,
        settings: Network,
        encoder: nn.Module,
        inputs: int,
        gains: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.encoder, self.state_size = encoder, settings.width
        self.from_input, self.from_state = (
            initialised(nn.Linear(size, 3 * settings.width), settings.init, np.sqrt(3), rng)
            for size in (inputs, settings.width)
        )
        self.head = perceptron(settings, settings.width, gains, rng)

    def before(self, features: Tensor) -> Tensor:
        return self.from_input(self.encoder(features))

    def recur(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        sizes = [2 * self.state_size, self.state_size]
        input_gates, input_new = inputs.split(sizes, -1)
        state_gates, state_new = self.from_state(state).split(sizes, -1)
        reset, update = (input_gates + state_gates).sigmoid().chunk(2, -1)
        new = torch.tanh(input_new + reset * state_new)
        state = new + update * (state - new)
        return state, state

    def after(self, hidden: Tensor) -> Tensor:
        return self.head(hidden)
