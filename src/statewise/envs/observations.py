"""A Gymnasium observation as one row of features, laid out like Gymnasium's `flatten`."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from statewise.envs.masks import Masked
from statewise.errors import EnvError
from statewise.networks.leaves import Leaf
from statewise.networks.spaces import Layout

_INTEGERS = (int, np.integer)
_BYTES = (np.uint8, np.bool_)


def empty_rows(layout: Layout, count: int) -> np.ndarray:
    return np.zeros((count, sum(layout.stored_sizes)), np.uint8 if layout.is_bytes else np.float32)


def observation_writer(layout: Layout) -> Callable[[np.ndarray, Any], None]:
    """A function that fills a row, with a short cut for each of the usual spaces."""
    leaf, *others = layout.row
    shape, first = tuple(leaf.shape), int(leaf.low[0]) if leaf.counts else 0
    write_any = _Writer(layout)

    def write_vector(row: np.ndarray, observation: Any) -> None:
        if type(observation) is np.ndarray and observation.shape == shape:
            row[...] = observation
        else:
            write_any(row, observation)

    def write_discrete(row: np.ndarray, observation: Any) -> None:
        if isinstance(observation, _INTEGERS) and first <= observation < first + len(row):
            row.fill(0)
            row[int(observation) - first] = 1
        else:
            write_any(row, observation)

    def write_image(row: np.ndarray, observation: Any) -> None:
        is_array = type(observation) is np.ndarray
        if is_array and observation.shape == shape and observation.dtype.type in _BYTES:
            row[...] = observation.ravel()
        else:
            write_any(row, observation)

    if others or leaf.path:
        return write_any
    if leaf.is_bytes:
        return write_image
    if leaf.counts:
        return write_any if shape else write_discrete
    return write_vector if len(shape) == 1 else write_any


class _Writer:
    def __init__(self, layout: Layout) -> None:
        self.leaves, self.masked, self.is_bytes = layout.observation, layout.masked, layout.is_bytes
        self.places = [slice(*ends) for ends in pairwise([0, *accumulate(layout.stored_sizes)])]

    def __call__(self, row: np.ndarray, observation: Any) -> None:
        mask = None
        if isinstance(observation, Masked):
            observation, mask = observation
        for leaf, place in zip(self.leaves, self.places, strict=False):
            values = _values(leaf, observation)
            if leaf.is_bytes:
                _write_bytes(row[place], values, leaf)
            elif leaf.counts:
                _write_one_hot(self._floats(row[place]), values.tolist(), leaf)
            else:
                self._floats(row[place])[...] = values
                if self.is_bytes and not np.isfinite(self._floats(row[place])).all():
                    raise EnvError(f"The environment's {_name(leaf)} was a NaN or an infinity")
        if self.masked:
            self._floats(row[self.places[-1]])[...] = 1 if mask is None else mask

    def _floats(self, part: np.ndarray) -> np.ndarray:
        return part.view(np.float32) if self.is_bytes else part


def _values(leaf: Leaf, observation: Any) -> np.ndarray:
    for key in leaf.path:
        try:
            observation = observation[key]
        except (LookupError, TypeError):
            raise EnvError(f"The environment gave no {_name(leaf)}") from None
    values = np.asarray(observation)
    if values.size != leaf.size:  # NumPy would spread a single value over all.
        raise EnvError(
            f"The environment gave an {_name(leaf)} of {values.size} features, "
            f"and its observation_space has {leaf.size}"
        )
    if leaf.image and values.squeeze().shape != tuple(x for x in leaf.shape if x > 1):
        raise EnvError(
            f"The environment gave an {_name(leaf)} shaped {values.shape}, "
            f"and its observation_space is shaped {tuple(leaf.shape)}"
        )
    return values.ravel()


def _write_bytes(row: np.ndarray, values: np.ndarray, leaf: Leaf) -> None:
    with np.errstate(invalid="ignore"):
        row[...] = values
    if values.dtype.type not in _BYTES and (row != values).any():
        raise EnvError(
            f"The environment's {_name(leaf)} has the value {values[row != values][0]}, "
            f"and its observation_space holds {leaf.dtype}"
        )


def _write_one_hot(row: np.ndarray, values: list[Any], leaf: Leaf) -> None:
    row.fill(0)
    start = 0
    for value, first, count in zip(values, map(int, leaf.low), leaf.counts, strict=True):
        if value not in range(first, first + count):
            raise EnvError(
                f"The environment gave the {_name(leaf)} {value!r}, which is outside its "
                f"Discrete space of {first} to {first + count - 1}"
            )
        row[start + int(value) - first] = 1
        start += count


def _name(leaf: Leaf) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in leaf.path)
