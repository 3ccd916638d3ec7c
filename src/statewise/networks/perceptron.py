"""The stock network, and the first weights of every stock layer."""

import math
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from statewise.spec import Network

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU, "silu": nn.SiLU, "elu": nn.ELU}

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


def perceptron(
    settings: Network, inputs: int, gains: np.ndarray, rng: np.random.Generator
) -> nn.Sequential:
    """It has an output for each of `gains`, which scale orthogonal weights."""
    sizes = [inputs, *[settings.width] * settings.depth]
    layers: list[nn.Module] = []
    for below, above in pairwise(sizes):
        layers.append(initialised(nn.Linear(below, above), settings.init, math.sqrt(2), rng))
        if settings.layer_norm:
            layers.append(nn.LayerNorm(above))
        layers.append(ACTIVATIONS[settings.activation]())
    last = initialised(nn.Linear(sizes[-1], len(gains)), settings.init, gains, rng)
    return nn.Sequential(*layers, last)


def initialised(
    layer: Layer, init: str, gain: float | np.ndarray, rng: np.random.Generator
) -> Layer:
    """`uniform` is PyTorch's own rule, and `orthogonal` is PPO's."""
    outputs, inputs = layer.weight.flatten(1).shape
    if init == "uniform":
        drawn = rng.uniform(-1, 1, (inputs + 1, outputs)) / math.sqrt(inputs)
        matrix, bias = drawn[:-1], drawn[-1]
    else:
        q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
        q *= np.sign(np.diag(r))
        matrix, bias = gain * (q if inputs >= outputs else q.T), np.zeros(outputs)
    assert layer.bias is not None
    with torch.no_grad():
        layer.weight.copy_(torch.from_numpy(matrix.T).reshape(layer.weight.shape))
        layer.bias.copy_(torch.from_numpy(bias))
    return layer
