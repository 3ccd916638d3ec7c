"""The stock encoder of images."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from statewise.errors import UserError
from statewise.networks.leaves import Leaf
from statewise.networks.perceptron import initialised
from statewise.spec import Network

FEATURES_AT_ONCE = 2**20  # A larger batch goes in parts, which stay in the processor's cache.

# Layers of (filters, kernel, stride), by the shortest side that they suit.
DEFAULTS = {
    36: [[32, 8, 4], [64, 4, 2], [64, 3, 1]],  # Mnih et al.'s, for Atari.
    17: [[16, 4, 2], [32, 3, 1]],
    3: [[16, 3, 1]],  # Young and Tian's, for MinAtar.
    1: [[16, 1, 1]],
}


class Layer(NamedTuple):
    channels: int
    filters: int
    kernel: int
    stride: int
    outputs: int  # For one image.


def layers_for(section: str, settings: Network, leaf: Leaf) -> Iterator[Layer]:
    default = next(layers for side, layers in DEFAULTS.items() if min(leaf.sides) >= side)
    channels, sides = leaf.size // math.prod(leaf.sides), leaf.sides
    for filters, kernel, stride in settings.convolutions or default:
        if kernel > min(sides):
            raise UserError(
                f"{section}.convolutions has a kernel of {kernel}, where the image is down to "
                f"{sides[0]} x {sides[1]}."
            )
        sides = [(side - kernel) // stride + 1 for side in sides]
        yield Layer(channels, filters, kernel, stride, filters * math.prod(sides))
        channels = filters


class Encoder(nn.Module):
    """[batch, features] -> [batch, size]. Each image is convolved, and other features are kept."""

    def __init__(
        self, section: str, settings: Network, leaves: Sequence[Leaf], rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.sizes = [leaf.features for leaf in leaves]
        self.parts = nn.ModuleList()
        self.size = 0
        for leaf in leaves:
            image = Convolutions(section, settings, leaf, rng) if leaf.image else None
            self.parts.append(image or nn.Identity())
            self.size += image.size if image else leaf.features

    def forward(self, features: Tensor) -> Tensor:
        if len(self.parts) == 1:
            return self.parts[0](features)
        pairs = zip(self.parts, features.split(self.sizes, -1), strict=True)
        return torch.cat([encode(part) for encode, part in pairs], -1)


class Convolutions(nn.Module):
    """One image's layers, each followed by a ReLU, with no padding.

    Between layers an image is [batch, height, width, channels], which a CPU convolves fastest.
    """

    def __init__(
        self, section: str, settings: Network, leaf: Leaf, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.shape, self.side_axes, self.sides = leaf.shape, leaf.side_axes, leaf.sides
        self.channels = leaf.size // math.prod(leaf.sides)
        self.layers, self.norms = nn.ModuleList(), nn.ModuleList()
        for layer in layers_for(section, settings, leaf):
            convolution = nn.Conv2d(layer.channels, layer.filters, layer.kernel, layer.stride)
            self.layers.append(initialised(convolution, settings.init, math.sqrt(2), rng))
            self.norms.append(nn.LayerNorm(layer.filters) if settings.layer_norm else nn.Identity())
            self.size = layer.outputs

    def forward(self, features: Tensor) -> Tensor:
        if torch.compiler.is_exporting() or features.numel() <= FEATURES_AT_ONCE:
            return self._convolve(features)
        parts = features.split(max(FEATURES_AT_ONCE // features.shape[-1], 1))
        return torch.cat([self._convolve(part) for part in parts])

    def _convolve(self, features: Tensor) -> Tensor:
        image = features.reshape(-1, *self.shape).movedim(self.side_axes, (1, 2))
        image = image.reshape(-1, *self.sides, self.channels).contiguous()
        for layer, norm in zip(self.layers, self.norms, strict=True):
            image = norm(layer(image.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)).relu()
        return image.flatten(1)
