"""Finds the case that a user names: a file, a built-in name or a Gymnasium id."""

import json
import os.path
from collections import Counter
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from statewise import files
from statewise.errors import UserError, nearest
from statewise.exact import builtin, toy_text
from statewise.exact.lqr import LqrCase, double_integrator
from statewise.exact.mdp import MAX_ENTRIES, SIZE_LIMIT, Case
from statewise.exact.schema import parse

MAX_JSON_BYTES = 2**29
MAX_YAML_BYTES = 2**24
MAX_YAML_NODES = 1_000_000
LQR = "double_integrator"


def load(source: str) -> Case | LqrCase:
    """FILE, FILE:CASE for a file with a list of `cases`, a built-in name, or a toy-text id."""
    # Unlike Path's, these tests do not raise for a name that is too long to be a file.
    if os.path.isfile(file := os.path.expanduser(source)):  # noqa: PTH111, PTH113
        return _from_file(Path(file), None)
    if os.path.isfile((parts := file.rpartition(":"))[0]):  # noqa: PTH113
        return _from_file(Path(parts[0]), parts[2])
    if source.lower().replace("-", "_") == LQR:
        return double_integrator()
    if case := builtin.builtin(source) or toy_text.toy_text(source):
        return case
    names = [*builtin.NAMES, LQR, *toy_text.ids()]
    hint = f"The names are: {', '.join(names)}."
    if close := get_close_matches(source, names, n=1):
        hint = f"Did you mean '{close[0]}'?"
    raise UserError(f"'{source}' is not a file, a built-in MDP or a toy-text id. {hint}")


def load_mdp(source: str) -> Case:
    if not isinstance(case := load(source), Case):
        raise UserError(f"{source} is a linear-quadratic regulator; a finite MDP is needed here.")
    return case


def load_lqr(source: str) -> LqrCase:
    if not isinstance(case := load(source), LqrCase):
        raise UserError(f"{source} is a finite MDP; a linear-quadratic regulator is needed here.")
    return case


def _from_file(path: Path, name: str | None) -> Case | LqrCase:
    if path.suffix.lower() == ".json":
        data = _read_json(path)
    else:
        data = files.read_yaml(path, MAX_YAML_BYTES, MAX_YAML_NODES)
    try:
        return parse(_pick(data, path, name), path.stem)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def _read_json(path: Path) -> Any:
    text = files.read_text(path, MAX_JSON_BYTES)
    if (numbers := text.count(",")) > 1.01 * MAX_ENTRIES:  # Far quicker than parsing it.
        raise UserError(f"{path} holds about {numbers:,} numbers. {SIZE_LIMIT}")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise UserError(f"{path}, {place}: not valid JSON. {error.msg}.") from error
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from error
    except RecursionError as error:
        raise UserError(f"{path} is nested too deeply.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key '{key}' appears twice")
    return dict(pairs)


def _pick(data: Any, path: Path, name: str | None) -> Any:
    """The one case that is meant, from a file that may hold a list of them."""
    listing = data.get("cases") if isinstance(data, dict) else None
    if name is None and not isinstance(listing, list):
        return data
    entries = listing if isinstance(listing, list) else [data]
    cases = {str(case.get("name")): case for case in entries if isinstance(case, dict)}
    if not cases:
        raise UserError("It holds no cases.")
    if name is None and len(entries) > 1:
        raise UserError(f"It holds several cases. Write {path}:NAME for one of {', '.join(cases)}.")
    if name is not None and name not in cases:
        raise UserError(f"No case is called '{name}'. {nearest(name, cases)}")
    return entries[0] if name is None else cases[name]
