"""study.json: what a study was started with, so that continuing it cannot change it."""

import json
from pathlib import Path
from typing import Any

from statewise.errors import UserError
from statewise.files import flatten, read_record, write_record
from statewise.runs.folder import differing_keys, runs_below
from statewise.runs.output import STUDY, edit_between
from statewise.spec import identity
from statewise.study.definition import Definition

MAY_GROW = ("trials", "confirm_seeds")


def start_or_continue(folder: Path, definition: Definition) -> None:
    new = json.loads(json.dumps(_describe(definition)))
    if (folder / STUDY).exists():
        if change := _change(old := read_record(folder / STUDY), new):
            raise UserError(
                f"The study in {folder} {change}. Only study.trials and study.confirm_seeds can "
                "grow; for anything else, choose another output_dir."
            )
        if old["study"] != new["study"]:  # Until the larger study ends, it has no verdict.
            (folder / "summary.json").unlink(missing_ok=True)
    elif runs_below(folder):
        raise UserError(f"{folder} holds runs that are no part of a study. Choose another.")
    write_record(folder / STUDY, new)


def _describe(definition: Definition) -> dict[str, Any]:
    variants = {}
    for variant in definition.variants:
        space = {key: repr(found.distribution) for key, found in variant.space.items()}
        variants[variant.name] = {
            "space": {key: found.assignment.text for key, found in variant.space.items()},
            "distributions": space,
            "settings": {job.spec.env.name: identity(job.spec.flat) for job in variant.examples()},
        }
    return {
        "name": definition.name,
        "study": definition.settings.model_dump(),
        "variants": variants,
    }


def _change(old: dict[str, Any], new: dict[str, Any]) -> str:
    for key in differing_keys([old["study"], new["study"]]):
        if key not in MAY_GROW or new["study"][key] < old["study"][key]:
            return f"has study.{key}={old['study'].get(key)}, not {new['study'][key]}"
    if list(old["variants"]) != list(new["variants"]):
        return f"has the variants {list(old['variants'])}, not {list(new['variants'])}"
    for name, before in old["variants"].items():
        after = new["variants"][name]
        for key in differing_keys([before["distributions"], after["distributions"]]):
            was, now = (x["space"].get(key, "no range") for x in (before, after))
            return f"searches {was} for {key} in '{name}', not {now}"
        if before["settings"].keys() != after["settings"].keys():
            return f"has env={','.join(before['settings'])}, not {','.join(after['settings'])}"
        for env, settings in before["settings"].items():
            was, now = flatten(settings), flatten(after["settings"][env])
            if edit := edit_between(was, now):
                return edit
            for key in differing_keys([was, now]):
                return f"has {key}={was.get(key)} in '{name}', not {now.get(key)}"
    return ""
