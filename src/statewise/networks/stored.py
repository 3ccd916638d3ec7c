"""A trained policy on its own: what policy.pt holds, and acting on raw observations with it."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from statewise import spec
from statewise.errors import UserError
from statewise.networks.actions import split_rows
from statewise.networks.features import encode
from statewise.networks.format1 import policy_from_format_1
from statewise.networks.leaves import Leaf, nested
from statewise.networks.network import Kind
from statewise.networks.normalizer import observation_normalizer
from statewise.networks.policy import Policy
from statewise.networks.spaces import MASK, Layout
from statewise.streams import stream

PROBES = 8


def to_stored(policy: Policy, run: spec.Spec, layout: Layout) -> dict[str, Any]:
    """Tensors and plain data, none of it shared with the policy."""
    stored = {
        "layout": layout.to_data(),
        "network": list(policy.kind),
        "settings": run.tree["policy"],
        "critic_outputs": policy.critic_outputs,
        "seed": run.seed,
        "normalized": policy.normalizer.active.tolist(),
        "state": {key: _copy(value) for key, value in policy.state_dict().items()},
    }
    if run.policy.target:
        stored["answers"] = answers(policy, layout)
    return stored


def _copy(value: Any) -> Any:
    return value.to("cpu", copy=True) if isinstance(value, Tensor) else value


@torch.no_grad()
def answers(policy: Policy, layout: Layout) -> Tensor:
    """A user's module is not stored. Its outputs on fixed inputs show whether it has changed."""
    rng, network = np.random.default_rng(0), policy.network
    probes, state = (
        torch.from_numpy(rng.standard_normal((PROBES, size), np.float32)).to(
            policy.normalizer.scale
        )
        for size in (layout.features, network.state_size)
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return torch.cat([x for x in network.step(probes, state) if x is not None], -1).cpu()


def agree(now: Tensor, before: Tensor) -> bool:
    slack = 1e-3 * float(before.nan_to_num().abs().max())
    return torch.allclose(now, before, atol=slack, equal_nan=True)


class StoredPolicy(nn.Module):
    """From a batch of each array in the observation space to the environment's greedy actions."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        super().__init__()
        if stored.get("format") == 1:
            stored = policy_from_format_1(stored)
        self.layout = Layout.from_data(stored["layout"])
        self.settings = spec.Policy.parse(stored["settings"], "policy.")
        kind = Kind(*stored["network"])
        normalizer = observation_normalizer(self.layout, stored["normalized"], epsilon=0)
        # The same seed gives any tensors of a user's module that are outside its state_dict.
        rng = stream(stored["seed"], "policy")
        self.policy = Policy(
            kind, self.settings, self.layout, normalizer, rng, stored["critic_outputs"]
        )
        self.state_size = self.policy.network.state_size
        self.eval()
        changed = f"{self.settings.target} has changed since this policy was trained"
        try:
            self.policy.load_state_dict(stored["state"])
        except RuntimeError as error:
            raise UserError(f"{changed}: {' '.join(str(error).split())}") from error
        if "answers" in stored and not agree(answers(self.policy, self.layout), stored["answers"]):
            raise UserError(f"{changed}: the same weights now give other outputs.")
        self._rng = np.random.default_rng()

    def forward(self, *inputs: Tensor, noise: Tensor | None = None) -> tuple[Tensor, ...]:
        """The observation's arrays, any mask and any state -> the action's arrays and any state."""
        leaves = self.layout.row
        arrays = [x.reshape(-1, leaf.size) for leaf, x in zip(leaves, inputs, strict=False)]
        features = self.policy.normalizer(encode(leaves, arrays))
        pi, state = self.policy.step(features, inputs[-1] if self.state_size else None)
        rows = self.policy.to_env(pi.mode() if noise is None else pi.sample(noise))
        actions = split_rows(self.layout.action, rows)
        return tuple(actions) if state is None else (*actions, state)

    @torch.no_grad()
    def act(
        self,
        observations: Any,
        sample: bool = False,
        seed: int | None = None,
        mask: Any = None,
        state: Any = None,
    ) -> Any:
        """Actions for a batch. A Dict or Tuple space takes, or gives, a dict or tuple of batches.

        They are greedy unless `sample` is true. A `seed` makes this and later samples repeatable.
        A policy that was trained with action masks needs `mask`. One with memory returns
        (actions, state): pass that `state` back, with None or a row of zeros as an episode begins.
        """
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        inputs = [_batch(leaf, observations) for leaf in self.layout.observation]
        count = len(inputs[0])
        inputs += self._masks(observations, mask, count) + self._states(state, count)
        noise = self.policy.noise(self._rng, count) if sample else None
        outputs = [x.numpy() for x in self(*inputs, noise=noise)]
        leaves = self.layout.action.leaves
        actions = nested(leaves, outputs[: len(leaves)])
        return (actions, outputs[-1]) if self.state_size else actions

    def _masks(self, observations: Any, mask: Any, count: int) -> list[Tensor]:
        counts = self.layout.action.counts
        if not self.layout.masked:
            if mask is not None:
                raise UserError("This policy was trained without action masks, and takes none.")
            return []
        if mask is None and isinstance(observations, Mapping):
            mask = observations.get(MASK)
        shape = count, sum(counts)
        if mask is None or np.shape(mask) != shape:
            raise UserError(
                f"This policy was trained with action masks. Give it mask=, shaped {shape}, "
                "which is true for the actions that are allowed."
            )
        allowed = torch.from_numpy(np.asarray(mask) != 0)
        if not all(part.any(-1).all() for part in allowed.split(counts, -1)):
            raise UserError("An action mask allows no action.")
        return [allowed]

    def _states(self, state: Any, count: int) -> list[Tensor]:
        shape = count, self.state_size
        if not self.state_size:
            if state is not None:
                raise UserError("This policy has no memory, and takes no state.")
            return []
        if state is None:
            return [torch.zeros(shape)]
        if np.shape(state) != shape:
            raise UserError(f"The policy's state is shaped {shape}, not {np.shape(state)}.")
        return [torch.from_numpy(np.array(state, np.float32))]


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
