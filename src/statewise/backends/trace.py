"""Watches a PyTorch function run on a few samples, and records what it does to one of them.

Every tensor's storage gets a shadow that holds, for each element, the node that computed it.
Views share their shadows as they share their storage, so only arithmetic needs translating, and
whatever autograd computes inside the function is recorded like the rest.
"""

import itertools
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from statewise.backends.operators import ABSENT, ELEMENTWISE, FACTORIES, FOLDS, MOVES, UNCOVERED

MAX_NODES = 3000  # Beyond this, compiling takes longer than it saves.
TAGS = 4  # A shadow holds node * TAGS + (0 if all samples share it, or else sample + 1).


class UntraceableError(Exception):
    """The function does something that has no meaning for one sample at a time."""


class Node(NamedTuple):
    code: str  # An expression with a {0}, {1}... for each operand; or "ahead", or "total".
    operands: tuple[int, ...] = ()
    per_sample: bool = False


class Result(NamedTuple):
    nodes: np.ndarray  # Shaped like one sample's features.
    per_sample: bool


@dataclass
class Program:
    nodes: list[Node]
    outputs: list[Result]
    changed: dict[int, Result] = field(default_factory=dict)  # Arguments written in place.


def element(array: str, index: Sequence[int], per_sample: bool) -> str:
    return f"{array}[{', '.join(['m', 'i' if per_sample else '0', *map(str, index)])}]"


def trace(
    function: Callable[..., Any], examples: Sequence[np.ndarray], shared: int, samples: int
) -> Program:
    """Record `function` on `samples` copies of the first member's first sample."""
    tracer = _Tracer(samples)
    arguments = []
    for position, example in enumerate(examples):
        per_sample = position >= shared
        tensor = torch.tensor(np.repeat(example[:1, :1], samples if per_sample else 1, axis=1))
        tracer.declare(tensor, f"a{position}", per_sample)
        arguments.append(tensor)
    before = [tracer.shadow(argument).clone() for argument in arguments]
    with tracer:
        outputs = function(*arguments)
    if tracer.failure:
        raise UntraceableError(tracer.failure)
    program = Program([], [tracer.result(output) for output in outputs])
    for position, argument in enumerate(arguments):
        if not torch.equal(before[position], tracer.shadow(argument)):
            program.changed[position] = tracer.result(argument)
    program.nodes = list(tracer.nodes)
    return program


