"""The Python interface. Imports are deferred so that `import statewise` stays quick."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def train(overrides: str | Sequence[str] | Mapping[str, Any] = ()) -> Path:
    """Do what `statewise train -m OVERRIDES` does, and return the output folder.

    Raises UserError for bad input or if no run succeeded, and KeyboardInterrupt if stopped.
    """
    import shlex

    from statewise.cli.train import train_command
    from statewise.config.overrides import as_override

    if isinstance(overrides, str):
        overrides = shlex.split(overrides)
    elif isinstance(overrides, Mapping):
        overrides = [as_override(key, value) for key, value in overrides.items()]
    return train_command(list(overrides), sweeps_allowed=True)


def load_runs(folder: str | Path) -> pd.DataFrame:
    """One row for each run below `folder`: its result, and its settings under dotted names."""
    import pandas as pd

    from statewise.runs.folder import find_runs

    return pd.DataFrame([run.as_row() for run in find_runs(Path(folder))])


def load_policy(run_dir: str | Path) -> Callable[[Any], Any]:
    """A function from a NumPy batch of raw observations to the environment's greedy actions."""
    from statewise.runs.folder import single_run

    return single_run(Path(run_dir)).policy().act
