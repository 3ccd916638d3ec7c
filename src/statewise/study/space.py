"""A tuned key: Hydra's sweep grammar as an Optuna distribution."""

import math
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.types import RangeSweep
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from statewise.config.overrides import Assignment, parse
from statewise.errors import UserError


@dataclass(frozen=True)
class Dimension:
    assignment: Assignment
    distribution: BaseDistribution
    probes: list[Any]  # Values that must all be valid if the whole range is: it starts with an end.

    @property
    def log(self) -> bool:
        return getattr(self.distribution, "log", False)

    def tidy(self, value: Any) -> Any:
        """A sampled real to about four digits of its range, so that it can be read and typed."""
        if not isinstance(found := self.distribution, FloatDistribution):
            return value
        digits = 4 + max(0, math.ceil(math.log10(abs(value) / (found.high - found.low) or 1)))
        return min(max(float(f"{value:.{12 if found.step else digits}g}"), found.low), found.high)

    def at(self, value: Any) -> Assignment:
        if isinstance(value, str) and value.startswith(("[", "{")):
            value = parse(f"key={value}").value
        return self.assignment.to(value)


def dimension(assignment: Assignment, options: list[str]) -> Dimension:
    sweep = assignment.value
    tags: set[str] = getattr(sweep, "tags", set())
    if tags - {"log"}:
        raise UserError(f"{assignment}: the only tag is log.")
    if assignment.is_interval:
        return _numeric(assignment, sweep.start, sweep.end, None, "log" in tags)
    if not (choices := assignment.choices(options)):
        raise UserError(f"{assignment} has no values. Are its bounds reversed?")
    if isinstance(sweep, RangeSweep) and len(choices) > 1:
        return _numeric(assignment, min(choices), max(choices), abs(sweep.step), "log" in tags)
    if tags:
        raise UserError(f"{assignment}: tag(log, ...) needs an interval.")
    # Optuna stores only scalars, so a list or a mapping goes in as its text.
    values = [
        str(assignment.to(x)).partition("=")[2] if isinstance(x, list | dict) else x
        for x in choices
    ]
    return Dimension(assignment, CategoricalDistribution(values), values)


def _numeric(assignment: Assignment, low: Any, high: Any, step: Any, log: bool) -> Dimension:
    if not (math.isfinite(low) and math.isfinite(high)):
        raise UserError(f"{assignment}: both bounds should be finite.")
    if low >= high:
        raise UserError(f"{assignment}: the bounds are reversed or equal. Write the lower first.")
    if log and low <= 0:
        raise UserError(f"{assignment}: a log range must lie above zero.")
    if log and step not in (None, 1):
        raise UserError(f"{assignment}: a log range cannot have a step.")
    if isinstance(low, int) and isinstance(high, int):
        return Dimension(assignment, IntDistribution(low, high, log, step or 1), [low, high])
    inner = low + (step or (high - low) / math.pi)  # It shows up a key that takes whole numbers.
    return Dimension(assignment, FloatDistribution(low, high, log, step), [low, high, inner])
