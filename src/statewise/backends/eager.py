"""Stages of training in eager PyTorch. The other back ends do the same, sooner."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from statewise.compiler.inventory import Closed
from statewise.errors import RunError

Function = Callable[..., Mapping[str, Tensor] | None]

# Beyond this, convolutions take nearly all of a stage's time, and proving a kernel takes gigabytes.
MOST_PIXELS = 2**21


class Stage(Closed):
    """Calls `function(*slices)` for each slice of the sequences, or once if there are none.

    The function changes the run's tensors in place, and may return tensors by name. The caller
    refills the sequences in place, and finds the results stacked in `outputs`, whose tensors are
    the same from call to call. So a kernel or a CUDA graph can hold on to all their addresses.
    """

    def __init__(self, function: Function, sequences: Sequence[Tensor]) -> None:
        self.function, self.sequences = function, sequences
        self.rounds = len(sequences[0]) if sequences else 1
        self.outputs: dict[str, Tensor] = {}  # Each [rounds, ...]
        self.runs_python = True
        self._numbers: list[str] | None = None

    def __call__(self) -> None:
        for round_ in range(self.rounds):
            self._keep(round_, self.function(*(x[round_] for x in self.sequences)) or {})

    def totals(self) -> dict[str, float]:
        """The outputs that are single real numbers, each summed over the rounds."""
        return dict(zip(self._numbers or (), self._table.sum(1).tolist(), strict=True))

    def _keep(self, round_: int, results: Mapping[str, Tensor]) -> None:
        self._allocate(results)
        if results.keys() != self.outputs.keys():
            name = min(results.keys() ^ self.outputs.keys())
            raise RunError(f"'{name}' is returned only sometimes. Return the same names every time")
        for name, result in results.items():
            self.outputs[name][round_] = result.detach()

    def _allocate(self, examples: Mapping[str, Tensor]) -> None:
        if self._numbers is not None:
            return
        self._numbers = [k for k, x in examples.items() if x.ndim == 0 and x.dtype == torch.float32]
        device = next((x.device for x in examples.values()), None)
        self._table = torch.zeros(len(self._numbers), self.rounds, device=device)
        rows = dict(zip(self._numbers, self._table, strict=True))
        for name, x in examples.items():
            self.outputs[name] = rows[name] if name in rows else x.new_zeros(self.rounds, *x.shape)


class Backend(Closed):
    """Makes the stages of one run."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.notes: list[str] = []  # On what runs more slowly than it might.
        self.cores = 1  # That its kernels may use.
        self.exposed = False  # Whether code that no stage sees may change the run between stages.

    def stage(self, name: str, function: Function, *sequences: Tensor, pixels: int = 0) -> Stage:
        """`name` is for notes. `function` is a method, whose object leads to all that it uses.

        `pixels` counts the features of the images that it works on at once.
        """
        if pixels > MOST_PIXELS:
            self.exposed = True
            self.stages.append(Stage(function, sequences))
        else:
            self.stages.append(self._make(name, function, sequences))
        return self.stages[-1]

    def _make(self, name: str, function: Function, sequences: Sequence[Tensor]) -> Stage:
        return Stage(function, sequences)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
