"""Where the exact lab's results go: tables or JSON on the terminal, and files."""

import json
import math
import sys
import time
from argparse import Namespace
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from statewise.report.text import printable

UNLIMITED_WIDTH = 10_000


class Output:
    """With --json, standard output holds the record alone, and notes go to standard error."""

    def __init__(self, job: str, options: Namespace) -> None:
        self.job, self.options = job, options

    def say(self, line: str = "") -> None:
        if not self.options.json:
            print(printable(line))

    def note(self, line: str) -> None:
        print(printable(line), file=sys.stderr if self.options.json else sys.stdout)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Any]], digits: int = 6) -> None:
        """Never wrapped or cut, so that no number is split in a narrow terminal."""
        if self.options.json:
            return
        rows = list(rows)
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, title in enumerate(header):
            words = any(isinstance(row[index], str) for row in rows)
            table.add_column(Text(title), justify="left" if words else "right")
        for row in rows:
            table.add_row(*(Text(_cell(value, digits)) for value in row))
        print()
        Console(width=UNLIMITED_WIDTH).print(table)

    def record(self, record: dict[str, Any]) -> None:
        """Strict JSON, with a line for each key. NaN and infinities become null."""
        if self.options.json:
            loose = json.dumps(record, default=lambda array: array.tolist())
            strict = json.loads(loose, parse_constant=lambda _: None)
            lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in strict.items())
            print("{\n" + ",\n".join(lines) + "\n}")

    def plot(self, title: str, *results: Any, figure: str) -> None:
        """Draw `results` with the function of exact.plots that is named."""
        if not self.options.no_plot:
            from statewise.exact import plots  # matplotlib is slow to import.

            path = self.path(self.options.plot, f"{self.job}.png")
            plots.save(getattr(plots, figure)(*results), printable(title), path)
            self.note(f"Plot: {path}")

    def path(self, chosen: Path | None, name: str) -> Path:
        """The path that the user chose, or else `name` in this command's own new folder."""
        if chosen is None:
            return self._folder / name
        chosen.parent.mkdir(parents=True, exist_ok=True)
        return chosen

    @cached_property
    def _folder(self) -> Path:
        stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.job}"
        (parent := Path("outputs", "exact")).mkdir(parents=True, exist_ok=True)
        attempts = count(2)
        folder = parent / stem
        while True:
            try:
                folder.mkdir()
                return folder
            except FileExistsError:
                folder = parent / f"{stem}_{next(attempts)}"


def _cell(value: Any, digits: int) -> str:
    if isinstance(value, np.ndarray):
        rows = np.atleast_2d(value).tolist()
        return "\n".join("  ".join(_cell(entry, digits) for entry in row) for row in rows)
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:z.{digits}g}"
    return "" if value is None else printable(str(value))
