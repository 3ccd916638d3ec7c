"""Names for settings and environments, from the keys that tell them apart."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from statewise.report.records import Run, grouped
from statewise.report.tasks import SHAPED, VERSION_KEYS, WRAPPERS, Wrapper, as_mapping, target_of
from statewise.report.text import count, joined
from statewise.runs.folder import differing_keys
from statewise.setting import DIGESTS, key_of

# Choosing one of these brings other settings along.
GROUPS = ("env.name", "loss.name", "advantage.name", "recipe", "network")
EXTENSIONS = "earlier_budgets"
DIGEST_LENGTH = 7


def value_text(value: Any, exact: bool = False) -> str:
    if isinstance(value, float) and not exact:
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def assignments(settings: Mapping[str, Any], keys: Iterable[str], exact: bool = False) -> str:
    """The values of `keys` as they are typed: `loss=hinge loss.margin=0.5`."""
    return " ".join(_assignment(key, settings[key], exact) for key in keys if key in settings)


def _assignment(key: str, value: Any, exact: bool) -> str:
    if key == WRAPPERS and isinstance(value, list):
        return f"{key}=[{', '.join(_wrapper_text(wrapper, exact) for wrapper in value)}]"
    return f"{typed_as(key)}={value_text(value, exact)}"


def typed_as(key: str) -> str:
    return key.removesuffix(".name") if key in GROUPS else key


def _wrapper_text(wrapper: Wrapper, exact: bool) -> str:
    """Such as TimeLimit(max_episode_steps=50). Only exact text has the class's module."""
    name = target_of(wrapper) if exact else target_of(wrapper).rpartition(".")[2]
    arguments = [
        f"{key}={value_text(value, exact)}"
        for key, value in as_mapping(wrapper).items()
        if key != "_target_"
    ]
    return f"{name}({', '.join(arguments)})" if arguments else name


def short_digest(*digests: Any) -> str:
    """A few characters that tell versions of code apart."""
    return key_of({"digests": list(digests)})[:DIGEST_LENGTH] if any(digests) else "unrecorded"


def telling_keys(runs: Sequence[Run]) -> list[str]:
    """The keys that differ, less those that were never typed and only follow from a group."""
    keys = differing_keys([run.settings for run in runs])
    keys = [key for key in keys if key not in (*DIGESTS, EXTENSIONS)]
    chosen = {key for key in keys if any(run.was_typed(key) for run in runs)}
    if any(item.lstrip("+").startswith("experiment=") for run in runs for item in run.overrides):
        # It may have set anything.
        chosen.update(key for key in keys if f"{key.partition('.')[0]}.name" not in keys)
    families = grouped(runs, lambda run: (assignments(run.settings, GROUPS), run.first_format))
    for family in families.values():
        chosen.update(differing_keys([run.settings for run in family]))
    by_loss = grouped(runs, lambda run: run.settings["loss.name"]).values()
    estimators = ({run.settings.get("advantage.name") for run in own} for own in by_loss)
    if "advantage.name" not in chosen and all(len(own) == 1 for own in estimators):
        keys = [key for key in keys if key != "advantage.name"]  # Some losses have no estimator.
    others = [key for key in keys if key in chosen and key not in GROUPS]
    return [key for key in GROUPS if key in keys] + others


def by_setting(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """The seeds of each setting, under its name."""
    groups = list(grouped(runs, lambda run: run.setting).values())
    examples = [group[0] for group in groups]
    keys = telling_keys(examples) or ["loss.name"]
    names = [assignments(run.settings, keys) or "default" for run in examples]
    exact = [assignments(run.settings, keys, exact=True) or "default" for run in examples]
    if len(set(names)) < len(set(exact)):
        names = exact
    names = [name + _extension_mark(run) for name, run in zip(names, examples, strict=True)]
    repeats = Counter(names)
    names = [
        name + _version_mark(run) if repeats[name] > 1 else name
        for name, run in zip(names, examples, strict=True)
    ]
    return dict(zip(unique(names), groups, strict=True))


def extension_text(run: Run) -> str:
    """Empty unless the run was extended, and trained differently for it."""
    if not (earlier := run.settings.get(EXTENSIONS)):
        return ""
    *first, last = (budget["generations"] for budget in earlier)
    return f"extended from {joined([*map(str, first), count(last, 'generation')])}"


def _extension_mark(run: Run) -> str:
    text = extension_text(run)
    return f" ({text})" if text else ""


def _version_mark(run: Run) -> str:
    code = f"code {short_digest(run.build, *(run.settings.get(key) for key in DIGESTS))}"
    return f" (format 1, {code})" if run.first_format == 1 else f" ({code})"


def by_environment(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """The runs on each task, under its name. A name has as much detail as tells it apart."""
    named = []
    for name, same in grouped(runs, lambda run: environment_name(run.task)).items():
        groups = list(grouped(same, lambda run: run.environment).values())
        keys = differing_keys([group[0].task for group in groups])
        named += [
            (f"{name} {task_details(group[0].task, keys)}".strip(), group) for group in groups
        ]
    named.sort(key=lambda item: (item[0], item[1][0].environment))
    return dict(zip(unique(name for name, _ in named), (group for _, group in named), strict=True))


def environment_name(task: Mapping[str, Any]) -> str:
    """The group's name, with the file or id where a group stands for many environments."""
    name = task["env.name"]
    if name == "gym" and task.get("env.id"):
        return str(task["env.id"])
    return f"{name} {task['env.file']}" if task.get("env.file") else name


def task_details(task: Mapping[str, Any], keys: Sequence[str]) -> str:
    """The task's values of `keys`, with words in place of its fingerprints."""
    words = [assignments(task, [key for key in keys if key not in VERSION_KEYS], exact=True)]
    digests = [task[key] for key in keys if key in DIGESTS and task.get(key)]
    if digests:
        words.append(f"(code {short_digest(*digests)})")
    if SHAPED in keys and SHAPED in task:
        words.append("(shaped return)")
    return " ".join(filter(None, words))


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
