"""The digest keys of a config, through which an edit counts as a changed setting."""

import ast
import hashlib
import importlib
import inspect
import os
import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from statewise.files import flatten
from statewise.fingerprints.modules import source_file
from statewise.fingerprints.script import ScriptCode
from statewise.fingerprints.sources import EVERYTHING, Sources, short_hash, used_statements
from statewise.setting import DIGESTS

Target = tuple[str, str]  # A module, and a name in it.
# An argument with such a name is taken for a file that the environment writes.
OUTPUT_WORDS = re.compile("log|out|save|record|monitor|cache|result|video|dump|lock", re.IGNORECASE)


class Fingerprint(NamedTuple):
    digests: dict[str, str | None]  # The value for each of the config's digest keys.
    code: dict[str, str]  # Their parts, under names such as "loss: my_helpers".


class Fingerprinter:
    """It looks at each file once, so one command's runs are all labelled alike."""

    def __init__(self) -> None:
        importlib.invalidate_caches()
        self._sources = Sources()
        self._code_behind = cache(self._sources.code_behind)
        self._of_file = cache(_of_file)
        self._known: dict[str, Fingerprint] = {}

    def of(self, config: Mapping[str, Any], policy_file: Path | None = None) -> Fingerprint:
        """The settings need not be valid. `policy_file` is the one that `init_from` leads to."""
        key = repr([policy_file, *(config.get(owner_of(key)) for key in DIGESTS)])
        if key not in self._known:
            self._known[key] = self._take(config, policy_file)
        return self._known[key]

    def _take(self, config: Mapping[str, Any], policy_file: Path | None) -> Fingerprint:
        digests: dict[str, str | None] = {}
        code: dict[str, str] = {}
        files = {"env": data_file(_section(config, "env")), "init_from": policy_file}
        for key in DIGESTS:
            owner = owner_of(key)
            parts: dict[str, str] = {}
            for target in targets_of(config, owner):
                for module, digest in self._code_behind(*target).items():
                    parts[module] = parts.get(module, "") + digest
            if owner == "env" and (entry := _registration(_section(config, "env").get("id"))):
                parts["(registration)"] = entry
            code |= {f"{owner}: {module}": digest for module, digest in parts.items()}
            of_file = self._of_file(files.get(owner))
            if owner == "env":
                of_file += "".join(map(self._of_file, _input_files(_section(config, "env"))))
            if of_file:
                code[f"{owner}: (file)"] = of_file
            digests[key] = _joined(of_file, short_hash(repr(parts).encode()) if parts else "")
        return Fingerprint(digests, code)

    def as_in_format_1(self, config: Mapping[str, Any]) -> dict[str, str | None]:
        """That format looked only at the modules that the environment and the loss name."""
        env, loss = _section(config, "env"), _section(config, "loss")
        module, colon, _ = str(env.get("id")).partition(":")
        of_env = self._of_module(*((module, EVERYTHING) if colon else _split(env.get("_target_"))))
        of_loss = [self._of_module(*_split(loss.get(key))) for key in ("_target_", "classifier")]
        return {
            **dict.fromkeys(key for key in DIGESTS if key != "digests.init_from"),
            "env.digest": _joined(self._of_file(data_file(env)), of_env),
            "loss.digest": _joined(*of_loss),
        }

    def _of_module(self, module: str, name: str) -> str:
        if module.partition(".")[0] in ("", "statewise"):
            return ""
        if not (file := source_file(module)):
            return ""
        body = self._sources.body(file)
        defined = any(getattr(statement, "name", None) == name for statement in body)
        used = used_statements(body, [name if defined else EVERYTHING])
        return short_hash("\n".join(map(ast.unparse, used)).encode())


def owner_of(key: str) -> str:
    """What a digest key is about: "loss" for loss.digest, and "wrappers" for digests.wrappers."""
    return key.removesuffix(".digest").removeprefix("digests.")


def _section(config: Mapping[str, Any], key: str) -> dict[str, Any]:
    return section if isinstance(section := config.get(key), dict) else {}


def targets_of(config: Mapping[str, Any], owner: str) -> list[Target]:
    env = _section(config, "env")
    if owner == "wrappers":
        wrappers = env["wrappers"] if isinstance(env.get("wrappers"), list) else []
        paths = [*(x for x in wrappers if isinstance(x, str)), *_named_in(wrappers)]
    else:
        section = _section(config, owner)
        paths = list(_named_in({key: x for key, x in section.items() if key != "wrappers"}))
    if owner == "env" and env.get("vector") == "tokens":
        paths.append(_section(env, "kwargs").get("task"))
    targets = [_split(path) for path in paths]
    if owner == "env" and env.get("id"):
        targets.append(_behind_id(str(env["id"])))
    return [target for target in targets if target[0]]


def _named_in(value: Any) -> Iterator[Any]:
    """Every dotted path in these settings, however deep."""
    if isinstance(value, dict):
        yield from (value[key] for key in ("_target_", "classifier") if key in value)
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _named_in(item)


def _behind_id(env_id: str) -> Target:
    """The module of MODULE:ID, or the class of an id that a script has registered."""
    if ":" in env_id:
        return env_id.partition(":")[0], EVERYTHING
    entry_point = getattr(gymnasium.registry.get(env_id), "entry_point", None)
    if callable(entry_point):
        return entry_point.__module__, getattr(entry_point, "__name__", EVERYTHING)
    return _split(entry_point)


def _registration(env_id: Any) -> str:
    """A digest of the arguments with which a script has registered this id, if one has."""
    entry = gymnasium.registry.get(str(env_id))
    if entry is None or f'"{env_id}"' in _gymnasiums_registrations():
        return ""
    wrappers = [vars(wrapper) for wrapper in entry.additional_wrappers]
    arguments = ScriptCode((entry.kwargs, entry.max_episode_steps, wrappers))
    return short_hash(repr(arguments.description).encode())


@cache
def _gymnasiums_registrations() -> str:
    return inspect.getsource(gymnasium.envs)


def _split(path: Any) -> Target:
    module, _, name = str(path).replace(":", ".").rpartition(".")
    if "." in module and not source_file(module):  # Such as my_losses.Family.member.
        return _split(module)
    return module, name


def data_file(env: Mapping[str, Any]) -> Path | None:
    """env.file may be FILE:CASE, or the name of a built-in problem."""
    name = str(env.get("file") or "")
    files = [Path(text).expanduser() for text in (name, name.rpartition(":")[0]) if text]
    return next((file for file in files if file.is_file()), None)


def _input_files(env: Mapping[str, Any]) -> list[Path]:
    """Those that env.kwargs names, such as a MuJoCo model."""
    arguments = flatten(_section(env, "kwargs")).items()
    names = [x for key, x in arguments if isinstance(x, str) and not OUTPUT_WORDS.search(key)]
    return [Path(x) for x in map(os.path.expanduser, names) if os.path.isfile(x)]  # noqa: PTH113


def _of_file(file: Path | None) -> str:
    if file is None:
        return ""
    status = file.stat()
    if status.st_size < 2**20:
        return short_hash(file.read_bytes())
    return _of_large_file(file.absolute(), status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=64)
def _of_large_file(file: Path, size: int, changed: int) -> str:
    """A worker asks before each run, so it is read again only if it has been touched."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def _joined(*parts: str) -> str | None:
    """It starts with a letter, so that typed as an override it is never taken for a number."""
    return "x" + "".join(parts) if any(parts) else None
