"""The arrays that a Gymnasium space is made of, as plain data."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from statewise.errors import UserError

SMALLEST_SIDE = 5  # Of an array that is taken for an image without being asked.
LARGE_SIDE = 32  # From here on, an array of two axes is an image whatever it holds.


@dataclass(frozen=True)
class Leaf:
    """One array of a space. It holds real numbers, or else choices among `counts`."""

    path: list[str | int]  # Its place in any Dict or Tuple.
    shape: list[int]
    dtype: str
    # For choices, `low` has the first value of each. An image may have one bound for all.
    low: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    image: bool = False  # Whether the run treats it as one.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def features(self) -> int:
        return sum(self.counts) or self.size

    @property
    def is_bytes(self) -> bool:
        """Whether it is an image that is stored with one byte for each number."""
        return self.image and (self.dtype in ("uint8", "bool") or not self.low)

    @property
    def has_pixels(self) -> bool:
        return self.dtype == "uint8" and set(self.high) == {255}

    @property
    def can_be_image(self) -> bool:
        return not self.counts and 2 <= len(self.shape) <= 4

    @property
    def looks_like_image(self) -> bool:
        if not self.can_be_image or min(self.sides) < SMALLEST_SIDE:
            return False
        return len(self.shape) > 2 or self.has_pixels or min(self.sides) >= LARGE_SIDE

    @property
    def channels_last(self) -> bool:
        """Two equal neighbours are the height and the width. Otherwise channels are the fewest."""
        if len(self.shape) == 2:
            return False
        first, middle, last = self.shape[-3:]
        return first == middle or (middle != last and last < first)

    @property
    def side_axes(self) -> tuple[int, int]:
        """Those of an image's height and width. All others count as channels."""
        return (-3, -2) if self.channels_last else (-2, -1)

    @property
    def sides(self) -> list[int]:
        return [self.shape[axis] for axis in self.side_axes]

    @property
    def frames(self) -> int:
        """How many frames of a stack an image may hold, one after another."""
        is_stack = len(self.shape) == 4 or (len(self.shape) == 3 and not self.channels_last)
        return self.shape[0] if self.image and is_stack else 1


def leaves_of(space: Space, kind: str, path: Sequence[str | int] = ()) -> Iterator[Leaf]:
    """`kind` is "observation" or "action"."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, part in parts:
            yield from leaves_of(part, kind, [*path, key])
    elif isinstance(space, spaces.MultiBinary) and kind == "action":
        size = math.prod(space.shape)
        yield Leaf(list(path), list(space.shape), "int8", [0] * size, counts=[2] * size)
    elif isinstance(space, spaces.MultiBinary):
        yield Leaf(list(path), list(space.shape), str(space.dtype))
    elif isinstance(space, spaces.Box):
        bounds = [np.ravel(bound).astype(float) for bound in (space.low, space.high)]
        is_grid = kind == "observation" and len(space.shape) > 1
        if is_grid and all(len(np.unique(x)) == 1 for x in bounds):
            bounds = [x[:1] for x in bounds]
        low, high = (x.tolist() for x in bounds)
        yield Leaf(list(path), list(space.shape), str(space.dtype), low, high)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        first = np.ravel(space.start).tolist()
        yield Leaf(list(path), list(space.shape or ()), str(space.dtype), first, counts=counts)
    else:
        hint = ""
        if type(space).__module__.startswith("minigrid."):
            hint = " For MiniGrid, add 'env.wrappers=[minigrid.wrappers.ImgObsWrapper]'."
        raise UserError(
            f"The {kind} space {space} is not supported. "
            f"Use Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them.{hint}"
        )


def space_of(leaves: Sequence[Leaf]) -> Space:
    parts: list[Space] = []
    for leaf in leaves:
        dtype: Any = np.dtype(leaf.dtype)
        if leaf.counts and not leaf.shape:
            parts.append(spaces.Discrete(leaf.counts[0], start=int(leaf.low[0])))
        elif leaf.counts:
            counts, starts = (np.reshape(x, leaf.shape) for x in (leaf.counts, leaf.low))
            parts.append(spaces.MultiDiscrete(counts, dtype, start=starts))
        elif leaf.low:
            low, high = (np.resize(_as_type(x, dtype), leaf.shape) for x in (leaf.low, leaf.high))
            parts.append(spaces.Box(low, high, leaf.shape, dtype))
        else:
            parts.append(spaces.MultiBinary(leaf.shape))
    return nested(leaves, parts, lambda named: spaces.Dict(list(named.items())), spaces.Tuple)


def _as_type(bounds: list[float], dtype: np.dtype) -> np.ndarray:
    if dtype.kind in "iu":  # As a float, the largest integer has been rounded up.
        bounds = [min(int(x), np.iinfo(dtype).max) for x in bounds]
    return np.array(bounds, dtype)


def nested(
    leaves: Sequence[Leaf], items: Sequence[Any], keyed: Callable = dict, ordered: Callable = tuple
) -> Any:
    """An item for each leaf, at its path, in containers that `keyed` and `ordered` make."""

    def below(placed: list[tuple[Sequence[Any], Any]]) -> Any:
        if not placed[0][0]:
            return placed[0][1]
        children = {
            key: below([(path[1:], item) for path, item in placed if path[0] == key])
            for key in dict.fromkeys(path[0] for path, _ in placed)
        }
        is_tuple = list(children) == list(range(len(children)))
        return ordered(list(children.values())) if is_tuple else keyed(children)

    return below([(leaf.path, item) for leaf, item in zip(leaves, items, strict=True)])
