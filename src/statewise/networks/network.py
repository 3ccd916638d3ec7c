"""A network on flat features: a stock one, or the user's own module."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from statewise import spec
from statewise.errors import UserError, describe, system_fault
from statewise.generators import OwnGenerators
from statewise.networks.convolutions import Encoder
from statewise.networks.features import decode
from statewise.networks.leaves import Leaf, space_of
from statewise.networks.perceptron import perceptron
from statewise.networks.recurrent import Gru
from statewise.networks.transformer import Transformer
from statewise.plugins import locate_subclass

POLICY_GAIN, CRITIC_GAIN = 0.01, 1.0  # Of a last layer's orthogonal weights.


class Kind(NamedTuple):
    name: str  # The run's `network`.
    context: int  # The steps of an episode that a transformer has room for.


class Network(nn.Module):
    """[..., features] -> [..., outputs]. It ignores any features that follow those of `leaves`.

    `section` is `policy` or `critic`. There is an output for each of `gains`.
    A network with memory has a `state_size`, and is called by `step` or `unroll`.
    """

    module: Any

    def __init__(
        self,
        section: str,
        kind: Kind,
        settings: spec.Network,
        leaves: Sequence[Leaf],
        gains: Sequence[float],
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.section, self.outputs = section, len(gains)
        self.features = sum(leaf.features for leaf in leaves)
        self.leaves = list(leaves) if settings.target else None
        if settings.target:
            self._build_users(settings, leaves, rng)
            return
        with torch.random.fork_rng(devices=[]):
            self.module = _stock(section, kind, settings, leaves, np.array(gains), rng)
        self.state_size: int = getattr(self.module, "state_size", 0)

    def _build_users(
        self, settings: spec.Network, leaves: Sequence[Leaf], rng: np.random.Generator
    ) -> None:
        key = f"{self.section}._target_"
        kind = locate_subclass(settings.target or "", nn.Module, key)
        try:
            with OwnGenerators(int(rng.integers(2**63))), torch.no_grad():
                arguments = space_of(leaves), self.outputs
                self.module = kind(*arguments, **deepcopy(settings.kwargs)).eval()
                self.state_size = int(getattr(self.module, "state_size", 0))
                # Lazy layers take their sizes from this.
                self.step(torch.zeros(2, self.features), torch.zeros(2, self.state_size))
        except UserError:
            raise
        except Exception as error:
            if system_fault(error):
                raise
            raise UserError(
                f"{key}={settings.target} raised {describe(error)}. It is built as "
                "Module(observation_space, outputs, **kwargs), and called on a batch. One with "
                "memory has a `state_size`, and is called as module(observation, state)."
            ) from error

    def forward(self, features: Tensor) -> Tensor:
        if self.state_size:
            raise UserError(f"The {self.section} has memory, and this algorithm carries none.")
        return self._outputs(self._flat(features)).reshape(*features.shape[:-1], self.outputs)

    def step(self, features: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The outputs, and the state [..., state_size] after this observation, if there is one."""
        if state is None or not self.state_size:
            return self(features), None
        hidden, after = self._recur(self._before(features), state.reshape(-1, self.state_size))
        return self._after(hidden).reshape(*state.shape[:-1], self.outputs), after.view_as(state)

    def unroll(self, features: Tensor, state: Tensor, begins: Tensor) -> tuple[Tensor, Tensor]:
        """`step` along [sequence, time], from each sequence's `state`.

        The state is zero where an episode `begins`. Returns every step's outputs and next state.
        """
        inputs = self._before(features).unflatten(0, begins.shape)
        hidden, states = [], []
        for step, is_first in zip(inputs.unbind(1), begins.unbind(1), strict=True):
            output, state = self._recur(step, torch.where(is_first[:, None], 0, state))
            hidden.append(output)
            states.append(state)
        outputs = self._after(torch.stack(hidden, 1).flatten(0, 1))
        return outputs.unflatten(0, begins.shape), torch.stack(states, 1)

    @property
    def attends(self) -> bool:
        """Whether it learns by `attend`, and so needs no record of its states."""
        return isinstance(self.module, Transformer)

    def attend(self, features: Tensor) -> Tensor:
        """A transformer's outputs along [episodes, time], from each episode's start."""
        return self._after(self.module(self._before(features).unflatten(0, features.shape[:2])))

    def _flat(self, features: Tensor) -> Tensor:
        if features.shape[-1] > self.features:
            features = features[..., : self.features]
        return features.reshape(-1, self.features)

    def _outputs(self, batch: Tensor) -> Tensor:
        if not self.leaves:
            return self.module(batch)
        returned = self.module(decode(self.leaves, batch.clone()))
        return self._checked(returned, batch, self.outputs, "[batch, outputs]")

    def _before(self, features: Tensor) -> Tensor:
        return self._flat(features) if self.leaves else self.module.before(self._flat(features))

    def _recur(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if not self.leaves:
            return self.module.recur(inputs, state)
        returned = self.module(decode(self.leaves, inputs.clone()), state.clone())
        if not (isinstance(returned, tuple) and len(returned) == 2):
            raise UserError(f"{self.section}._target_ has memory, so it returns (outputs, state).")
        return (
            self._checked(returned[0], inputs, self.outputs, "[batch, outputs]"),
            self._checked(returned[1], inputs, self.state_size, "a state of [batch, state_size]"),
        )

    def _after(self, hidden: Tensor) -> Tensor:
        return hidden if self.leaves else self.module.after(hidden)

    def _checked(self, returned: Any, batch: Tensor, size: int, what: str) -> Tensor:
        expected = batch.shape[0], size  # `len` would fix the size of an exported batch.
        if (found := getattr(returned, "shape", None)) != expected:
            found = type(returned).__name__ if found is None else tuple(found)
            raise UserError(
                f"{self.section}._target_ should return {what}, here {expected}, "
                f"and it returned {found}."
            )
        return returned.float()


def _stock(
    section: str,
    kind: Kind,
    settings: spec.Network,
    leaves: Sequence[Leaf],
    gains: np.ndarray,
    rng: np.random.Generator,
) -> nn.Module:
    encoder, inputs = None, sum(leaf.features for leaf in leaves)
    if any(leaf.image for leaf in leaves):
        encoder = Encoder(section, settings, leaves, rng)
        inputs = encoder.size
    if kind.name == "transformer":
        return Transformer(settings, encoder or nn.Identity(), inputs, gains, kind.context, rng)
    if kind.name == "gru":
        return Gru(settings, encoder or nn.Identity(), inputs, gains, rng)
    layers = perceptron(settings, inputs, gains, rng)
    return nn.Sequential(encoder, *layers) if encoder else layers
