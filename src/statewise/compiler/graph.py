"""What a traced function computes: nodes, each a whole tensor, in the order they were made."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

Shape = tuple[int, ...]


class UntraceableError(BaseException):
    """The function does something that a graph cannot hold, so it must run in eager PyTorch.

    It is no `Exception`, so that a `try` in the user's code cannot swallow it.
    """


@dataclass(eq=False)
class Memory:
    """A flat array that can be overwritten. `key` says where a run's own copy of it is found."""

    kind: Literal["state", "sequence", "output", "constant", "scratch"]
    key: Any
    dtype: torch.dtype
    size: int
    version: int = 0  # Writes so far.


class View(NamedTuple):
    """Elements of a Memory, laid out as PyTorch lays out a tensor in its storage."""

    memory: Memory
    shape: Shape
    strides: Shape
    offset: int = 0


@dataclass(eq=False)
class Node:
    """One tensor, or one effect. `op` is one of these, or else an elementwise formula's name.

    memory   the Memory in `detail`, as it is now     constant  the number in `detail`
    range    0, 1, 2...                               flat      how its operand is stored
    reduce   `detail` folds the operand's last axes   scan      y = a + b * (y one step before)
    take     the first operand, indexed by the rest   write     its operand into a View
    torch    a call of a PyTorch operator             host      a call of a Python method
    """

    op: str
    shape: Shape
    dtype: torch.dtype
    operands: tuple[Value, ...] = ()
    detail: Any = None
    overwrites: tuple[Memory, ...] = ()
    strides: Shape | None = None  # Set if it must be stored just so.
    kept: bool = False  # It must be stored, and not fused into what uses it.
    eager: Tensor | None = None  # What PyTorch computed, to check the kernel against.


