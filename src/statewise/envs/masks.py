"""Action masks: where an environment may give them, and the forms that they may have."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from statewise.errors import EnvError, UserError
from statewise.networks.leaves import nested
from statewise.networks.spaces import MASK, Actions

METHOD = "action_masks"
LATE_MASK = (
    "The environment gave an action mask, and gave none when it was checked. Give one from every "
    "reset, or ignore them with policy.masks=false"
)
_CONTAINERS = (np.ndarray, list, tuple, Mapping, type(None))


class Masked(NamedTuple):
    """An observation with its flat mask, which is None if every action is allowed."""

    observation: Any
    mask: np.ndarray | None


class MaskReader:
    """It looks in `info`, then calls `method`, and then looks in a Dict observation."""

    def __init__(self, actions: Actions, method: Callable[[], Any] | None = None) -> None:
        self.actions, self.method = actions, method
        self._starts = np.cumsum([0, *actions.counts])
        self.has_found = False

    @classmethod
    def of(cls, env: gymnasium.Env, actions: Actions) -> "MaskReader":
        method = env.get_wrapper_attr(METHOD) if env.has_wrapper_attr(METHOD) else None
        return cls(actions, method if callable(method) else None)

    def read(
        self, observation: Any, info: Any, terminated: bool = False, truncated: bool = False
    ) -> Masked:
        """No action follows the end of an episode, so there a mask may allow none."""
        given = None if terminated or not self.actions.counts else self._find(observation, info)
        if given is None:
            return Masked(observation, None)
        self.has_found = True
        mask = self._flat(given)
        if np.logical_or.reduceat(mask, self._starts[:-1]).all():
            return Masked(observation, mask)
        if truncated:
            return Masked(observation, None)
        raise EnvError("The environment's action mask allows no action, and the episode goes on")

    def _find(self, observation: Any, info: Any) -> Any:
        if isinstance(info, dict) and MASK in info:
            return info[MASK]
        if self.method:
            return self.method()
        return observation.get(MASK) if isinstance(observation, dict) else None

    def _flat(self, given: Any) -> np.ndarray:
        """From one array for all the choices, or from the parts that `Space.sample` takes."""
        has_parts = isinstance(given, list | tuple) and isinstance(given[0], _CONTAINERS)
        if isinstance(given, Mapping) or has_parts:
            given = np.concatenate([x for part in self._parts(given) for x in part], axis=None)
        values = np.asarray(given).ravel()
        if len(values) != self._starts[-1]:
            raise EnvError(
                f"The environment's action mask has {len(values)} values, and there are "
                f"{self._starts[-1]} choices. With policy.masks=false it is ignored"
            )
        mask = values.astype(bool)
        if values.dtype != bool and (values != mask).any():
            raise EnvError(
                "The environment's action mask should hold 1 for an action that is allowed, and "
                "otherwise 0. With policy.masks=false it is ignored"
            )
        return mask

    def _parts(self, given: Any) -> list[Any]:
        parts = []
        for leaf in self.actions.leaves:
            if leaf.counts:
                part = reduce(getitem, leaf.path, given)
                parts.append(np.ones(leaf.features) if part is None else part)
        return parts


def refuse_hidden_mask(observation_spaces: Iterable[gymnasium.Space]) -> None:
    """For an environment that gives no masks, with the space of each of its layers."""
    if any(isinstance(x, gymnasium.spaces.Dict) and MASK in x.spaces for x in observation_spaces):
        raise UserError(
            f"A wrapper hides the observation's '{MASK}', so forbidden actions would be taken. "
            "Remove it, since a Dict needs no flattening, or set policy.masks=false"
        )


def made_allowed(action: Any, mask: np.ndarray, actions: Actions, seed: int) -> Any:
    """One of the space's actions, with each choice drawn again from those that `mask` allows."""
    rng = np.random.default_rng(seed)
    masks = iter(np.split(mask, np.cumsum(actions.counts)))
    parts = []
    for leaf in actions.leaves:
        part = reduce(getitem, leaf.path, action)
        if leaf.counts:
            picks = [int(first + rng.choice(np.flatnonzero(next(masks)))) for first in leaf.low]
            part = np.array(picks, leaf.dtype).reshape(leaf.shape) if leaf.shape else picks[0]
        parts.append(part)
    return nested(actions.leaves, parts)
