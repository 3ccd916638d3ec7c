"""How the variants on one task differ, other than in what the user set out to compare."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from statewise.report.code_versions import code_versions
from statewise.report.naming import (
    assignments,
    environment_name,
    extension_text,
    typed_as,
)
from statewise.report.records import OWN_SOURCE, Groups, Run, grouped, runs_of
from statewise.report.tasks import (
    SHAPED,
    VERSION_KEYS,
    WRAPPERS,
    task_of,
)
from statewise.report.text import LISTED, count, joined
from statewise.runs.folder import differing_keys
from statewise.setting import BUDGET_KEYS, DIGESTS, key_of

ROUNDING = 0.01  # Whole generations overshoot a budget. By under this share, it is not remarked.
EVALUATION = ("eval.episodes", "eval.seed", "eval.sample", "eval.every")
LIBRARIES = {
    "statewise": "The version of statewise",
    OWN_SOURCE: "The fingerprint of statewise's own code",
    "torch": "The version of PyTorch",
    "gymnasium": "The version of Gymnasium",
}
TUNED = "(tuned)"


class Difference(NamedTuple):
    topic: str  # For the verdict's own sentence.
    sentence: str
    keys: tuple[str, ...] = ()  # Settings that the verdict names in place of the topic, if few.


def differences(groups: Groups) -> list[Difference]:
    """All that a reader of the verdict must know, with each variant's own values."""
    trained = {name: runs for name, runs in groups.items() if runs and not runs[0].imported}
    found = list(_imported(groups)) if trained else []
    if len(trained) > 1:
        for check in (
            _budgets,
            _padding,
            _prefill,
            _margin_schedule,
            _evaluation,
            _wrappers,
            _untyped,
        ):
            found += check(trained)
    return [*found, *_early_stops(trained), *_extensions(trained), *_code(trained)]


def topics(found: Sequence[Difference]) -> str:
    """The differences in a few words."""
    keys = list(dict.fromkeys(key for difference in found for key in difference.keys))
    words = []
    for difference in found:
        if not difference.keys:
            words.append(difference.topic)
        elif len(keys) <= LISTED:
            words += keys
        else:
            words.append(f"{len(keys)} {difference.topic}")
    return joined(list(dict.fromkeys(words)))


def wrapper_advice(runs: Sequence[Run]) -> list[str]:
    """A note for runs that only their wrappers keep from being compared."""
    same = grouped(runs, lambda run: key_of(task_of(run.task))).values()
    if not any(len({key_of({WRAPPERS: x.task.get(WRAPPERS)}) for x in own}) > 1 for own in same):
        return []
    return [
        "Variants can differ in subclasses of Gymnasium's RewardWrapper, ObservationWrapper and "
        "ActionWrapper, as they are judged on the return beneath those. Any other wrapper may "
        "change the task, and so does a reward wrapper in a run of format 1."
    ]


def different_tasks(runs: Sequence[Run]) -> list[str]:
    """A note for each environment that these runs solved as more than one task."""
    notes = []
    for name, same in grouped(runs, lambda run: environment_name(run.task)).items():
        tasks = [own[0].task for own in grouped(same, lambda run: run.environment).values()]
        if len(tasks) > 1:
            keys = [key for key in differing_keys(tasks) if key not in VERSION_KEYS]
            notes.append(
                f"{name} ran as {len(tasks):,} tasks, which differ in "
                f"{joined(keys or ['code or format'])}. No verdict compares one with another."
            )
    return notes + wrapper_advice(runs)


def who_has(values: Mapping[str, str], groups: Groups) -> str:
    """From each variant's value: "a has 1; b and c have 2"."""
    clauses = []
    for value, names in grouped(values, values.__getitem__).items():
        holders, plural = _holders(names, groups)
        clauses.append(f"{holders} {'have' if plural else 'has'} {value}")
    return "; ".join(clauses)


def _holders(names: Sequence[str], groups: Groups) -> tuple[str, bool]:
    """The variants in words, and whether those are plural. A multirun's share a word, if many."""
    if len(names) > LISTED + 1:
        for word in names[0].split():
            if list(names) == [name for name in groups if word in name.split()]:
                return f"every variant with {word}", False
    return joined(names), len(names) > 1


def _span(amounts: Sequence[int], noun: str) -> str:
    low, high = min(amounts), max(amounts)
    return count(high, noun) if low == high else f"{low:,} to {count(high, noun)}"


