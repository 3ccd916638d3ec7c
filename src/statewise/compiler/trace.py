"""Watches a function run in eager PyTorch, autograd included, and writes down what it does.

It follows storages, as PyTorch does, so views and changes in place need no rules of their own.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from statewise.compiler import host
from statewise.compiler.calls import Call, UnsupportedError
from statewise.compiler.escapes import check_errors_are_not_caught, untraceable, watched
from statewise.compiler.graph import (
    Graph,
    Memory,
    Node,
    Shape,
    UntraceableError,
    Value,
    View,
    row_major,
    strided,
)
from statewise.compiler.inventory import Inventory
from statewise.compiler.operators import lower
from statewise.compiler.vectors import TYPES

MAX_NODES = 4000  # Beyond this, compiling takes longer than it saves.
# These change how a tensor sees its storage, and no number in it.
RESHAPES = {"_unsafe_view", "unsafe_split", "unsqueeze", "squeeze", "t", "transpose", "detach"}
MAY_RAISE = {"index", "index_select", "gather", "scatter_add", "floor_divide", "remainder", "fmod"}
# Their gradients look for zeros to choose a formula, but do not while they are being watched.
BRANCH_IN_BACKWARD = {"prod", "cumprod"}
RESIZES = {"resize", "resize_as", "set"}


class TorchCall(NamedTuple):
    """An operator that is left to PyTorch. Views stand for its tensors."""

    operator: Any
    arguments: Any
    options: dict[str, Any]
    results: list[View | None]


@dataclass
class Trace:
    graph: Graph
    outputs: dict[str, Tensor]  # What the function returned.
    state: list[Tensor]  # The whole storages of the run's tensors that it used.

    def signature(self) -> list[Any]:
        """Equal for traces that do the same operations with the same constants."""
        numbers: dict[Any, int] = {}

        def plain(thing: Any) -> Any:
            if isinstance(thing, Node):
                return numbers.setdefault(thing, len(numbers))
            if isinstance(thing, Value):
                return plain(thing.node), thing.shape, thing.index
            if isinstance(thing, Memory):
                return thing.kind, numbers.setdefault(thing, len(numbers)), plain(thing.key)
            if isinstance(thing, Tensor):
                return thing.reshape(-1).view(torch.uint8).cpu().numpy().tobytes()
            if isinstance(thing, tuple | list | dict):
                return list(map(plain, thing.items() if isinstance(thing, dict) else thing))
            return repr(thing) if isinstance(thing, float) else thing

        return [
            (plain(x), x.op, x.shape, x.dtype, plain(x.operands), plain(x.detail))
            for x in self.graph.nodes
        ]


def trace(
    function: Callable[..., Mapping[str, Tensor] | None],
    slices: Sequence[Tensor],
    inventory: Inventory,
) -> Trace:
    """Run `function(*slices)` and undo it. Raises UntraceableError."""
    arguments = [x.clone() for x in slices]
    tracer = _Tracer(inventory, arguments)
    with _undone(inventory, tracer.originals), tracer:
        token = host.recorder.set(tracer.call_host)
        try:
            outputs = dict(watched(function, *arguments) or {})
        finally:
            host.recorder.reset(token)
        # The outputs are read before the state is put back, since they may be part of it.
        with torch.utils._python_dispatch._disable_current_modes():
            outputs = {name: tracer.output(name, x) for name, x in outputs.items()}
    return Trace(tracer.graph, outputs, tracer.used)


def whole_storage(tensor: Tensor) -> Tensor:
    size = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.detach().as_strided([size], [1], 0)


@contextmanager
def _undone(inventory: Inventory, originals: dict[Memory, tuple[Tensor, Tensor]]) -> Iterator[None]:
    """Put back the run's tensors and PyTorch's random state."""
    random_state = torch.get_rng_state()
    aliases = [tensor.detach() for _, _, tensor in inventory.slots]
    replaced = False
    try:
        yield
    finally:
        torch.set_rng_state(random_state)
        for storage, original in originals.values():
            storage.copy_(original)
        for (holder, key, tensor), alias in zip(inventory.slots, aliases, strict=True):
            if holder[key] is not tensor or tensor.data_ptr() != alias.data_ptr():
                holder[key], tensor.data, replaced = tensor, alias, True
    if replaced:
        raise UntraceableError("it replaces a tensor, where a kernel needs it changed in place")


@dataclass
class _Storage:
    """What a storage holds: a Memory, or else a value that has these strides in it."""

    tensor: Tensor  # Holding one keeps the address from being used again.
    memory: Memory | None = None
    value: Value | None = None
    strides: Shape = ()
    eager: Tensor | None = None  # The value, as PyTorch computed it.
    # Their `eager` is no copy, so it needs copying before the storage changes.
    sharers: list[Any] = field(default_factory=list)


class _Tracer(TorchDispatchMode):
    def __init__(self, inventory: Inventory, slices: Sequence[Tensor]) -> None:
        super().__init__()
        self.graph = Graph()
        self.hosts = {call: path for path, call in inventory.hosts.items()}
        self.paths = {_address(x): path for path, x in reversed(inventory.tensors.items())}
        self.storages: dict[int, _Storage] = {}
        self.originals: dict[Memory, tuple[Tensor, Tensor]] = {}
        self.used: list[Tensor] = []
        for position, tensor in enumerate(slices):
            memory = Memory("sequence", position, tensor.dtype, tensor.numel())
            self.storages[_address(tensor)] = _Storage(tensor, memory)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or PyTorch would import torch.compile, which takes a second.

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name, defaults, written = _schema(operator)
        if operator.is_view or name in RESHAPES:
            return operator(*args, **kwargs)
        arguments = defaults | dict(zip(defaults, args, strict=False)) | kwargs
        tensors = _tensors(arguments.values())
        _check_traceable(operator, name, arguments)
        for tensor in tensors:
            self._storage(tensor)  # Constants are read before the operator can change them.
        changed = _tensors(arguments[key] for key in written)
        # Batch normalisation changes its running statistics without declaring it.
        for tensor in tensors if "batch_norm" in name else changed:
            self._remember(tensor)
        try:
            result = operator(*args, **kwargs)
        except Exception:
            check_errors_are_not_caught()
            raise
        results = result if isinstance(result, tuple | list) else [result]
        if any(not isinstance(x, Tensor | None) for x in results):
            raise untraceable("turns a tensor into a Python number")
        if (real := _tensors(results)) and not any(x.numel() for x in real):
            return result
        try:
            self._compute(name, arguments, tensors, results)
            if name in MAY_RAISE:
                check_errors_are_not_caught()
        except UnsupportedError:
            check_errors_are_not_caught()
            self._leave_to_torch(operator, args, kwargs, tensors, results)
        return result

    def _compute(
        self, name: str, arguments: dict[str, Any], tensors: list[Tensor], results: Sequence[Any]
    ) -> None:
        if not (real := _tensors(results)) or any(x.dtype not in TYPES for x in tensors + real):
            raise UnsupportedError
        if name != "cat" and not all(x.numel() for x in tensors):
            raise UnsupportedError
        values = lower(name, Call(self.graph, self._read, arguments, results))
        for result, value in zip(results, tree_leaves(values), strict=True):
            if result is not None:
                self._assign(result, value)
        if len(self.graph.nodes) > MAX_NODES:
            raise untraceable(f"takes over {MAX_NODES:,} operations")

    def _leave_to_torch(
        self, operator: Any, args: Any, kwargs: Any, tensors: list[Tensor], results: Sequence[Any]
    ) -> None:
        arguments, options = tree_map_only(Tensor, self._view, (args, kwargs))
        memories = [self._view(x).memory for x in tensors]
        views: list[View | None] = []
        for result in results:
            if result is None or _address(result) in self.storages or not result.numel():
                views.append(None)  # An operator that works in place returns its argument.
                continue
            memory = Memory("scratch", None, result.dtype, len(whole_storage(result)))
            self.storages[_address(result)] = _Storage(result, memory)
            views.append(self._view(result))
            memories.append(memory)
        call = TorchCall(operator, arguments, options, views)
        self.graph.effect(Node("torch", (), torch.bool, detail=call), *memories)

    def call_host(self, call: host.HostCall) -> None:
        if call not in self.hosts:
            raise untraceable("makes a HostCall that is in no attribute")
        with torch.utils._python_dispatch._disable_current_modes():
            changed = [self._view(tensor).memory for tensor in call.changes]
        self.graph.effect(Node("host", (), torch.bool, detail=self.hosts[call]), *changed)

    def output(self, name: str, tensor: Tensor) -> Tensor:
        if tensor.dtype not in TYPES:
            raise UntraceableError(f"it returns {name} as {tensor.dtype}")
        copy = tensor.detach().clone(memory_format=torch.contiguous_format)
        if tensor.numel():
            shape = tuple(tensor.shape)
            memory = Memory("output", name, tensor.dtype, tensor.numel())
            self.graph.write(View(memory, shape, row_major(shape)), self._read(tensor)).eager = copy
        return copy

    def _storage(self, tensor: Tensor) -> _Storage:
        address = _address(tensor)
        if address not in self.storages:
            whole = whole_storage(tensor)
            if address in self.paths and len(whole):
                memory = Memory("state", self.paths[address], tensor.dtype, len(whole))
                self.storages[address] = _Storage(whole, memory)
                self.used.append(whole)
            else:
                memory = Memory("constant", whole.clone(), tensor.dtype, len(whole))
                value = self.graph.read(View(memory, (len(whole),), (1,)))
                self.storages[address] = _Storage(whole, None, value, (1,))
        storage = self.storages[address]
        if storage.tensor.dtype != tensor.dtype:
            raise untraceable("views a tensor as another type")
        return storage

    def _remember(self, tensor: Tensor) -> None:
        storage = self._storage(tensor)
        for sharer in (storage, *storage.sharers):
            if sharer.eager is not None:
                sharer.eager = sharer.eager.clone()
        storage.sharers, memory = [], storage.memory
        if memory and memory.kind == "sequence":
            raise untraceable("changes its argument in place")
        is_state = memory and memory.kind == "state"
        if not (is_state or tensor.untyped_storage().resizable()):
            raise untraceable("writes to a NumPy array")
        if memory and is_state and memory not in self.originals:
            self.originals[memory] = storage.tensor, storage.tensor.clone()

    def _read(self, tensor: Tensor) -> Value:
        storage, shape = self._storage(tensor), tuple(tensor.shape)
        if storage.value is None:
            return self.graph.read(self._view(tensor))
        if found := _within(storage.value, storage.strides, tensor):
            return found
        storage.value, storage.strides = self.graph.flat(storage.value, storage.strides), (1,)
        storage.sharers.append(stored := storage.value.node.operands[0].node)
        stored.eager, storage.eager = storage.eager, None
        return strided(storage.value, shape, tensor.stride(), int(tensor.storage_offset()))

    def _view(self, tensor: Tensor) -> View:
        """The tensor's place in a Memory, which is made now if its storage has none."""
        storage = self._storage(tensor)
        if storage.memory is None:
            assert storage.value
            value = storage.value
            storage.memory = Memory("scratch", None, value.dtype, math.prod(value.shape))
            if value.dtype not in TYPES:
                storage.memory = value.node.detail[0]  # Only a constant can have such a type.
            elif storage.memory.size:
                view = View(storage.memory, value.shape, storage.strides)
                storage.sharers.append(write := self.graph.write(view, value))
                write.eager = storage.eager
            storage.value = None
        offset = int(tensor.storage_offset())
        return View(storage.memory, tuple(tensor.shape), tensor.stride(), offset)

    def _assign(self, tensor: Tensor, value: Value) -> None:
        storage, shape = self.storages.get(_address(tensor)), tuple(tensor.shape)
        eager, sharers = tensor.detach().clone() if storage else tensor.detach(), []
        same_size = math.prod(value.shape) == tensor.numel()
        value = (value.reshape(shape) if same_size else value.expand(shape)).to(tensor.dtype)
        node = value.node
        same_axes = [x for x in node.shape if x > 1] == [x for x in shape if x > 1]
        if node.eager is None and same_axes and value == self.graph.whole(node).reshape(shape):
            node.eager, sharers = eager.reshape(node.shape), [node]
        external = storage and storage.memory and storage.memory.kind != "scratch"
        if external or not _fills_its_storage(tensor):
            self.graph.write(self._view(tensor), value).eager = eager.clone()
            return
        if node.op == "memory":  # It may be overwritten before the tensor is used.
            value = value.apply("copy")
        self.storages[_address(tensor)] = _Storage(
            tensor, None, value, tensor.stride(), eager, sharers
        )


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _tensors(things: Any) -> list[Tensor]:
    lists = (x if isinstance(x, list | tuple) else [x] for x in things)
    return [x for items in lists for x in items if isinstance(x, Tensor)]