class _Tracer(TorchDispatchMode):
    def __init__(self, samples: int) -> None:
        super().__init__()
        self.samples = samples
        self.nodes: dict[Node, int] = {Node("ZERO"): 0}
        self.shadows: dict[int, tuple[Tensor, Tensor]] = {}
        self.failure = ""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = func.overloadpacket.__name__.rstrip("_")
        named = {item.name: item.default_value for item in func._schema.arguments}
        named |= dict(zip(named, args, strict=False)) | (kwargs or {})
        # Constants are read before the operator runs, in case it changes them in place.
        self._attempt(name, lambda: torch.utils._pytree.tree_map_only(Tensor, self.shadow, args))
        output = func(*args, **(kwargs or {}))
        if not (func.is_view or name in ("_unsafe_view", "unsqueeze", "squeeze")):
            self._attempt(name, lambda: self._record(func, name, named, output))
        return output

    def _attempt(self, name: str, action: Callable[[], Any]) -> None:
        """After a failure the function still runs to its end, so its own errors stay its own."""
        if not self.failure:
            try:
                action()
            except UntraceableError as error:
                self.failure = f"{name} {error}"

    def _record(self, func: Any, name: str, named: dict[str, Any], output: Any) -> None:
        if name in FACTORIES or name in ("empty", "empty_like", "new_empty"):
            self.shadow(output if name in FACTORIES else output.zero_())
            return
        if not isinstance(output, Tensor) or any(named.get(key) is not None for key in UNCOVERED):
            raise UntraceableError("is not supported")
        if name.startswith("bitwise") and output.dtype != torch.bool:
            raise UntraceableError("is supported for truth values only")
        if name in ELEMENTWISE:
            ids = self._map(ELEMENTWISE[name], named)
            if output.dtype == torch.bool and not ELEMENTWISE[name].startswith("truth"):
                ids = self._map("truth({self} != ZERO)", {"self": _Ids(ids)})
            elif not output.is_floating_point() and name in ("_to_copy", "copy"):
                ids = self._map(ELEMENTWISE["trunc"], {"self": _Ids(ids)})
        elif name in MOVES:
            ids = func(*torch.utils._pytree.tree_map_only(Tensor, self.shadow, _positional(named)))
        elif name in FOLDS or name in ("cumsum", "argmax"):
            ids = self._over_features(name, named).reshape(output.shape)
        elif name in ("ahead", "total"):
            ids = self._over_samples(name, [self.shadow(tensor) for tensor in named.values()])
        else:
            raise UntraceableError("is not supported")
        self.shadow(output, blank=True).copy_(ids)

    def shadow(self, tensor: Tensor, blank: bool = False) -> Tensor:
        """The nodes of a tensor's elements. A tensor that was not seen before is a constant."""
        if tensor.numel() == 0:
            return torch.zeros(tensor.shape, dtype=torch.int64)
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self.shadows:
            size = storage.nbytes() // tensor.element_size()
            if size > MAX_NODES * TAGS:
                raise UntraceableError("is too large")
            values = tensor.detach().as_strided([size], [1], 0).tolist()
            ids = [0] * size if blank else [self._constant(value) for value in values]
            # Holding the tensor keeps its address from being used again.
            self.shadows[storage.data_ptr()] = tensor, torch.tensor(ids)
        flat = self.shadows[storage.data_ptr()][1]
        return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def declare(self, tensor: Tensor, name: str, per_sample: bool) -> None:
        ids = self.shadow(tensor, blank=True).numpy()
        tags = np.arange(1, self.samples + 1) if per_sample else 0
        for index in np.ndindex(*tensor.shape[2:]):
            node = self._node(Node(element(name, index, per_sample), (), per_sample))
            ids[0].T[index[::-1]] = node * TAGS + tags

    def result(self, tensor: Tensor) -> Result:
        """What is returned must be the same formula for each sample, of that sample."""
        ids = self.shadow(tensor).numpy()
        if ids.ndim < 2 or len(ids) != 1 or ids.shape[1] not in (1, self.samples):
            raise UntraceableError("a result is not [members, samples, ...]")
        nodes, tags = np.divmod(ids[0], TAGS)
        for sample in range(len(nodes)):
            own = (0, sample + 1) if len(nodes) > 1 else (0,)
            if (nodes[sample] != nodes[0]).any() or not np.isin(tags[sample], own).all():
                raise UntraceableError("mixes samples")
        return Result(np.asarray(nodes[0]), len(nodes) > 1)

    def _node(self, node: Node) -> int:
        if len(self.nodes) > MAX_NODES:
            raise UntraceableError("makes the function too long")
        return self.nodes.setdefault(node, len(self.nodes))

    def _constant(self, value: float) -> int:
        literal = repr(float(value)).replace("inf", "np.inf").replace("nan", "np.nan")
        return self._node(Node(f"f32({literal})")) * TAGS if value != 0 else 0

    def _apply(self, code: str, *ids: int) -> int:
        if code == "{0}":
            return ids[0]
        tags = {id_ % TAGS for id_ in ids} - {0}
        if len(tags) > 1:
            raise UntraceableError("mixes samples")
        node = Node(code, tuple(id_ // TAGS for id_ in ids), bool(tags))
        return self._node(node) * TAGS + sum(tags)

    def _map(self, template: str, named: dict[str, Any]) -> Tensor:
        code, names = _numbered(template)
        operands = []
        for name in names:
            value = ABSENT[name] if named[name] is None else named[name]
            if isinstance(value, Tensor | _Ids):
                operands.append(self.shadow(value) if isinstance(value, Tensor) else value.ids)
            else:
                operands.append(torch.tensor(self._constant(value)))
        if not operands:
            return torch.tensor(0)
        arrays = np.broadcast(*(operand.numpy() for operand in operands))
        ids = [self._apply(code, *map(int, items)) for items in arrays]
        return torch.tensor(ids, dtype=torch.int64).reshape(arrays.shape)

    def _over_features(self, name: str, named: dict[str, Any]) -> Tensor:
        ids = self.shadow(named["self"])
        dims = np.atleast_1d(range(ids.ndim) if named.get("dim") in (None, []) else named["dim"])
        axes, last = tuple(dims.tolist()), tuple(range(-len(dims), 0))
        moved = ids.movedim(axes, last).flatten(-len(axes))
        if moved.shape[-1] == 0:
            raise UntraceableError("has no elements")
        lines = moved.reshape(-1, moved.shape[-1]).tolist()
        fold = _numbered(FOLDS.get(name, FOLDS["sum"]))[0]
        if name == "cumsum":
            sums = [[*itertools.accumulate(x, lambda a, b: self._apply(fold, a, b))] for x in lines]
            return torch.tensor(sums).reshape(moved.shape).movedim(-1, axes[0])
        if name == "argmax":
            return torch.tensor([self._argmax(line) for line in lines])
        folded = [reduce(lambda a, b: self._apply(fold, a, b), line) for line in lines]
        if name == "mean":
            count = self._constant(moved.shape[-1])
            folded = [self._apply("{0} / {1}", total, count) for total in folded]
        return torch.tensor(folded)

    def _argmax(self, line: list[int]) -> int:
        best, where = line[0], 0
        for index, value in enumerate(line[1:], 1):
            where = self._apply(
                "pick({0} > {1}, {2}, {3})", value, best, self._constant(index), where
            )
            best = self._apply("pick({0} > {1}, {0}, {1})", value, best)
        return where

    def _over_samples(self, name: str, operands: list[Tensor]) -> Tensor:
        tags = torch.arange(1, self.samples + 1)
        for ids in operands:
            if ids.shape != (1, self.samples) or (ids // TAGS != ids[0, 0] // TAGS).any():
                raise UntraceableError("needs one formula for each of [members, samples]")
            if ((ids % TAGS != tags) & (ids % TAGS != 0)).any():
                raise UntraceableError("mixes samples")
        node = Node(name, tuple(int(ids[0, 0]) // TAGS for ids in operands), name == "ahead")
        return self._node(node) * TAGS + (tags if node.per_sample else torch.tensor(0))


class _Ids(NamedTuple):
    """An operand that is already nodes."""

    ids: Tensor


def _positional(named: dict[str, Any]) -> list[Any]:
    return [value for name, value in named.items() if name != "memory_format"]


@cache
def _numbered(template: str) -> tuple[str, list[str]]:
    """A template with {0}, {1}... in place of its names, and those names."""
    names = list(
        dict.fromkeys(name for _, name, _, _ in string.Formatter().parse(template) if name)
    )
    return template.format(**{name: f"{{{i}}}" for i, name in enumerate(names)}), names
