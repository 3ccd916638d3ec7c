"""A traced function as machine code, which each run of a shape calls on its own tensors."""

import ctypes
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from statewise.compiler import entry
from statewise.compiler.entry import STEPPED
from statewise.compiler.formulas import BAD_INDEX
from statewise.compiler.graph import Memory, Node, View
from statewise.compiler.inventory import Inventory
from statewise.compiler.machine import Library, processor
from statewise.compiler.schedule import schedule
from statewise.compiler.steps import Step
from statewise.compiler.trace import TorchCall, Trace, whole_storage

CACHE_LINE = 64
BEST_IN_PYTORCH = {"convolution", "convolution_backward"}
Run = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 2)
Help = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


class Kernel:
    def __init__(self, trace: Trace) -> None:
        self.signature = trace.signature()
        self.steps = schedule(trace.graph)
        self.hoisted = sum(isinstance(step, Step) and step.hoisted for step in self.steps)
        self.outputs = {name: (x.shape, x.dtype) for name, x in trace.outputs.items()}
        self.memories = list(dict.fromkeys(x for step in self.steps for x in _touched(step)))
        self.overwritten = {x for step in self.steps for x in _written(step)}
        self.scratch = _share_scratch(self.steps)
        self.library = Library(entry.assembly(self.steps, self.memories, processor()))
        self.run = Run(self.library.address("run"))
        # Helpers would only spin while Python steps a simulator.
        is_shared = any(isinstance(x, Step) and x.is_large for x in self.steps)
        has_host = any(isinstance(x, Node) and x.op == "host" for x in self.steps)
        self.help = Help(self.library.address("help")) if is_shared and not has_host else None

    @property
    def torch_operators(self) -> list[str]:
        """The names of those that it leaves to PyTorch, and that are slower for it."""
        calls = (x.detail for x in self.steps if isinstance(x, Node) and x.op == "torch")
        return sorted({call.operator.overloadpacket.__name__ for call in calls} - BEST_IN_PYTORCH)


class Binding:
    """A kernel with one run's tensors. Calling it does every round, on up to `cores` threads."""

    def __init__(
        self,
        kernel: Kernel,
        inventory: Inventory,
        sequences: Sequence[Tensor],
        outputs: Mapping[str, Tensor],
        cores: int = 1,
    ) -> None:
        self.kernel, self.helpers = kernel, cores - 1 if kernel.help else 0
        self.end = len(kernel.steps) * (len(sequences[0]) if sequences else 1)
        self.arrays: dict[Memory, Tensor] = dict(kernel.scratch)
        for memory in kernel.memories:
            if memory.kind == "state":
                self.arrays[memory] = whole_storage(inventory.tensors[memory.key])
            elif memory.kind == "constant":
                self.arrays[memory] = memory.key
            elif memory.kind in STEPPED:
                whole = sequences[memory.key] if memory.kind == "sequence" else outputs[memory.key]
                self.arrays[memory] = whole.view(-1)
        addresses = [self.arrays[memory].data_ptr() for memory in kernel.memories]
        self._pointers = (ctypes.c_void_p * len(addresses))(*addresses)
        self._board = (ctypes.c_int64 * (entry.DISMISSED + 1))(self.helpers + 1)
        self._addresses = ctypes.addressof(self._pointers), ctypes.addressof(self._board)
        self._run = partial(kernel.run, *self._addresses)
        self.calls: dict[int, Callable[[int], None]] = {}
        for number, step in enumerate(kernel.steps):
            if isinstance(step, Node) and step.op == "host":
                self.calls[number] = lambda _, call=inventory.hosts[step.detail].function: call()  # type: ignore[misc]
            elif isinstance(step, Node):
                self.calls[number] = self._torch_call(step)

    def __call__(self) -> None:
        if not self.helpers:
            return self.run(0, self.end)
        # New threads, unlike a pool's, inherit how this one treats subnormal numbers.
        helpers = [
            threading.Thread(target=self.kernel.help, args=self._addresses, daemon=True)
            for _ in range(self.helpers)
        ]
        self._board[entry.DISMISSED] = 0
        try:
            for helper in helpers:
                helper.start()
            self.run(0, self.end)
        finally:
            self._board[entry.DISMISSED] = 1
            for helper in filter(threading.Thread.is_alive, helpers):
                helper.join()

    def run(self, position: int, stop: int) -> None:
        count, calls, run = len(self.kernel.steps), self.calls, self._run
        while position < stop and (position := run(position, stop)) < stop:
            if position == BAD_INDEX:
                raise IndexError("an index is out of range; backend=torch gives the line")
            if position < 0:
                raise ZeroDivisionError("an integer is divided by 0; backend=torch gives the line")
            calls[position % count](position // count)
            position += 1
            if position % count == 0:
                position += self.kernel.hoisted

    def tensor(self, view: View, round_: int = 0) -> Tensor:
        array = self.arrays[view.memory]
        offset = int(array.storage_offset()) + view.offset
        if view.memory.kind in STEPPED:
            offset += round_ * view.memory.size
        return array.as_strided(view.shape, view.strides, offset)

    def _torch_call(self, node: Node) -> Callable[[int], None]:
        """Its tensors are made once, unless they move on with each round."""
        call: TorchCall = node.detail
        is_stepped = any(memory.kind in STEPPED for memory in node.overwrites)

        @lru_cache(maxsize=1)
        def tensors(round_: int) -> Any:
            views = call.arguments, call.options, call.results
            tensor = partial(self.tensor, round_=round_)
            return tree_map_only(View, tensor, views, is_leaf=lambda x: isinstance(x, View))

        def run(round_: int) -> None:
            arguments, options, places = tensors(round_ if is_stepped else 0)
            result = call.operator(*arguments, **options)
            results = result if isinstance(result, tuple | list) else [result]
            for place, computed in zip(places, results, strict=True):
                if place is not None:
                    place.copy_(computed)

        return run


def _written(step: Step | Node) -> Sequence[Memory]:
    return step.overwrites if isinstance(step, Node) else step.writes


def _touched(step: Step | Node) -> Sequence[Memory]:
    return step.overwrites if isinstance(step, Node) else [*step.writes, *step.reads]


def _share_scratch(steps: Sequence[Step | Node]) -> dict[Memory, Tensor]:
    """Arrays that are not needed at the same time share their room, which keeps it in cache."""
    spans: dict[Memory, tuple[int, int]] = {}
    for number, step in enumerate(steps):
        for memory in _touched(step):
            if memory.kind == "scratch":
                first, last = spans.get(memory, (number, number))
                spans[memory] = first, max(last, number)
        if isinstance(step, Step) and step.hoisted:
            spans |= dict.fromkeys(step.writes, (number, len(steps)))
    rooms: dict[Memory, range] = {}
    alive: list[Memory] = []
    for memory, (first, _) in spans.items():
        alive = sorted((x for x in alive if spans[x][1] >= first), key=lambda x: rooms[x].start)
        start, size = 0, -(-memory.size * memory.dtype.itemsize // CACHE_LINE) * CACHE_LINE
        for other in alive:
            if rooms[other].start >= start + size:
                break
            start = max(start, rooms[other].stop)
        rooms[memory] = range(start, start + size)
        alive.append(memory)
    arena = torch.zeros(max((room.stop for room in rooms.values()), default=0), dtype=torch.uint8)
    return {x: arena[room.start : room.stop].view(x.dtype)[: x.size] for x, room in rooms.items()}
