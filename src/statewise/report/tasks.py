"""Which task a run solved. Scores from different tasks are never compared as they are."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

# An evaluation that cuts episodes shorter earns a different return, so its limit is one of these.
TASK_KEYS = (
    *("env.name", "env._target_", "env.id", "env.vector", "env.file", "env.digest"),
    "eval.max_steps",
)
WRAPPERS, WRAPPERS_DIGEST = "env.wrappers", "digests.wrappers"
SHAPED = "shaped"  # Marks a task whose score is the return as its wrappers paid it.
# Tasks that differ in these alone are versions of one environment, and not several environments.
VERSION_KEYS = ("env.digest", WRAPPERS_DIGEST, SHAPED)

GYMNASIUM = "gymnasium.wrappers."
KINDS = {
    "reward": gymnasium.RewardWrapper,
    "observation": gymnasium.ObservationWrapper,
    "action": gymnasium.ActionWrapper,
}
OTHER = "other"

Wrapper = str | Mapping[str, Any]  # An entry of env.wrappers.


def task_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the dotted settings that say which task this is, apart from its wrappers."""
    return {
        key: value
        for key, value in settings.items()
        if (key in TASK_KEYS and value is not None) or key.startswith("env.kwargs.")
    }


def wrapped_task(
    settings: Mapping[str, Any], kinds: Sequence[str] | None, shaped: bool
) -> dict[str, Any]:
    """The task, with each wrapper that can change what a policy scores.

    `kinds` is what the run's checks found each wrapper to be, if it recorded that. `shaped` says
    that its score is the return above the wrappers, as in format 1, and not the one beneath them.
    """
    task = task_of(settings)
    wrappers: list[Wrapper] = list(settings.get(WRAPPERS) or [])
    if kinds is None:
        kinds = [_kind_by_name(wrapper) for wrapper in wrappers]
    counted: list[Wrapper] = []
    seen_from_above = False
    for wrapper, kind in reversed(list(zip(wrappers, kinds, strict=True))):
        if kind == OTHER or seen_from_above or (shaped and kind == "reward"):
            counted.insert(0, as_mapping(wrapper))
        # An unknown wrapper may end episodes, or pay rewards, by what those beneath it return.
        if kind == OTHER and target_of(wrapper) != f"{GYMNASIUM}TimeLimit":
            seen_from_above = True
    if counted:
        task[WRAPPERS] = counted
    if any(not target_of(wrapper).startswith(GYMNASIUM) for wrapper in counted):
        task[WRAPPERS_DIGEST] = settings.get(WRAPPERS_DIGEST)
    if shaped and any(target_of(wrapper) != f"{GYMNASIUM}TimeLimit" for wrapper in counted):
        task[SHAPED] = True
    return task


def target_of(wrapper: Wrapper) -> str:
    return str(as_mapping(wrapper).get("_target_"))


def as_mapping(wrapper: Wrapper) -> Mapping[str, Any]:
    return {"_target_": wrapper} if isinstance(wrapper, str) else wrapper


def _kind_by_name(wrapper: Wrapper) -> str:
    """A report imports nothing that a run names, so it knows Gymnasium's own wrappers alone."""
    target = target_of(wrapper)
    if target.startswith(GYMNASIUM):
        found = vars(gymnasium.wrappers).get(target.removeprefix(GYMNASIUM))
        for kind, base in KINDS.items():
            if isinstance(found, type) and issubclass(found, base):
                return kind
    return OTHER
