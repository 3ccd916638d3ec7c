"""A run as reports see it: read once, checked, and counted once."""

import json
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, get_args

from statewise.errors import UserError, describe
from statewise.files import NewerFormatError, flatten
from statewise.report.curves import History, read_history
from statewise.runs.folder import RunFolder, Status
from statewise.spec import identity

CAR = "rocket_car"
CAR_BEST_RETURN = 200.0  # On the car, cost is this minus the return.
CAR_OPTIMUM = 38.78

TASK_KEYS = ("env.name", "env.id", "env.file", "env.digest")

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Run:
    folder: RunFolder
    settings: dict[str, Any]  # Dotted, and without the seed.
    labels: dict[str, Any]
    seed: int
    status: str
    score: float | None  # None unless the run finished.
    error: str
    overrides: list[str]
    score_range: tuple[float, float] | None

    @cached_property
    def setting(self) -> str:
        """Equal for the seeds of one setting."""
        return _canonical(self.settings)

    @cached_property
    def task(self) -> dict[str, Any]:
        """The settings that say which environment this is."""
        return {
            key: value
            for key, value in self.settings.items()
            if key in TASK_KEYS or key.startswith("env.kwargs.")
        }

    @cached_property
    def environment(self) -> str:
        """Equal for runs whose raw scores can be compared."""
        return _canonical(self.task)

    @cached_property
    def history(self) -> History:
        return read_history(self.folder)

    @property
    def ended(self) -> bool:
        """Whether the run counts in a comparison."""
        return self.status in ("finished", "failed")

    @property
    def on_car(self) -> bool:
        """Whether this is the paper's car, whose optimum is known."""
        return self.task["env.name"] == CAR and not any("kwargs" in key for key in self.task)

    def normalised(self, score: float) -> float:
        poor, good = self.score_range or (0, 1)
        return (score - poor) / (good - poor)


def _canonical(settings: dict[str, Any]) -> str:
    """Text that is equal for equal settings, whether a number was written as 1 or as 1.0."""
    whole = {k: int(x) for k, x in settings.items() if isinstance(x, float) and x.is_integer()}
    return json.dumps(settings | whole, sort_keys=True, default=str)


def read_run(folder: RunFolder) -> Run:
    result = folder.result()
    config = folder.config()
    try:
        return _checked(folder, config, result)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise UserError(f"{folder.path} is damaged: {describe(error)}.") from error


def _checked(folder: RunFolder, config: dict[str, Any], result: dict[str, Any]) -> Run:
    settings = identity(flatten(config))
    seed = int(settings.pop("seed"))
    settings |= {key: str(settings[key]) for key in ("env.name", "loss.name")}
    status, score, error = result["status"], result.get("score"), result.get("error") or ""
    if status not in get_args(Status):
        raise ValueError(f"the status is {status!r}")
    if status == "finished" and (score is None or not math.isfinite(score)):
        status, error = "failed", "The final score is not a finite number."
    score_range = None
    if settings.get("env.score_range"):
        poor, good = map(float, settings["env.score_range"])
        if not -math.inf < poor < good < math.inf:
            raise ValueError(f"env.score_range is [{poor}, {good}]")
        score_range = (poor, good)
    return Run(
        folder=folder,
        settings=settings,
        labels={key: str(label) for key, label in dict(config.get("labels") or {}).items()},
        seed=seed,
        status=status,
        score=float(result["score"]) if status == "finished" else None,
        error=str(error),
        overrides=[str(item) for item in result.get("overrides") or []],
        score_range=score_range,
    )


def read_runs(folders: Iterable[RunFolder]) -> tuple[list[Run], dict[Path, str]]:
    """The runs that can be read, and what is wrong with each of the others."""
    runs, unreadable = [], {}
    for folder in folders:
        try:
            runs.append(read_run(folder))
        except NewerFormatError:
            raise
        except UserError as error:
            unreadable[folder.path] = str(error)
    return runs, unreadable


def grouped(runs: Iterable[Run], key: Callable[[Run], Key]) -> dict[Key, list[Run]]:
    groups: dict[Key, list[Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return groups


def distinct(runs: Iterable[Run]) -> list[Run]:
    """One run for each setting and seed: of several copies, the one that got furthest."""
    copies = grouped(runs, lambda run: (run.setting, run.seed))
    return [
        max(same, key=lambda run: (run.score is not None, run.ended)) for same in copies.values()
    ]