def _budgets(groups: Groups) -> Iterator[Difference]:
    given = {name: [run.budget_steps or 0 for run in runs] for name, runs in groups.items()}
    spent = {
        name: [run.env_steps for run in runs if run.score is not None and not run.stopped_early]
        for name, runs in groups.items()
    }
    all_spent = [steps for own in spent.values() for steps in own]
    if len({_span(own, "step") for own in given.values()}) > 1:
        amounts, lead = given, "The budgets differ"
    elif all_spent and max(all_spent) > (1 + ROUNDING) * min(all_spent):
        amounts, lead = spent, "Rounded up to whole generations, the budgets differ"
    else:
        return
    values = {name: _span(own, "step") for name, own in amounts.items() if own}
    if len(set(values.values())) > 1:
        yield Difference("budgets", f"{lead}: {who_has(values, groups)}.")


def _padding(groups: Groups) -> Iterator[Difference]:
    padded = [name for name, runs in groups.items() if runs[0].settings.get("rollout.group_size")]
    if 0 < len(padded) < len(groups):
        yield Difference(
            "the steps that they took",
            f"In {joined(padded)}, an episode costs the budget all of rollout.steps, however soon "
            "it ends. So where episodes end early, fewer steps were really taken.",
        )


def _prefill(groups: Groups) -> Iterator[Difference]:
    values = {
        name: _span(steps, "step")
        for name, runs in groups.items()
        if (steps := [run.prefill_steps for run in runs if run.score is not None])
    }
    if len(set(values.values())) > 1:
        lead = "Replay is prefilled with steps that the budget does not count"
        yield Difference("prefill steps", f"{lead}: {who_has(values, groups)}.")


def _margin_schedule(groups: Groups) -> Iterator[Difference]:
    """The schedule reaches a loss only through a setting that is called `margin`."""
    scheduled = [
        name
        for name, runs in groups.items()
        if any(run.settings.get("schedule.margin", 1) != 1 for run in runs)
    ]
    reached = [name for name in scheduled if "loss.margin" in groups[name][0].settings]
    missed = [name for name, runs in groups.items() if "loss.margin" not in runs[0].settings]
    if reached and missed:
        values = {
            name: f"a margin scheduled by {_values(groups[name], ['schedule.margin'])}"
            for name in reached
        }
        values |= dict.fromkeys(missed, "no loss.margin, so no schedule")
        yield Difference(
            "schedule.margin",
            f"A schedule reaches only some variants: {who_has(values, groups)}. "
            "With schedule.margin=1, none has it.",
        )


def _values(runs: Sequence[Run], keys: Sequence[str]) -> str:
    """A variant's values of those keys that it has."""
    return assignments({key: _value(runs, key) for key in _held(runs, keys)}, keys, exact=True)


def _held(runs: Sequence[Run], keys: Sequence[str]) -> list[str]:
    return [key for key in keys if any(run.uses(key) for run in runs)]


def _value(runs: Sequence[Run], key: str) -> Any:
    first, *others = (run.settings.get(key) for run in runs)
    return first if all(other == first for other in others) else TUNED


def _differing(groups: Groups, wanted: Callable[[str], bool]) -> list[str]:
    keys = differing_keys([run.settings for run in runs_of(groups)])
    return [key for key in keys if wanted(key)]


def _named_values(groups: Groups, keys: Sequence[str]) -> str:
    values = {name: _values(runs, keys) or "none of these" for name, runs in groups.items()}
    return who_has(values, groups)


def _evaluation(groups: Groups) -> Iterator[Difference]:
    if keys := _differing(groups, EVALUATION.__contains__):
        sentence = f"They were evaluated differently: {_named_values(groups, keys)}."
        if {"eval.episodes", "eval.seed"} & set(keys):
            sentence += " Other episodes shift every seed's score alike, which no interval covers."
        yield Difference("evaluation", sentence)


def _wrappers(groups: Groups) -> Iterator[Difference]:
    if keys := _differing(groups, WRAPPERS.__eq__):
        sentence = f"The wrappers differ: {_named_values(groups, keys)}."
        if _names_show(WRAPPERS, groups):
            sentence = "The wrappers differ, as the variants' names show."
        if SHAPED not in runs_of(groups)[0].task:
            sentence += " Evaluation counts the rewards that the environment paid beneath them."
        yield Difference("wrappers", sentence)


