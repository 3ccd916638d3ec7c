"""Turns overrides into validated specs.

Hydra composes once for each combination of group choices, which takes tens of milliseconds.
Single values are then set on plain copies, so that a thousand jobs are ready in a second.
"""

import hashlib
import json
import pickle
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from hydra.version import setbase
from omegaconf import OmegaConf

from statewise.bundled_rules import BUNDLED_ESTIMATORS
from statewise.config.defaults import (
    DEFAULT_ENV,
    FORMAT_1_LOSS,
    LOSS_OF_ENV,
    NETWORK_OF_ENV,
    RECIPE_OF_ADVANTAGE,
    format_1_defaults,
    longest_episode,
)
from statewise.config.hints import refuse_unknown
from statewise.config.overrides import Assignment, parse
from statewise.config.sources import GROUPS, bundled, keys_in, options, stage_file, stage_folder
from statewise.config.trees import Tree, assign, remove, resolved, resolved_for_seed
from statewise.errors import UserError, nearest
from statewise.files import read_yaml
from statewise.fingerprints.digests import Fingerprinter
from statewise.runs.folder import policy_file
from statewise.setting import BUDGETS, OPERATIONAL
from statewise.spec import Spec
from statewise.stored import load_config

TUNED = "tuned"  # `tuned=false` leaves out conf/preset/tuned, whose values suit one loss each.
PRESET_KEYS = {"lambda", "cap", "scale"}  # Those of an estimator that presets may set.
WHOLE_CONFIG = {"env", "loss", "advantage", "recipe", "rollout", "critic", "backend"}


class Base(NamedTuple):
    """What one combination of group choices composes to."""

    tree: Tree
    typed: frozenset[str]  # The keys that a partial experiment file sets.
    whole: bool = False  # Whether it is a stored config, to which no default applies.


class Built(NamedTuple):
    spec: Spec
    absent: list[Assignment]  # Left out, because the options chosen have no such key.
    typed: frozenset[str]
    implied: list[Assignment]  # The defaults of format 1 that it took.
    code: dict[str, str]


def config_loader(config_dirs: Iterable[Path]) -> ConfigLoaderImpl:
    """Hydra's loader for the bundled configs and these folders, without its global instance."""
    setbase("1.3")
    setup_globals()
    search_path = create_config_search_path(str(bundled("conf")))
    for folder in config_dirs:
        search_path.prepend("user", f"file://{folder.resolve()}", SearchPathQuery("schema"))
    return ConfigLoaderImpl(search_path)


