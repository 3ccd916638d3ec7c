"""The stock causal transformer. Each step of an episode is one token."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from statewise.networks.distributions import IMPOSSIBLE
from statewise.networks.perceptron import ACTIVATIONS, initialised
from statewise.spec import Network

HEAD_SIZE = 16  # Or the next larger size that divides the width.

Remember = Callable[[Tensor], Tensor]


class Transformer(nn.Module):
    """`depth` blocks with LayerNorm first, and learned positions for `context` steps.

    It learns from whole episodes, through `forward`. It acts through `recur`, whose state is the
    cache of keys and values, followed by the number of steps so far.
    """

    def __init__(
        self,
        settings: Network,
        encoder: nn.Module,
        inputs: int,
        gains: np.ndarray,
        context: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        width = settings.width
        self.encoder, self.context = encoder, context
        self.embed = initialised(nn.Linear(inputs, width), settings.init, 1.0, rng)
        positions = rng.standard_normal((context, width), np.float32) / math.sqrt(width)
        self.positions = nn.Parameter(torch.from_numpy(positions))
        self.blocks = nn.ModuleList(_Block(settings, rng) for _ in range(settings.depth))
        last = initialised(nn.Linear(width, len(gains)), settings.init, gains, rng)
        self.after = nn.Sequential(nn.LayerNorm(width), last)
        self.cache_size = 2 * context * width  # For each block.
        self.state_size = settings.depth * self.cache_size + 1

    def before(self, features: Tensor) -> Tensor:
        return self.embed(self.encoder(features))

    def forward(self, tokens: Tensor) -> Tensor:
        """[episodes, time, width], from each episode's start."""
        times = torch.arange(tokens.shape[1], device=tokens.device)
        hidden = tokens + self.positions[: tokens.shape[1]]
        for block in self.blocks:
            hidden, _ = block(hidden, times <= times[:, None], lambda new: new)
        return hidden

    def recur(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Past the end of its context, each step takes the place of the one before."""
        *caches, count = state.split([self.cache_size] * len(self.blocks) + [1], -1)
        now = count.round().clamp(0, self.context - 1)
        times = torch.arange(self.context, device=tokens.device)
        is_now, is_seen = (times == now)[:, None, None, :, None], (times <= now)[:, None, None]
        hidden, kept = (tokens + self.positions[now[:, 0].long()])[:, None], []
        for block, cache in zip(self.blocks, caches, strict=True):

            def remember(new: Tensor, cache: Tensor = cache) -> Tensor:
                shape = 2, new.shape[2], self.context, new.shape[-1]
                return torch.where(is_now, new, cache.unflatten(-1, shape))

            hidden, keys_and_values = block(hidden, is_seen, remember)
            kept.append(keys_and_values.flatten(1))
        return hidden[:, 0], torch.cat([*kept, now + 1], -1)


class _Block(nn.Module):
    def __init__(self, settings: Network, rng: np.random.Generator) -> None:
        super().__init__()
        width = settings.width

        def linear(inputs: int, outputs: int, gain: float) -> nn.Linear:
            return initialised(nn.Linear(inputs, outputs), settings.init, gain, rng)

        self.head_size = next((x for x in range(HEAD_SIZE, width) if not width % x), width)
        self.project = nn.Sequential(nn.LayerNorm(width), linear(width, 3 * width, math.sqrt(3)))
        self.mix = linear(width, width, 0.1)
        self.perceptron = nn.Sequential(
            nn.LayerNorm(width),
            linear(width, 4 * width, 2),
            ACTIVATIONS[settings.activation](),
            linear(4 * width, width, 0.1),
        )

    def forward(self, hidden: Tensor, visible: Tensor, remember: Remember) -> tuple[Tensor, Tensor]:
        """`remember` adds earlier steps to the keys and values [batch, 2, heads, time, size]."""
        parts = self.project(hidden).unflatten(-1, (3, -1, self.head_size)).permute(0, 2, 3, 1, 4)
        queries, new = parts.split([1, 2], 1)
        keys_and_values = remember(new)
        keys, values = keys_and_values.unbind(1)
        scores = queries.squeeze(1) @ keys.mT / math.sqrt(self.head_size)
        attended = torch.where(visible, scores, IMPOSSIBLE).softmax(-1) @ values
        hidden = hidden + self.mix(attended.transpose(1, 2).flatten(2))
        return hidden + self.perceptron(hidden), keys_and_values
