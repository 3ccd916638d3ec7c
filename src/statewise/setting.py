"""When two runs have the same setting. A run is a setting and a seed.

These functions take a config as plain nested data: `Spec.tree` or `RunFolder.config()`.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from typing import Any

from statewise.files import flatten

# Keys that say where and how a run is carried out, and are no part of what it is.
OPERATIONAL = ("output_dir", "workers", "checkpoint", "wandb", "logger", "labels")
BUDGETS = {"total_steps": "generations", "generations": "total_steps"}  # Each, and the other one.
BUDGET_KEYS = (*BUDGETS, "earlier_budgets")
DIGESTS = (
    *(f"{section}.digest" for section in ("env", "loss", "advantage")),
    *(f"{section}.digest" for section in ("policy", "critic", "optimizer")),
    "digests.wrappers",
    "digests.callbacks",
    "digests.init_from",
)
_SEQUENCES = (list, tuple)
# Losses that are known not to ask how much of the budget is spent, and those among them that do.
_STEADY_LOSSES = (
    "statewise.objectives.",
    *(f"statewise.algorithms.{name}." for name in ("dpg", "sac", "td3")),
)
_EXCEPT = ("statewise.objectives.kl_penalty",)


def setting_of(config: Mapping[str, Any], ignoring: Collection[str] = ()) -> dict[str, Any]:
    """The dotted keys that decide a run's result, apart from its seed, in one spelling.

    A key that was given as `${seed}` has that text as its value, so that all seeds agree on it.
    `ignoring` holds keys, or whole sections, to leave out.
    """
    per_seed = config.get("per_seed") or {}
    left_out = {*OPERATIONAL, "seed", "per_seed", *ignoring}
    flat = flatten({key: value for key, value in config.items() if key not in left_out})
    flat |= {key: text for key, text in per_seed.items() if key in flat}
    if "init_from" in per_seed:
        flat["digests.init_from"] = None
    if not follows_progress(flat):
        flat["earlier_budgets"] = []
    if not flat.get("normalize.observations") and not flat.get("normalize.rewards"):
        flat["normalize.epsilon"] = 0.0
    sections = tuple(f"{key}." for key in ignoring)
    return {
        key: x for key, x in flat.items() if key not in left_out and not key.startswith(sections)
    }


def setting_key(config: Mapping[str, Any], ignoring: Collection[str] = ()) -> str:
    """Short text that is equal for the same setting, in any process and on any machine."""
    return key_of(setting_of(config, ignoring))


def same_setting(
    first: Mapping[str, Any], second: Mapping[str, Any], ignoring: Collection[str] = ()
) -> bool:
    return setting_key(first, ignoring) == setting_key(second, ignoring)


def key_of(setting: Mapping[str, Any]) -> str:
    """The key of dotted settings, such as a part of what `setting_of` returns."""
    text = json.dumps(_comparable(dict(setting)), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _comparable(value: Any) -> Any:
    """The order of keys does not count, and 1 is 1.0. But neither is true, or the text "1"."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, dict):
        return {repr(key): _comparable(item) for key, item in value.items()}
    if isinstance(value, _SEQUENCES):
        return [_comparable(item) for item in value]
    return value


def follows_progress(flat: Mapping[str, Any]) -> bool:
    """Whether the run may train differently when it is extended than when it runs straight."""
    scheduled = flat.get("schedule.lr") != 1 or (
        "loss.margin" in flat and flat.get("schedule.margin") != 1
    )
    loss = str(flat.get("loss._target_"))
    steady = loss.startswith(_STEADY_LOSSES) and loss not in _EXCEPT and not flat.get("loss.digest")
    has_callbacks = any(key.startswith("callbacks.") for key in flat)
    return scheduled or has_callbacks or not steady
