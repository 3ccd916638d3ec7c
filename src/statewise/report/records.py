"""A run as reports see it: read once, checked, and counted once."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, get_args

from statewise.errors import UserError, describe
from statewise.files import NewerFormatError
from statewise.report.curves import NO_HISTORY, History, read_history
from statewise.report.measures import FINAL, read_measure
from statewise.report.tasks import WRAPPERS, WRAPPERS_DIGEST, task_of, wrapped_task
from statewise.runs.folder import RunFolder, Status
from statewise.setting import key_of, setting_of
from statewise.spec import Cost

OWN_SOURCE = "statewise_source"

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Run:
    """One seed of one setting. A row in a file of scores is one too, with little known of it."""

    path: Path  # Its folder, or the file of scores.
    settings: dict[str, Any]  # Dotted, as `setting_of` gives them.
    task: dict[str, Any]  # Those of them that decide what a policy can score.
    seed: int | str
    status: str
    score: float | None  # None unless the run finished.
    imported: bool = False  # Whether it is a row in a file of scores.
    labels: dict[str, str] = field(default_factory=dict)
    error: str = ""
    overrides: list[str] = field(default_factory=list)
    typed: frozenset[str] = frozenset()  # The keys and groups that the user set.
    unused: frozenset[str] = frozenset()  # Keys and sections that had no effect on it.
    score_range: tuple[float, float] | None = None
    cost: Cost | None = None
    budget_steps: int | None = None
    env_steps: int = 0
    prefill_steps: int = 0
    stopped_early: bool = False
    versions: dict[str, str] = field(default_factory=dict)
    first_format: int | None = None
    build: str = ""  # The fingerprints of statewise's own code, for the runs in its folder.

    @cached_property
    def setting(self) -> str:
        """Equal for the seeds of one setting."""
        return key_of(self.settings) + self.environment + self.build

    @cached_property
    def environment(self) -> str:
        """Equal for runs whose raw scores can be compared."""
        return key_of(self.task)

    @cached_property
    def history(self) -> History:
        return NO_HISTORY if self.imported else read_history(RunFolder(self.path))

    @property
    def ended(self) -> bool:
        """Whether the run counts in a comparison."""
        return self.status in ("finished", "failed")

    @property
    def search(self) -> int | None:
        """The search of a study that this run belongs to."""
        return self._number("search")

    @property
    def trial(self) -> int | None:
        return self._number("trial")

    def _number(self, label: str) -> int | None:
        text = self.labels.get(label, "")
        return int(text) if text.isdecimal() else None

    def measure(self, name: str) -> float | None:
        """None unless the run finished. Raises UserError if metrics.csv cannot tell."""
        if name == FINAL or self.score is None:
            return self.score
        return read_measure(RunFolder(self.path), name)

    def uses(self, key: str) -> bool:
        return key in self.settings and not any(f"{key}.".startswith(f"{x}.") for x in self.unused)

    def was_typed(self, key: str) -> bool:
        """Whether the user set this key, or a section that holds it."""
        if key.endswith(".name"):
            return key.removesuffix(".name") in self.typed or key in self.typed
        parts = key.split(".")
        # Typing `loss=ppo` chooses a file, and sets none of the keys under `loss.`.
        first = 2 if f"{parts[0]}.name" in self.settings else 1
        return any(".".join(parts[:end]) in self.typed for end in range(first, len(parts) + 1))


Groups = Mapping[str, Sequence[Run]]  # The runs of each variant.


def runs_of(groups: Groups) -> list[Run]:
    return [run for runs in groups.values() for run in runs]


def read_run(folder: RunFolder) -> Run:
    result = folder.result()
    config = folder.config()
    try:
        return _checked(folder, config, result)
    except (KeyError, TypeError, ValueError, OverflowError, AttributeError) as error:
        raise UserError(f"{folder.path} is damaged: {describe(error)}.") from error


def _checked(folder: RunFolder, config: dict[str, Any], result: dict[str, Any]) -> Run:
    settings = setting_of(config)
    settings |= {key: str(settings[key]) for key in ("env.name", "loss.name")}
    status, score, error = result["status"], result.get("score"), result.get("error") or ""
    if status not in get_args(Status):
        raise ValueError(f"the status is {status!r}")
    if status == "finished" and (score is None or not math.isfinite(score)):
        status, error = "failed", "The final score is not a finite number."
    overrides = [str(item) for item in result.get("overrides") or []]
    typed = result.get("typed") or [item.partition("=")[0].lstrip("+~") for item in overrides]
    kinds = result.get("wrapper_kinds")  # A run records these if its score is unshaped.
    shaped = kinds is None and (result["first_format"] == 1 or status == "finished")
    cost = config["env"].get("cost")
    return Run(
        path=folder.path,
        settings=settings,
        task=wrapped_task(settings, kinds, shaped),
        unused=frozenset(map(str, result.get("unused") or [])),
        seed=int(config["seed"]),
        status=status,
        score=float(result["score"]) if status == "finished" else None,
        labels={key: str(label) for key, label in dict(config.get("labels") or {}).items()},
        error=str(error),
        overrides=overrides,
        typed=frozenset(typed),
        score_range=_score_range(settings),
        cost=Cost.parse(cost, "env.cost.") if cost else None,
        budget_steps=_budget_steps(config),
        env_steps=int(result.get("env_steps") or 0),
        prefill_steps=int(result.get("prefill_steps") or 0),
        stopped_early=bool(result.get("stopped_early")),
        versions={name: str(text) for name, text in (result.get("versions") or {}).items()},
        first_format=result["first_format"],
    )


def _score_range(settings: Mapping[str, Any]) -> tuple[float, float] | None:
    if not settings.get("env.score_range"):
        return None
    poor, good = map(float, settings["env.score_range"])
    if not -math.inf < poor < good < math.inf:
        raise ValueError(f"env.score_range is [{poor}, {good}]")
    return poor, good


def _budget_steps(config: Mapping[str, Any]) -> int:
    """The budget as it was given, before it was rounded up to whole generations."""
    rollout = config["rollout"]
    return int(config["total_steps"] or config["generations"] * rollout["envs"] * rollout["steps"])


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
    return reconciled(runs), unreadable


def reconciled(runs: Sequence[Run]) -> list[Run]:
    """The same runs, each with what only the others can tell about its task and code."""
    seeded = _seeded_arguments(runs)
    runs = [_with_seeded(run, seeded.get(run.settings["env.name"], {})) for run in runs]
    # Runs that were continued together after an upgrade stay together, and a note says so.
    builds = {
        folder: " ".join(sorted({run.versions.get(OWN_SOURCE, "") for run in own}))
        for folder, own in grouped(runs, lambda run: run.path.parent).items()
    }
    runs = [replace(run, build=builds[run.path.parent]) for run in runs]
    # A run that failed early, or has not begun, may not have recorded what its wrappers are.
    tasks = {_set_up(run): run.task for run in runs if run.score is not None}
    return [
        replace(run, task=tasks.get(_set_up(run), run.task)) if run.score is None else run
        for run in runs
    ]


def _set_up(run: Run) -> tuple[str, int | None]:
    """Equal for runs whose environments were made in the same way."""
    wrappers = {key: run.settings.get(key) for key in (WRAPPERS, WRAPPERS_DIGEST)}
    return key_of(task_of(run.settings) | wrappers), run.first_format


def _seeded_arguments(runs: Sequence[Run]) -> dict[str, dict[str, str]]:
    """By environment, the arguments that spell out each run's seed, and how they spell it.

    Format 1 did not record which keys were given as `${seed}`.
    """
    found: dict[str, dict[str, str]] = {}
    old = [run for run in runs if run.first_format == 1]
    for name, same in grouped(old, lambda run: run.settings["env.name"]).items():
        for key in {key for run in same for key in run.task if key.startswith("env.kwargs.")}:
            values = [(str(run.task[key]), str(run.seed)) for run in same if key in run.task]
            spellings = {value.replace(seed, "${seed}") for value, seed in values}
            if len(spellings) == 1 and len({value for value, _ in values}) > 1:
                found.setdefault(name, {})[key] = spellings.pop()
    return found


def _with_seeded(run: Run, spellings: Mapping[str, str]) -> Run:
    own = {key: text for key, text in spellings.items() if key in run.task}
    if not own or run.first_format != 1:
        return run
    return replace(run, settings=run.settings | own, task=run.task | own)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def distinct(runs: Iterable[Run]) -> list[Run]:
    """One run for each setting and seed: of several copies, the one that got furthest."""
    copies = grouped(runs, lambda run: (run.setting, run.seed))
    return [
        max(same, key=lambda run: (run.score is not None, run.ended)) for same in copies.values()
    ]


def shared_cost(runs: Iterable[Run]) -> Cost | None:
    """How scores turn into costs, if the runs' environment says so and all of them agree."""
    costs = {run.cost for run in runs if not run.imported}
    return costs.pop() if len(costs) == 1 else None


def shared_range(runs: Iterable[Run]) -> tuple[float, float] | None:
    """The env.score_range of the runs that have one, if they agree."""
    ranges = {run.score_range for run in runs if run.score_range}
    return ranges.pop() if len(ranges) == 1 else None
