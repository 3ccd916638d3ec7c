"""Names for settings and environments, from the keys that tell them apart."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from statewise.report.records import Run, grouped
from statewise.runs.folder import differing_keys

# Choosing one of these brings other settings along.
GROUPS = ("env.name", "loss.name", "advantage.name", "recipe")


def value_text(value: Any, exact: bool = False) -> str:
    if isinstance(value, float) and not exact:
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def assignments(settings: Mapping[str, Any], keys: Iterable[str], exact: bool = False) -> str:
    """The values of `keys` as they are typed: `loss=hinge loss.margin=0.5`."""
    return " ".join(
        f"{key.removesuffix('.name') if key in GROUPS else key}={value_text(settings[key], exact)}"
        for key in keys
        if key in settings
    )


def telling_keys(runs: Sequence[Run]) -> list[str]:
    """The keys that differ, less those that were never typed and only follow from a group."""
    keys = differing_keys([run.settings for run in runs])
    typed = {item.partition("=")[0].lstrip("+~") for run in runs for item in run.overrides}
    if "experiment" in typed:  # It may have set anything.
        typed.update(key for key in keys if f"{key.partition('.')[0]}.name" not in keys)
    families = grouped(runs, lambda run: assignments(run.settings, GROUPS))
    for family in families.values():
        typed.update(differing_keys([run.settings for run in family]))
    others = [key for key in keys if key in typed and key not in GROUPS]
    return [key for key in GROUPS if key in keys] + others


def preset_differences(runs: Sequence[Run]) -> list[str]:
    """The keys outside the groups themselves that differ although nobody typed them."""
    told = telling_keys(runs)
    keys = differing_keys([run.settings for run in runs])
    shared = [key for key in keys if all(key in run.settings for run in runs)]
    return [key for key in shared if key not in told and not key.startswith(("env.", "loss."))]


def by_setting(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """The seeds of each setting, under its name."""
    groups = list(grouped(runs, lambda run: run.setting).values())
    settings = [group[0].settings for group in groups]
    keys = telling_keys([group[0] for group in groups]) or ["loss.name"]
    names = [assignments(setting, keys) for setting in settings]
    if len(set(names)) < len(names):
        names = [assignments(setting, keys, exact=True) for setting in settings]
    return dict(zip(unique(name or "default" for name in names), groups, strict=True))


def by_environment(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """The runs on each environment, under its name."""
    groups = [group for _, group in sorted(grouped(runs, lambda run: run.environment).items())]
    tasks = [group[0].task for group in groups]
    names = []
    plain = [environment_name(task) for task in tasks]
    repeats = Counter(plain)
    for name, task in zip(plain, tasks, strict=True):
        kwargs = [key for key in task if key.startswith("env.kwargs.") and repeats[name] > 1]
        names.append(f"{name} {assignments(task, kwargs, exact=True)}".strip())
    return dict(zip(unique(names), groups, strict=True))


def environment_name(task: Mapping[str, Any]) -> str:
    """The group's name, with the file or id where a group stands for many environments."""
    name = task["env.name"]
    if name == "gym" and task.get("env.id"):
        return str(task["env.id"])
    return f"{name} {task['env.file']}" if task.get("env.file") else name


def unique(names: Iterable[str]) -> list[str]:
    """The names, with a number after each repeat."""
    taken: dict[str, None] = {}
    for name in names:
        candidate, repeat = name, 1
        while candidate in taken:
            repeat += 1
            candidate = f"{name} ({repeat})"
        taken[candidate] = None
    return list(taken)