def _untyped(groups: Groups) -> Iterator[Difference]:
    elsewhere = (*BUDGET_KEYS, *DIGESTS, *EVALUATION)
    candidates = _differing(groups, lambda key: key not in elsewhere and not key.startswith("env."))
    if keys := [key for key in candidates if _is_unasked(key, groups)]:
        yield Difference(
            "settings that were not typed",
            f"Defaults and presets differ: {_named_values(groups, keys)}. "
            "Set a key for all variants to make it equal.",
            tuple(map(typed_as, keys)),
        )


def _names_show(key: str, groups: Groups) -> bool:
    return all(f" {typed_as(key)}=" in f" {name}" for name in groups)


def _is_in_play(key: str, run: Run) -> bool:
    return key not in run.settings or run.uses(key)


def _is_unasked(key: str, groups: Groups) -> bool:
    """Whether the variants differ in this key by more than the user asked for."""
    groups = {name: runs for name, runs in groups.items() if _is_in_play(key, runs[0])}
    section = key.partition(".")[0]
    option = f"{section}.name"
    if key != option and len({run.settings.get(option) for run in runs_of(groups)}) > 1:
        # Another loss or estimator is another formula, and only its numbers can be matched.
        groups = {name: runs for name, runs in groups.items() if key in runs[0].settings}
        values = [runs[0].settings[key] for runs in groups.values()]
        is_switch = section == "advantage" and all(type(value) is bool for value in values)
        if not (is_switch or all(type(value) in (int, float) for value in values)):
            return False
    if len({key_of({key: _value(runs, key)}) for runs in groups.values()}) < 2:
        return False
    if _names_show(key, groups):
        return False
    typed = [runs[0] for runs in groups.values() if runs[0].was_typed(key)]
    untyped = [runs for runs in groups.values() if not runs[0].was_typed(key)]
    if len({key_of({key: _value(runs, key)}) for runs in untyped}) > 1:
        return True
    # An ablation types a key in one variant, and leaves the same loss's default in another.
    losses = {run.settings["loss.name"] for run in typed}
    return bool(untyped) and not any(runs[0].settings["loss.name"] in losses for runs in untyped)


def _imported(groups: Groups) -> Iterator[Difference]:
    names = [name for name, runs in groups.items() if runs and runs[0].imported]
    for file, own in grouped(names, lambda name: groups[name][0].path.name).items():
        yield Difference(
            "where their scores come from",
            f"The scores of {joined(own)} come from {file}, so their budget, tuning and "
            "evaluation are unknown, and their task is matched by its name alone.",
        )


def _early_stops(groups: Groups) -> Iterator[Difference]:
    values = {
        name: f"{len(steps)} of {count(len(runs), 'run')} stopped, after {_span(steps, 'step')}"
        for name, runs in groups.items()
        if (steps := [run.env_steps for run in runs if run.stopped_early])
    }
    if values:
        yield Difference("early stops", f"Some runs stopped early: {who_has(values, groups)}.")


def _extensions(groups: Groups) -> Iterator[Difference]:
    values = {}
    for name, runs in groups.items():
        kinds = grouped(runs, extension_text)
        if texts := [f"{count(len(own), 'run')} {text}" for text, own in kinds.items() if text]:
            values[name] = joined(texts)
    if values:
        yield Difference(
            "extended budgets",
            f"A run that is extended follows other schedules than one that trains straight "
            f"through: {who_has(values, groups)}.",
        )


def _code(groups: Groups) -> Iterator[Difference]:
    """The parts that several runs share, where they did not all run the same version of one."""
    versions: dict[str, dict[str, set[str]]] = {}  # By what differs, then by variant.
    for name, runs in groups.items():
        own = {f"The code of {part} differs": set(x) for part, x in code_versions(runs).items()}
        for key, words in LIBRARIES.items():
            own[f"{words} differs"] = {run.versions[key] for run in runs if key in run.versions}
        own["The format that the runs began in differs"] = {
            f"format {x.first_format}" for x in runs
        }
        for lead, found in own.items():
            if found:
                versions.setdefault(lead, {})[name] = found
    for lead, by_variant in versions.items():
        if len(set().union(*by_variant.values())) > 1:
            values = {name: joined(sorted(found)) for name, found in by_variant.items()}
            yield Difference("code", f"{lead}: {who_has(values, groups)}.")