class Composer:
    def __init__(self, config_dirs: Sequence[Path] = (), format_1: bool = False) -> None:
        """With `format_1`, a command means what it meant when it made runs of that format."""
        self.config_dirs = tuple({folder.resolve(): folder for folder in config_dirs}.values())
        self.format_1 = format_1
        # What the pre-flight checks find unused, for a caller that has them: see jobs.make_job.
        self.unused: Callable[[Spec], Mapping[str, str]] = lambda spec: {}
        self._temporary = tempfile.TemporaryDirectory(prefix="statewise-")
        self._staging = Path(self._temporary.name)
        for folder in self.config_dirs:
            stage_folder(folder, self._staging)
        self._roots = [bundled("conf"), self._staging]
        self._loader = config_loader([self._staging])
        self._bundled_experiments = options("experiment", [bundled("conf")])
        self._fingerprinter = Fingerprinter()
        self._policy_file = cache(policy_file)
        self._composed: dict[tuple[tuple[str, str], ...], Base] = {}

    def options(self, group: str) -> list[str]:
        return options(group, self._roots) if group in GROUPS else []

    def spec(self, overrides: Sequence[str]) -> Spec:
        """The one run that these overrides describe."""
        assignments = [parse(line) for line in overrides]
        for assignment in assignments:
            if assignment.is_sweep:
                raise UserError(f"{assignment} has several values, and one is needed here.")
        built = self.build(assignments)
        refuse_unknown([item.key for item in built.absent], [built.spec])
        return built.spec

    def build(self, assignments: Sequence[Assignment]) -> Built:
        choices = {item.key: _choice(item) for item in assignments if _is_choice(item)}
        values = [item for item in assignments if not _is_choice(item)]
        base = self._base(choices)
        tree = pickle.loads(pickle.dumps(base.tree))  # A deep copy, at a fraction of the cost.
        on_command_line = frozenset(key for item in assignments for key in item.keys) - {
            "experiment",
            TUNED,
        }
        typed = base.typed | on_command_line
        given = {item.key for item in values if item.value is not None and not item.remove}
        for key in given & BUDGETS.keys():
            if tree[key] != next(item.value for item in values if item.key == key):
                tree["earlier_budgets"] = []  # Those of a stored config led up to its own budget.
            tree[BUDGETS[key]] = None
        defaults_apply = not base.whole
        if defaults_apply and not self.format_1 and not typed & BUDGETS.keys():
            self._keep_steps(tree, choices)
        absent = [item for item in values if not (remove if item.remove else assign)(tree, item)]
        implied = _as_in_format_1(tree, typed) if defaults_apply and self.format_1 else []
        if _has_no_steps(tree):
            tree["rollout"]["steps"] = longest_episode(tree["env"])
        tree = resolved_for_seed(tree)
        if self.format_1:  # Then the keys of a mapping were always text.
            tree = json.loads(json.dumps(tree)) | {"per_seed": {}}
        source = self._policy_file(str(tree["init_from"] or ""))
        digests, code = self._fingerprinter.of(tree, source)
        if self.format_1:
            digests = digests | self._fingerprinter.as_in_format_1(tree)
        for key, digest in digests.items():
            if key not in typed:
                assign(tree, Assignment(key, digest, add=True))
        if choices.get("experiment") in self._bundled_experiments:  # It is ours, like a preset.
            typed = on_command_line
        return Built(Spec.parse(tree), absent, typed - {item.key for item in absent}, implied, code)

    def _keep_steps(self, tree: Tree, choices: Mapping[str, str]) -> None:
        """An environment's budget in generations is so many steps, whatever a loss gathers."""
        others = {key: x for key, x in choices.items() if key not in ("loss", "advantage")}
        if tree["generations"] and others != choices and not _has_no_steps(self._base(others).tree):
            usual = self._base(others).tree
            if usual["generations"] and usual["rollout"] != tree["rollout"]:
                steps = usual["generations"] * usual["rollout"]["envs"] * usual["rollout"]["steps"]
                tree |= {"total_steps": steps, "generations": None}

    def _base(self, choices: Mapping[str, str]) -> Base:
        key = tuple(sorted(choices.items()))
        if key not in self._composed:
            self._composed[key] = self._compose(dict(choices))
        return self._composed[key]

    def _compose(self, choices: dict[str, str]) -> Base:
        experiment = choices.get("experiment", "")
        if experiment.lower().endswith((".yaml", ".yml")):
            saved = read_yaml(Path(experiment))
            if isinstance(saved, dict) and ("format" in saved or saved.keys() >= WHOLE_CONFIG):
                return self._stored(load_config(saved, Path(experiment)), choices)
            choices["experiment"] = hashlib.sha256(experiment.encode()).hexdigest()
            stage_file(Path(experiment), "experiment", choices["experiment"], self._staging)
        for group, choice in choices.items():
            if group != TUNED and choice not in (known := self.options(group)):
                hint = " Give --config-dir for your own files." if not self.config_dirs else ""
                raise UserError(f"Unknown {group} '{choice}'. {nearest(choice, known)}{hint}")
        typed = keys_in("experiment", choices["experiment"], self._roots) if experiment else set()
        if "loss" not in choices.keys() | typed:
            env = choices.get("env", DEFAULT_ENV)
            if "env" in typed:
                env = self._load("train", choices)[1]["env"]
            if loss := FORMAT_1_LOSS if self.format_1 else LOSS_OF_ENV.get(env):
                choices["loss"] = loss
        tree, chosen = self._load("train", choices)
        implied = {
            "network": NETWORK_OF_ENV.get(chosen["env"]),
            "recipe": RECIPE_OF_ADVANTAGE.get(chosen["advantage"]),
        }
        if chosen["recipe"] in ("off_policy", "parallel"):  # Those of algorithms with no estimator.
            implied["recipe"] = None
        free = {k: x for k, x in implied.items() if x and k not in choices.keys() | typed}
        if any(chosen[group] != option for group, option in free.items()):
            tree, chosen = self._load("train", choices | free)
        for group in ("env", "loss", "advantage"):
            if not isinstance(tree.get(group), dict):
                raise UserError(
                    f"A file sets `{group}: {tree.get(group)}`. To choose one in a file, "
                    f"write `defaults: [override /{group}: NAME]`."
                )
            tree[group] = {"name": chosen[group], **tree[group]}
        tree["env"] = {"kwargs": {}, "cost": None} | tree["env"]
        tree["wandb"] = resolved(tree["wandb"])  # Once here, instead of once for each job.
        self._settle_estimator(tree["advantage"], chosen["advantage"], typed)
        if all(tree[key] is not None for key in BUDGETS) and not typed >= BUDGETS.keys():
            # A lower layer left the other budget.
            tree["generations" if "total_steps" in typed else "total_steps"] = None
        return Base(tree, frozenset(typed))

    def _stored(self, config: Tree, choices: Mapping[str, str]) -> Base:
        if groups := sorted(choices.keys() - {"experiment", TUNED, *OPERATIONAL}):
            raise UserError(f"{choices['experiment']} is a whole config: its {groups[0]} is fixed.")
        defaults = self._base({key: x for key, x in choices.items() if key in OPERATIONAL}).tree
        return Base(config | {key: defaults.get(key, {}) for key in OPERATIONAL}, frozenset(), True)

    def _load(self, name: str, choices: Mapping[str, str]) -> tuple[Tree, dict[str, str]]:
        """Hydra's composition of a config, and the option that it chose in each group."""
        lines = []
        for group, choice in choices.items():
            if group != TUNED:
                lines.append(
                    f"+{group}='{choice}'" if group == "experiment" else f"{group}='{choice}'"
                )
            elif choice == "False":
                lines.append("preset/tuned=none")
        try:
            config = self._loader.load_configuration(name, lines, RunMode.RUN)
        except HydraException as error:
            reason = str(error.__cause__ or error).split("\n\n")[0]
            raise UserError(f"Cannot compose {' '.join(lines) or name}: {reason}") from error
        job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        tree: Any = OmegaConf.to_container(job)
        return tree, dict(config.hydra.runtime.choices)

    def _settle_estimator(self, estimator: Tree, option: str, typed: set[str]) -> None:
        """Recipes and presets set a few keys for the bundled estimators that have them."""
        if (file := bundled("conf") / "advantage" / f"{option}.yaml").is_file():
            for key in PRESET_KEYS - read_yaml(file).keys():
                estimator.pop(key, None)
        elif "_target_" in estimator:
            own = self._load(f"advantage/{option}", {})[0].get("advantage", {})
            for key in PRESET_KEYS - {key.removeprefix("advantage.") for key in typed}:
                estimator.pop(key, None)
                if key in own:
                    estimator[key] = own[key]
        elif estimator["name"] in options("advantage", [bundled("conf")]):
            estimator["_target_"] = BUNDLED_ESTIMATORS + estimator["name"]


