"""A trained policy on its own: from raw observations to the actions the environment takes."""

from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from statewise.backends.base import Shape
from statewise.backends.eager import perceptron
from statewise.errors import UserError
from statewise.networks.heads import make_head
from statewise.networks.normalizer import normalized
from statewise.networks.spaces import Layout, Leaf, encode


class Policy(nn.Module):
    """Built from the tensors and plain data in policy.pt."""

    weights: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, stored: dict[str, Any]) -> None:
        super().__init__()
        self.layout = Layout.from_data(stored["layout"])
        self.shape = Shape(tuple(stored["sizes"]), stored["activation"])
        self.head = make_head(self.layout.action, stored["squash"], stored["log_sigma"])
        self.spread = stored["spread"]
        self.normalize = stored["normalize"]
        for name in ("weights", "mean", "scale"):
            self.register_buffer(name, stored[name].clone())

    def features(self, *leaves: Tensor) -> Tensor:
        """The network's input, from a batch of each array in the observation space."""
        pairs = zip(self.layout.observation, leaves, strict=True)
        features = encode(self.layout.observation, [x.reshape(-1, leaf.size) for leaf, x in pairs])
        return normalized(features, self.mean, self.scale) if self.normalize else features

    def outputs(self, *leaves: Tensor) -> Tensor:
        return perceptron(self.shape, self.weights, self.features(*leaves))

    def forward(self, *leaves: Tensor) -> Tensor:
        action = self.head.for_env(self.head.greedy(self.outputs(*leaves)))
        leaf = self.layout.action
        return action.reshape(-1, *leaf.shape).to(getattr(torch, leaf.dtype))

    def act(self, observations: Any) -> np.ndarray:
        """Greedy actions for a batch. A Dict or Tuple space takes a dict or tuple of batches."""
        return self(*(_batch(leaf, observations) for leaf in self.layout.observation)).numpy()


def _batch(leaf: Leaf, observations: Any) -> Tensor:
    array = np.asarray(reduce(getitem, leaf.path, observations))
    if array.ndim == 0 or list(array.shape[1:]) != leaf.shape:
        expected = ", ".join(["n", *map(str, leaf.shape)])
        raise UserError(
            f"The policy takes a batch of observations, shaped ({expected}), not {array.shape}."
        )
    if leaf.counts:
        index = array.reshape(len(array), -1) - leaf.low
        if ((index < 0) | (index >= leaf.counts) | (index % 1 != 0)).any():
            raise UserError("An observation is not in its Discrete or MultiDiscrete space.")
    return torch.from_numpy(array.astype(np.int64 if leaf.counts else np.float32))
