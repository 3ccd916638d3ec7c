"""Checked mappings, numbers and arrays from the plain data of a user's file."""

import math
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from statewise.errors import UserError, nearest
from statewise.exact.mdp import Array, listed

MAX_MAGNITUDE = 1e100  # Leaves room to square a sum of many such numbers.
SUM_TOLERANCE = 1e-6

Axis = tuple[str, int]  # What an index means, and how many there are.


def mapping(data: Any, what: str, keys: Sequence[str], required: Sequence[str]) -> dict[str, Any]:
    """The entries of `data` that are not null, under the spelling that `keys` gives them."""
    if not isinstance(data, dict):
        raise UserError(f"{what} should be a mapping with the keys {', '.join(required)}.")
    spelling = {key.lower(): key for key in keys}
    found: dict[str, Any] = {}
    for given, value in data.items():
        if (key := spelling.get(str(given).strip().lower())) is None:
            raise UserError(f"Unknown key '{given}'. {nearest(str(given), keys)}")
        if key in found:
            raise UserError(f"The key '{key}' appears twice.")
        found[key] = value
    if missing := [key for key in required if found.get(key) is None]:
        raise UserError(f"{what} lacks {', '.join(missing)}.")
    return {key: value for key, value in found.items() if value is not None}


def number(value: Any, what: str) -> float:
    """A finite number. Text such as "0.5" or "1/3" counts; true and false do not."""
    try:
        result = float(Fraction(value) if isinstance(value, str) and "/" in value else value)
    except (TypeError, ValueError, ArithmeticError):
        result = math.nan
    if isinstance(value, bool) or not abs(result) <= MAX_MAGNITUDE:
        raise UserError(
            f"{what} is {reprlib.repr(value)}; it should be a number within ±{MAX_MAGNITUDE:g}."
        )
    return result


def array(data: Any, key: str, *axes: Axis) -> Array:
    """Nested lists as a float64 array with exactly these axes."""
    if faults := list(_ragged(data, axes, ())):
        shape = " x ".join(f"{size} {name}{'s' * (size != 1)}" for name, size in axes)
        raise UserError(f"{key} should be {shape}, but {listed(faults, 4, '; ')}.")
    result = np.empty([size for _, size in axes])
    for index in np.ndindex(result.shape[:-1]):
        row = data
        for position in index:
            row = row[position]
        try:
            result[index] = row if set(map(type, row)) <= {int, float} else np.nan
        except OverflowError:
            result[index] = np.nan
        if not np.abs(result[index]).max() <= MAX_MAGNITUDE:  # The slow way names the entry.
            places = (f"{key} at {_place(axes, (*index, last))}" for last in range(len(row)))
            result[index] = list(map(number, row, places))
    return result


def _place(axes: Sequence[Axis], index: Iterable[int]) -> str:
    return ", ".join(f"{name} {at}" for (name, _), at in zip(axes, index, strict=False))


def _ragged(data: Any, axes: Sequence[Axis], index: tuple[int, ...]) -> Iterator[str]:
    if not isinstance(data, list):
        yield f"{_place(axes, index) or 'it'} is {reprlib.repr(data)}, not a list"
    elif len(data) != axes[len(index)][1]:
        entries = "entry" if len(data) == 1 else "entries"
        yield f"{_place(axes, index) or 'it'} has {len(data)} {entries}"
    elif len(index) + 1 < len(axes):
        for position, item in enumerate(data):
            yield from _ragged(item, axes, (*index, position))


def normalize(rows: Array, key: str, *axes: Axis) -> Array:
    """Check that the last axis holds probabilities, and remove any rounding error in place."""
    if len(negative := np.argwhere(rows < 0)):
        places = listed((_place(axes, index) for index in negative[:1000]), 4, "; ")
        raise UserError(f"{key} has a negative probability at {places}.")
    sums = rows.sum(-1)
    if len(wrong := np.argwhere(np.abs(sums - 1) > SUM_TOLERANCE)):
        faults = (f"{_place(axes, at) or 'it'} sums to {sums[tuple(at)]:.9g}" for at in wrong)
        raise UserError(
            f"{key} should sum to 1 over the {axes[-1][0]}s, but {listed(faults, 4, '; ')}."
        )
    rows /= sums[..., None]
    return rows
