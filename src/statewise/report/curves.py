"""Learning curves from metrics.csv, and the band that several seeds make."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from statewise.errors import UserError
from statewise.runs.folder import METRICS, RunFolder

POINTS = 200


class Curve(NamedTuple):
    steps: np.ndarray
    returns: np.ndarray


class History(NamedTuple):
    """Curves of at most POINTS points. The largest fall is taken over every evaluation."""

    evaluation: Curve
    training: Curve
    largest_fall: float | None
    fault: str | None = None


NO_CURVE = Curve(np.empty(0), np.empty(0))


def largest_fall(returns: np.ndarray) -> float | None:
    """The most that a return lies below the best before it. One evaluation cannot tell."""
    returns = returns[np.isfinite(returns)]
    return float(np.max(np.maximum.accumulate(returns) - returns)) if len(returns) > 1 else None


def read_history(folder: RunFolder) -> History:
    try:
        if not (text := folder.metrics_text()):
            return History(NO_CURVE, NO_CURVE, None)
        cells = _Cells(text.encode())
        evaluations = cells.numbers("eval_return", cells.filled("eval_return"))
        return History(cells.curve("eval_return"), cells.curve("return"), largest_fall(evaluations))
    except (ValueError, OSError, UserError) as error:
        return History(NO_CURVE, NO_CURVE, None, f"{METRICS} is damaged: {error}.")


class _Cells:
    """Where each cell of a table of numbers lies, so that only the wanted ones are parsed.

    A report may cover a gigabyte of metrics and needs little of it; a CSV reader parses it all.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.columns = data[: data.index(b"\n")].decode().split(",")
        if "env_steps" not in self.columns:
            raise ValueError("it has no env_steps column")
        codes = np.frombuffer(data, np.uint8)
        newlines = codes == ord("\n")
        self.ends = np.flatnonzero(newlines | (codes == ord(",")))
        if len(self.ends) != np.count_nonzero(newlines) * len(self.columns):
            raise ValueError("its rows differ in length")

    def bounds(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        width = len(self.columns)
        first = width + self.columns.index(column)
        return self.ends[first - 1 : -1 : width] + 1, self.ends[first::width]

    def filled(self, column: str) -> np.ndarray:
        """The rows that have a value in `column`."""
        if column not in self.columns:
            return np.empty(0, int)
        starts, ends = self.bounds(column)
        return np.flatnonzero(ends > starts)

    def numbers(self, column: str, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.empty(0)
        starts, ends = (side[rows].tolist() for side in self.bounds(column))
        data = self.data
        return np.array([float(data[start:end]) for start, end in zip(starts, ends, strict=True)])

    def curve(self, column: str) -> Curve:
        rows = self.filled(column)
        if len(rows) > POINTS:
            rows = rows[np.linspace(0, len(rows) - 1, POINTS).round().astype(int)]
        steps, returns = self.numbers("env_steps", rows), self.numbers(column, rows)
        finite = np.isfinite(steps) & np.isfinite(returns)
        return Curve(steps[finite], returns[finite])


def band(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Steps [points], and the quartiles [3, points] of the curves that reach each step."""
    curves = [curve for curve in curves if len(curve.steps)]
    if not curves:
        return np.empty(0), np.empty((3, 0))
    steps = np.unique(np.concatenate([curve.steps for curve in curves]))
    if len(steps) > POINTS:
        steps = steps[np.linspace(0, len(steps) - 1, POINTS).round().astype(int)]
    returns = np.array([np.interp(steps, *curve, left=np.nan, right=np.nan) for curve in curves])
    quantile = np.nanquantile if np.isnan(returns).any() else np.quantile
    return steps, quantile(returns, [0.25, 0.5, 0.75], axis=0)