@cache
def _schema(operator: Any) -> tuple[str, dict[str, Any], list[str]]:
    """An operator's name, its arguments' defaults, and the arguments that it changes."""
    arguments = operator._schema.arguments
    written = [x.name for x in arguments if x.alias_info and x.alias_info.is_write]
    name = operator.overloadpacket.__name__.removesuffix("_")
    return name, {x.name: x.default_value for x in arguments}, written


def _check_traceable(operator: Any, name: str, arguments: dict[str, Any]) -> None:
    varies = torch.Tag.dynamic_output_shape in operator.tags
    if name == "index":
        varies = any(x.dtype in (torch.bool, torch.uint8) for x in _tensors([arguments["indices"]]))
    if varies or name in RESIZES or "out" in arguments:
        raise untraceable(f"calls {name}, whose result's size is not known in advance")
    if name in BRANCH_IN_BACKWARD and arguments["self"].requires_grad and torch.is_grad_enabled():
        raise untraceable(f"calls {name}, whose gradient branches on a tensor's value")
    if any(x.layout != torch.strided for x in _tensors(arguments.values())):
        raise untraceable("uses a sparse tensor")


def _fills_its_storage(tensor: Tensor) -> bool:
    """Whether each element of the storage is exactly one element of the tensor."""
    size = 1
    for stride, length in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if length > 1 and stride != size:
            return False
        size *= length
    return size * tensor.element_size() == tensor.untyped_storage().nbytes()


def _within(value: Value, strides: Shape, view: Tensor) -> Value | None:
    """`view` of a storage that holds `value`, unless it runs across the end of an axis."""
    shape = tuple(view.shape)
    steps = [int(view.storage_offset())]
    steps += [x if size > 1 else 0 for x, size in zip(view.stride(), shape, strict=True)]
    rows = [[0] * len(steps) for _ in strides]
    for axis in sorted(value.axes, key=lambda axis: -strides[axis]):
        if value.shape[axis] > 1:
            rows[axis] = [step // strides[axis] for step in steps]
            steps = [step % strides[axis] for step in steps]
            first, *weights = rows[axis]
            last = first + sum(w * (size - 1) for w, size in zip(weights, shape, strict=True))
            if last >= value.shape[axis]:
                return None
    index = tuple(
        tuple(
            offset * (column == 0)
            + sum(w * row[column] for w, row in zip(weights, rows, strict=True))
            for column in range(len(steps))
        )
        for offset, *weights in value.index
    )
    return Value(value.graph, value.node, shape, index)
