"""Settings on disk, as in config.yaml: writing them, and reading those of every format."""

import copy
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from statewise.bundled_rules import BUNDLED_ESTIMATORS
from statewise.errors import UserError
from statewise.files import FORMAT, check_format, parse_yaml, read_text, to_yaml
from statewise.spec import Spec
from statewise.validation import Section

Tree = dict[str, Any]

CAR = "statewise.envs.rocket_car.RocketCar"
# Their actions are discrete, unbounded or in [-1, 1], so that scaling them changes nothing.
UNIT_ACTIONS = {
    CAR,
    *("statewise.envs.classic.CartPole", "statewise.envs.classic.Acrobot"),
    *("statewise.exact.environments.Tabular", "statewise.exact.environments.Lqr"),
    *("LunarLander-v3", "Hopper-v5", "HalfCheetah-v5", "Walker2d-v5"),
}


def has_unit_actions(config: Tree) -> bool:
    env = config["env"]
    return (env.get("_target_") or env.get("id")) in UNIT_ACTIONS and not env.get("wrappers")


def is_plain(config: Tree) -> bool:
    """Whether the environment is known to have neither images nor action masks."""
    return has_unit_actions(config) or str(config["env"].get("_target_")).startswith("statewise.")


def flat_network(config: Tree) -> str:
    """The `network` that takes every observation as flat features."""
    return "auto" if is_plain(config) else "mlp"


def _cost(config: Tree) -> Tree | None:
    return {"offset": 200.0, "optimum": 38.78} if config["env"].get("_target_") == CAR else None


# For each format, the keys that it added, with the value that keeps an earlier run's meaning.
# A value may be a function of the config.
ADDED: dict[int, Tree] = {
    2: {
        "env.cost": _cost,
        "env.vector": None,
        "network": flat_network,
        "replay.transitions": False,
        "replay.warmup": 0,
        "replay.n_step": 1,
        "update.sequence_steps": 16,
        "update.average": "steps",
        "update.reference_kl": None,
        "rollout.group_size": None,
        "loss.digest": None,
        "advantage._target_": lambda config: BUNDLED_ESTIMATORS + config["advantage"]["name"],
        "advantage.digest": None,
        "earlier_budgets": [],
        "init_from": None,
        "policy._target_": None,
        "policy.kwargs": {},
        "policy.digest": None,
        "policy.layer_norm": False,
        "policy.convolutions": None,
        "policy.masks": is_plain,
        "policy.scale_actions": has_unit_actions,
        "policy.sigma.state_dependent": False,
        "critic._target_": None,
        "critic.kwargs": {},
        "critic.digest": None,
        "critic.layer_norm": False,
        "critic.convolutions": None,
        "critic.shared": False,
        "optimizer._target_": None,
        "optimizer.kwargs": {},
        "optimizer.digest": None,
        "optimizer.weight_decay": 0.0,
        "normalize.epsilon": 1e-8,
        "eval.sample": False,
        "callbacks": {},
        "digests.wrappers": None,
        "digests.callbacks": None,
        "digests.init_from": None,
        "per_seed": {},
        "logger": None,
    },
}
# For each format, the values that it spells differently: (key, before, after).
RENAMED = {2: [("loss._target_", "dpg", "statewise.algorithms.dpg.Dpg")]}


def config_text(spec: Spec) -> str:
    """Without the name of its own folder, the file repeats the run in a new one."""
    return to_yaml({"format": FORMAT} | spec.tree | {"output_dir": None})


def read_config(path: Path) -> Tree:
    """Stored settings, as the current format has them. Nothing is interpolated, imported or run."""
    return copy.deepcopy(_parsed(read_text(path), path))


@lru_cache(maxsize=16)  # A process reads a run's settings several times in a row.
def _parsed(text: str, path: Path) -> Tree:
    return load_config(parse_yaml(text, path), path)


def load_config(stored: Any, source: Path) -> Tree:
    """The same for what was already read from `source`. Format 1 has no `format` key."""
    if not isinstance(stored, dict):
        raise UserError(f"{source} is damaged: it holds no settings.")
    number = check_format({"format": stored.get("format", 1)}, source)["format"]
    try:
        config = migrated({key: x for key, x in stored.items() if key != "format"}, number)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{source} is damaged: a section of it is missing.") from error
    if number > 1:
        check_whole(config, source)
    return config


def check_whole(config: Tree, source: Path) -> None:
    """A key that a stored config lacks is damage: no default can say what the run had."""
    for key in _missing(Spec, config):
        raise UserError(f"{source} is damaged: {key} is missing.")


def migrated(config: Mapping[str, Any], number: int) -> Tree:
    """Nested settings of format `number`, with the same meaning in the current format."""
    config = dict(config) if number == FORMAT else copy.deepcopy(dict(config))
    for later in range(number + 1, FORMAT + 1):
        for key, value in ADDED.get(later, {}).items():
            section, leaf = _section(config, key)
            section.setdefault(leaf, value(config) if callable(value) else copy.copy(value))
        for key, before, after in RENAMED.get(later, []):
            section, leaf = _section(config, key)
            if section.get(leaf) == before:
                section[leaf] = after
    return config


def _section(config: Tree, key: str) -> tuple[Tree, str]:
    *parents, leaf = key.split(".")
    for name in parents:
        config = config.setdefault(name, {})
    return config, leaf


def _missing(model: type[Section], config: Any, prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        key, kind = field.alias or name, field.annotation
        if not isinstance(config, dict) or key not in config:
            yield prefix + key
        elif isinstance(kind, type) and issubclass(kind, Section):
            yield from _missing(kind, config[key], f"{prefix}{key}.")