@dataclass(frozen=True)
class Value:
    """A view of a node. Row d of `index` gives the node's index d as offset + weights . ours."""

    graph: Graph = field(compare=False, repr=False)
    node: Node
    shape: Shape
    index: tuple[Shape, ...]

    @property
    def dtype(self) -> torch.dtype:
        return self.node.dtype

    def arranged(self, shape: Sequence[int], axes: Sequence[int | None]) -> Value:
        """With this shape, whose axis i is our axis axes[i], or a broadcast one for None."""
        index = tuple(
            (row[0], *(0 if axis is None else row[1 + axis] for axis in axes)) for row in self.index
        )
        return Value(self.graph, self.node, tuple(shape), index)

    def expand(self, shape: Sequence[int]) -> Value:
        if self.shape == shape:
            return self
        return self.arranged(shape, [None] * (len(shape) - len(self.shape)) + self.axes)

    def permute(self, axes: Sequence[int]) -> Value:
        return self.arranged([self.shape[axis] for axis in axes], axes)

    def reshape(self, shape: Sequence[int]) -> Value:
        """Only adds and drops axes of size 1."""
        long = iter(axis for axis in self.axes if self.shape[axis] != 1)
        return self.arranged(shape, [None if size == 1 else next(long) for size in shape])

    def narrow(self, axis: int, start: int, size: int) -> Value:
        index = tuple((row[0] + start * row[1 + axis], *row[1:]) for row in self.index)
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return Value(self.graph, self.node, shape, index)

    def flip(self, axis: int) -> Value:
        rows = [list(row) for row in self.index]
        for row in rows:
            row[0] += row[1 + axis] * (self.shape[axis] - 1)
            row[1 + axis] *= -1
        return Value(self.graph, self.node, self.shape, tuple(map(tuple, rows)))

    @property
    def axes(self) -> list[int]:
        return list(range(len(self.shape)))

    def to(self, dtype: torch.dtype) -> Value:
        return self if dtype == self.dtype else self.graph.add("cast", self.shape, dtype, [self])

    def apply(self, formula: str, *others: Value | float, dtype: Any = None) -> Value:
        """An elementwise formula of this and `others`, which broadcast. Numbers take our type."""
        operands = [self] + [
            x if isinstance(x, Value) else self.graph.constant(x, self.dtype) for x in others
        ]
        shape = broadcast_shapes([x.shape for x in operands])
        expanded = [x.expand(shape) for x in operands]
        return self.graph.add(formula, shape, dtype or self.dtype, expanded)

    def reduce(self, fold: str, axes: Sequence[int]) -> Value:
        """Fold these axes by an elementwise formula, keeping each with size 1."""
        others = [axis for axis in self.axes if axis not in axes]
        shape = tuple(self.shape[axis] for axis in others)
        folded = self.graph.add("reduce", shape, self.dtype, [self.permute([*others, *axes])], fold)
        return folded.reshape([1 if axis in axes else self.shape[axis] for axis in self.axes])

    def sum(self, axes: Sequence[int]) -> Value:
        return self.reduce("plus", axes)

    def mean(self, axes: Sequence[int]) -> Value:
        return self.sum(axes) / math.prod(self.shape[axis] for axis in axes)

    def __add__(self, other: Value | float) -> Value:
        return self.apply("plus", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.apply("minus", other)

    def __mul__(self, other: Value | float) -> Value:
        return self.apply("mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.apply("div", other)


class Graph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._known: dict[tuple[Any, ...], Value] = {}

    def add(
        self,
        op: str,
        shape: Shape,
        dtype: torch.dtype,
        operands: Sequence[Value] = (),
        detail: Any = None,
    ) -> Value:
        """The node, whole. One that is already there is used again, so nothing is done twice."""
        key = op, shape, dtype, tuple(operands), repr(detail) if op == "constant" else detail
        if key not in self._known:
            self.nodes.append(Node(op, shape, dtype, tuple(operands), detail))
            self._known[key] = self.whole(self.nodes[-1])
        return self._known[key]

    def whole(self, node: Node) -> Value:
        axes = range(len(node.shape))
        index = tuple(
            (0, *(int(axis == own and node.shape[own] > 1) for axis in axes)) for own in axes
        )
        return Value(self, node, node.shape, index)

    def constant(self, number: float, dtype: torch.dtype) -> Value:
        return self.add("constant", (), dtype, detail=number)

    def range(self, size: int) -> Value:
        return self.add("range", (size,), torch.int64)

    def read(self, view: View) -> Value:
        memory = view.memory
        flat = self.add("memory", (memory.size,), memory.dtype, detail=(memory, memory.version))
        return strided(flat, view.shape, view.strides, view.offset)

    def write(self, view: View, value: Value) -> Node:
        operand = value.to(view.memory.dtype).expand(view.shape)
        return self.effect(Node("write", view.shape, operand.dtype, (operand,), view), view.memory)

    def stored(self, value: Value, strides: Shape) -> Value:
        """A copy that lies in memory with these strides."""
        stored = self.add("copy", value.shape, value.dtype, [value], strides)
        stored.node.strides, stored.node.kept = strides, True
        return stored

    def flat(self, value: Value, strides: Shape) -> Value:
        """The elements in the order that they have in memory, given these strides."""
        return self.add(
            "flat", (math.prod(value.shape),), value.dtype, [self.stored(value, strides)]
        )

    def effect(self, node: Node, *overwritten: Memory) -> Node:
        node.overwrites = overwritten
        for memory in overwritten:
            memory.version += 1
        self.nodes.append(node)
        return node


def strided(flat: Value, shape: Shape, strides: Shape, offset: int) -> Value:
    """A view of a whole node that has one axis."""
    weights = (stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True))
    return Value(flat.graph, flat.node, shape, ((offset, *weights),))


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    return tuple(map(max, zip(*((1,) * (rank - len(x)) + x for x in shapes), strict=True)))


def row_major(shape: Sequence[int]) -> Shape:
    """The strides of a contiguous tensor."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
