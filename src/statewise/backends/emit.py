"""Writes a traced program as the source of a Numba kernel.

The kernel takes members one by one. For each it makes a pass over the samples, and one more
after every `ahead` or `total`, whose results need the whole of the pass before.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from statewise.backends.trace import Program, element

_HEADER = """\
import numpy as np
from numba import float32 as f32, njit

from statewise.backends.scalars import ONE, ZERO, accumulate, pick, truth


@njit("({signature},)", cache=True, error_model="numpy")
def kernel({arguments}):
    members, samples = a{shared}.shape[:2]
"""


def emit(program: Program, dimensions: Sequence[int], shared: int) -> str:
    """`dimensions` is each argument's number of axes; the first `shared` have a single sample."""
    header = _HEADER.format(
        signature=", ".join(f"float32[{':, ' * (count - 1)}::1]" for count in dimensions),
        arguments=", ".join(f"a{position}" for position in range(len(dimensions))),
        shared=shared,
    )
    return header + "".join(f"    {line}\n" for line in _Emitter(program).body())


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class _Emitter:
    def __init__(self, program: Program) -> None:
        self.nodes = program.nodes
        self.outputs = {f"out{index}": result for index, result in enumerate(program.outputs)}
        self.results = self.outputs | {f"a{i}": result for i, result in program.changed.items()}

        live = {int(node) for result in self.results.values() for node in result.nodes.flat}
        for index in reversed(range(len(self.nodes))):
            if index in live:
                live.update(self.nodes[index].operands)
        # Names count the live nodes only, so that equal programs have equal source.
        self.names = {index: f"v{count}" for count, index in enumerate(sorted(live))}
        self.stage: dict[int, int] = {}
        for index in self.names:
            node = self.nodes[index]
            after = max((self.stage[operand] for operand in node.operands), default=0)
            self.stage[index] = after + (node.code in ("ahead", "total"))
        # All stores share the last pass, so that no argument is overwritten while still needed.
        stored = [node for _, node in self._stores(per_sample=True)]
        summed = [self.nodes[i].operands[0] for i in live if self.nodes[i].code == "total"]
        looped = [index for index in live if self.nodes[index].per_sample]
        self.last = max((self.stage[index] for index in stored + summed + looped), default=0)
        self.kept: dict[int, int] = {}  # The scratch row of each value that outlives its pass.

    def body(self) -> Iterator[str]:
        stages = range(max(self.stage.values()) + 1)
        passes = [self._pass(stage) for stage in reversed(stages)][::-1]  # Readers before writers.
        for name, result in self.outputs.items():
            shape = ["members", "samples" if result.per_sample else "1", *result.nodes.shape]
            yield f"{name} = np.empty(({', '.join(map(str, shape))}), f32)"
        if self.kept:
            yield f"kept = np.empty(({len(self.kept)}, samples), f32)"
        yield "for m in range(members):"
        for lines in passes:
            yield from _indented(lines)
        yield from _indented([line for line, _ in self._stores(per_sample=False)])
        yield f"return ({''.join(f'{name}, ' for name in self.outputs)})"

    def _pass(self, stage: int) -> list[str]:
        """The shared values of a stage, its loop over samples, and the scans that follow."""
        own = [index for index in self.names if self.stage[index] == stage]
        following = [index for index in self.names if self.stage[index] == stage + 1]
        totals = [index for index in following if self.nodes[index].code == "total"]
        scans = [index for index in following if self.nodes[index].code == "ahead"]
        computed = [index for index in own if self.nodes[index].code not in ("ahead", "total")]
        before = [self._assignment(i) for i in computed if not self.nodes[i].per_sample]
        before += [f"{self.names[index]} = ZERO" for index in totals]
        after = [line for index in scans for line in self._scan(index)]

        computed = [i for i in computed if self.nodes[i].per_sample and self.nodes[i].operands]
        loop = [self._assignment(index) for index in computed]
        needed = {operand for i in computed + totals for operand in self.nodes[i].operands}
        for index in totals:
            name, term = self.names[index], self.names[self.nodes[index].operands[0]]
            loop.append(f"{name} = accumulate({name}, {term})")
        loop += [f"{self._read(i)} = {self.names[i]}" for i in computed if i in self.kept]
        for line, index in self._stores(per_sample=True) if stage == self.last else ():
            loop.append(line)
            needed.add(index)
        loads = [
            f"{self.names[index]} = {self._read(index)}"
            for index in sorted(needed - set(computed))
            if self.nodes[index].per_sample
        ]
        return before + ["for i in range(samples):", *_indented(loads + loop)] * bool(loop) + after

    def _scan(self, index: int) -> list[str]:
        term, decay = (self._read(operand) for operand in self.nodes[index].operands)
        step = [f"{self._read(index)} = carry", f"carry = {term} + {decay} * carry"]
        return ["carry = ZERO", "for i in range(samples - 1, -1, -1):", *_indented(step)]

    def _assignment(self, index: int) -> str:
        node = self.nodes[index]
        return f"{self.names[index]} = {node.code.format(*map(self.names.get, node.operands))}"

    def _read(self, index: int) -> str:
        """Where a value is found outside the pass that computes it."""
        node = self.nodes[index]
        if not node.per_sample:
            return self.names[index]
        if not node.operands:
            return node.code
        return f"kept[{self.kept.setdefault(index, len(self.kept))}, i]"

    def _stores(self, per_sample: bool) -> Iterator[tuple[str, int]]:
        for name, result in self.results.items():
            for place, node in np.ndenumerate(result.nodes):
                if result.per_sample == per_sample:
                    yield f"{element(name, place, per_sample)} = {self.names[node]}", int(node)
