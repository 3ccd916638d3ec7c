"""One call of a PyTorch operator, as the rules that compile it see it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from statewise.compiler.graph import Graph, Value


class UnsupportedError(Exception):
    """This use of the operator is left to PyTorch."""


class Call:
    """One call of an operator. Its arguments are attributes, with each tensor as a Value."""

    def __init__(
        self, graph: Graph, read: Callable[[Tensor], Value], arguments: dict[str, Any], result: Any
    ) -> None:
        self.graph, self._read, self.arguments = graph, read, arguments
        results = result if isinstance(result, tuple | list) else [result]
        self.result: Tensor = next(x for x in results if x is not None)

    def __getattr__(self, name: str) -> Any:
        argument = self.arguments.get(name)
        if isinstance(argument, list | tuple):
            return [self.read(item) for item in argument]
        return self.read(argument)

    def read(self, argument: Any) -> Any:
        return self._read(argument) if isinstance(argument, Tensor) else argument

    def number(self, name: str, dtype: torch.dtype | None = None) -> Value:
        """A tensor or a Python number, in this type or else the result's."""
        dtype, argument = dtype or self.result.dtype, getattr(self, name)
        if isinstance(argument, Value):
            return argument.to(dtype)
        is_whole = not dtype.is_floating_point and dtype != torch.bool
        if is_whole and not torch.iinfo(dtype).min <= argument <= torch.iinfo(dtype).max:
            raise UnsupportedError
        return self.graph.constant(argument, dtype)

    def axes(self) -> list[int]:
        """The axes of `self` that the argument `dim` names. None, or an empty list, is all."""
        rank, named = self.arguments["self"].ndim, self.arguments.get("dim")
        if named is None or named == [] or rank == 0:
            return list(range(rank))
        return sorted(axis % rank for axis in ([named] if isinstance(named, int) else named))


def real(value: Value) -> Value:
    if not value.dtype.is_floating_point:
        raise UnsupportedError
    return value
