"""A population's metrics in memory, and their copies in each member's metrics.csv."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from statewise.runs.folder import RunFolder


class History:
    def __init__(self, runs: Sequence[RunFolder], generations: int, steps_each: int) -> None:
        self.runs, self.steps_each = runs, steps_each
        self.columns = {"generation": 0, "env_steps": 1, "return": 2, "eval_return": 3}
        self.table = np.full((len(runs), generations, len(self.columns)), np.nan)
        self.written = [0] * len(runs)  # Rows in each file.

    def _make_room(self, names: Sequence[str]) -> None:
        if new := [name for name in names if name not in self.columns]:
            self.columns |= {name: index for index, name in enumerate(new, len(self.columns))}
            self.table = np.pad(self.table, [(0, 0), (0, 0), (0, len(new))], constant_values=np.nan)
            self.written = [0] * len(self.runs)

    def record(self, generation: int, metrics: Mapping[str, np.ndarray]) -> None:
        self._make_room(list(metrics))
        row = self.table[:, generation - 1]
        row[:, :2] = generation, generation * self.steps_each
        for name, values in metrics.items():
            row[:, self.columns[name]] = values

    def score(self, member: int, generation: int) -> float:
        return float(self.table[member, generation - 1, self.columns["eval_return"]])

    def flush(self, member: int, generation: int) -> None:
        """Append the new rows. The first flush rewrites the file, dropping torn or extra rows."""
        rows = self.table[member, self.written[member] : generation].tolist()
        if self.written[member]:
            self.runs[member].append_metrics(rows)
        else:
            self.runs[member].write_metrics(list(self.columns), rows)
        self.written[member] = generation

    def save(self, member: int, generation: int) -> dict[str, Any]:
        rows = torch.from_numpy(self.table[member, :generation])
        return {"columns": list(self.columns), "rows": rows}

    def restore(self, member: int, saved: Mapping[str, Any]) -> None:
        self._make_room(saved["columns"])
        places = [self.columns[name] for name in saved["columns"]]
        self.table[member][: len(saved["rows"]), places] = saved["rows"].numpy()
