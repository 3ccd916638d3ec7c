"""Turns overrides into validated specs.

Hydra composes once for each combination of group choices, which takes tens of milliseconds.
Single values are then set on plain copies, so that a thousand jobs are ready in a second.
"""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from hydra.version import setbase
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from statewise.config.digests import env_digest, loss_digest
from statewise.config.hints import unknown_key
from statewise.config.overrides import Assignment, parse
from statewise.config.sources import GROUPS, bundled, options, stage_file, stage_folder
from statewise.errors import UserError, nearest
from statewise.files import read_yaml
from statewise.spec import OPERATIONAL, Spec

Tree = dict[str, Any]
BUDGETS = {"total_steps": "generations", "generations": "total_steps"}
OPEN_SECTIONS = ("env.kwargs.", "env.digest", "loss.digest")
WHOLE_CONFIG = {"env", "loss", "advantage", "recipe", "rollout", "critic", "backend"}


def config_loader(config_dirs: Iterable[Path]) -> ConfigLoaderImpl:
    """Hydra's loader for the bundled configs and these folders, without its global instance."""
    setbase("1.3")
    setup_globals()
    search_path = create_config_search_path(str(bundled("conf")))
    for folder in config_dirs:
        search_path.prepend("user", f"file://{folder.resolve()}", SearchPathQuery("schema"))
    return ConfigLoaderImpl(search_path)


class Composer:
    def __init__(self, config_dirs: Sequence[Path] = ()) -> None:
        self.config_dirs = tuple(config_dirs)
        self._temporary = tempfile.TemporaryDirectory(prefix="statewise-")
        self._staging = Path(self._temporary.name)
        for folder in config_dirs:
            stage_folder(folder, self._staging)
        self._loader = config_loader([self._staging])
        self._composed: dict[tuple[tuple[str, str], ...], str] = {}

    def options(self, group: str) -> list[str]:
        return options(group, [bundled("conf"), self._staging]) if group in GROUPS else []

    def spec(self, overrides: Sequence[str]) -> Spec:
        """The one run that these overrides describe."""
        assignments = [parse(line) for line in overrides]
        for assignment in assignments:
            if assignment.is_sweep:
                raise UserError(f"{assignment} has several values, and one is needed here.")
        spec, absent = self.build(assignments)
        for assignment in absent:
            raise UserError(unknown_key(assignment.key, [spec]))
        return spec

    def build(self, assignments: Sequence[Assignment]) -> tuple[Spec, list[Assignment]]:
        """The spec, and the assignments left out because its options have no such key."""
        choices = {item.key: str(item.value) for item in assignments if item.key in GROUPS}
        tree = self._base(choices)
        values = [item for item in assignments if item.key not in GROUPS]
        given = {item.key for item in values if item.value is not None}
        for key in given & BUDGETS.keys():
            tree[BUDGETS[key]] = None
        absent = [item for item in values if not _assign(tree, item)]
        if "${" in json.dumps(tree):
            tree = _resolved(tree)
        for group, digest in (("env", env_digest), ("loss", loss_digest)):
            if isinstance(tree.get(group), dict) and f"{group}.digest" not in given:
                tree[group]["digest"] = digest(tree[group])
        return Spec.parse(tree), absent

    def _base(self, choices: Mapping[str, str]) -> Tree:
        key = tuple(sorted(choices.items()))
        if key not in self._composed:
            self._composed[key] = json.dumps(self._compose(dict(choices)), default=str)
        return json.loads(self._composed[key])

    def _compose(self, choices: dict[str, str]) -> Tree:
        experiment = choices.get("experiment", "")
        if experiment.lower().endswith((".yaml", ".yml")):
            saved = read_yaml(Path(experiment))
            if isinstance(saved, dict) and saved.keys() >= WHOLE_CONFIG:
                if groups := sorted(choices.keys() - {"experiment"}):
                    raise UserError(f"{experiment} is a whole config: its {groups[0]} is fixed.")
                return saved | {key: self._base({}).get(key, {}) for key in OPERATIONAL}
            choices["experiment"] = hashlib.sha256(experiment.encode()).hexdigest()
            stage_file(Path(experiment), "experiment", choices["experiment"], self._staging)
        for group, choice in choices.items():
            if choice not in (known := self.options(group)):
                hint = " Give --config-dir for your own files." if not self.config_dirs else ""
                raise UserError(f"Unknown {group} '{choice}'. {nearest(choice, known)}{hint}")
        lines = [f"{'+' * (group == 'experiment')}{group}='{x}'" for group, x in choices.items()]
        try:
            config = self._loader.load_configuration("train", lines, RunMode.RUN)
        except HydraException as error:
            reason = str(error.__cause__ or error).split("\n\n")[0]
            raise UserError(f"Cannot compose {' '.join(lines)}: {reason}") from error
        chosen = dict(config.hydra.runtime.choices)
        job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        tree: Any = OmegaConf.to_container(job)
        for group in ("env", "loss"):
            if not isinstance(tree.get(group), dict):
                raise UserError(
                    f"A file sets `{group}: {tree.get(group)}`. To choose one in a file, "
                    f"write `defaults: [override /{group}: NAME]`."
                )
            tree[group] = {"name": chosen[group], **tree[group]}
        tree["wandb"] = _resolved(tree["wandb"])  # Once here, instead of once for each job.
        self._settle(tree, chosen, choices)
        return tree

    def _settle(self, tree: Tree, chosen: Mapping[str, str], choices: dict[str, str]) -> None:
        """Remove what lower layers left behind: another estimator's keys, the other budget."""
        if (estimator := bundled("conf") / "advantage" / f"{chosen['advantage']}.yaml").is_file():
            own = read_yaml(estimator)
            shared = {"lambda", "cap"} - own.keys()
            tree["advantage"] = {k: x for k, x in tree["advantage"].items() if k not in shared}
        if all(tree[key] is not None for key in BUDGETS):
            lower = {group: x for group, x in choices.items() if group != "experiment"}
            in_generations = lower != choices and self._base(lower)["generations"] is not None
            tree["generations" if in_generations else "total_steps"] = None


def _assign(tree: Tree, assignment: Assignment) -> bool:
    """Set a dotted key, if it exists or may be added. A mapping is merged into a mapping."""
    free = assignment.add or assignment.key.startswith(OPEN_SECTIONS)
    *parents, leaf = assignment.key.split(".")
    node = tree
    for name in parents:
        node = node.setdefault(name, {}) if free else node.get(name, {})
        if not isinstance(node, dict):
            return False
    if not free and leaf not in node:
        return False
    value = assignment.value
    if isinstance(value, dict) and isinstance(node.get(leaf), dict):
        value = node[leaf] | value
    node[leaf] = json.loads(json.dumps(value))
    return True


def _resolved(tree: Tree) -> Any:
    try:
        return OmegaConf.to_container(OmegaConf.create(tree), resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