def _has_no_steps(tree: Tree) -> bool:
    """Groups leave `rollout.steps` null, to be filled in from the environment."""
    rollout = tree["rollout"]
    return (
        isinstance(rollout, dict)
        and bool(rollout.get("group_size"))
        and rollout.get("steps") is None
    )


def _is_choice(item: Assignment) -> bool:
    """`logger={_target_: ...}` is a value, although `logger=tensorboard` is a choice."""
    return item.key in (*GROUPS, TUNED) and not (
        item.key == "logger" and isinstance(item.value, dict)
    )


def _choice(item: Assignment) -> str:
    if item.remove and item.key != "logger":
        raise UserError(f"{item}: a group cannot be removed. Choose another of its options.")
    if item.key == TUNED and not isinstance(item.value, bool):
        raise UserError(f"{item} is not valid: it should be true or false.")
    return (
        "none" if item.key == "logger" and (item.remove or item.value is None) else str(item.value)
    )


def _as_in_format_1(tree: Tree, typed: frozenset[str]) -> list[Assignment]:
    """Give each key that was not typed its earlier default, and return those as overrides."""
    if typed & BUDGETS.keys():
        typed |= set(BUDGETS)
    implied = [Assignment(key, x) for key, x in format_1_defaults(tree).items() if key not in typed]
    for item in implied:
        if item.key in BUDGETS:
            tree[BUDGETS[item.key]] = None
        assign(tree, item)
    if not (tree["normalize"]["observations"] or tree["normalize"]["rewards"]):
        implied = [item for item in implied if item.key != "normalize.epsilon"]  # It has no effect.
    return implied if "loss" in typed else [Assignment("loss", FORMAT_1_LOSS), *implied]
