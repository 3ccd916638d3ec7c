import torch
from torch import nn


class Lstm(nn.Module):
    def __init__(self, observation_space, outputs, width=32):
        super().__init__()
        self.state_size = 2 * width
        self.cell = nn.LSTMCell(observation_space.shape[0], width)
        self.last = nn.Linear(width, outputs)

    def forward(self, observation, state):
        hidden, cell = self.cell(observation, state.chunk(2, -1))
        return self.last(hidden), torch.cat([hidden, cell], -1)
