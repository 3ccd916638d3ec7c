"""Where the YAML is: the bundled configs, and clean copies of the user's."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from statewise.errors import UserError
from statewise.files import MAX_DEPTH, flatten, read_settings, read_text, read_yaml, to_yaml

GROUPS = ("env", "loss", "advantage", "recipe", "network", "logger", "experiment")


def bundled(name: str) -> Path:
    """`conf` or `sweeps`: inside the installed package, or at the root of a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name).is_dir() else package.parents[1] / name


def options(group: str, roots: Sequence[Path]) -> list[str]:
    return sorted({file.stem for root in roots for file in _yaml_files(root / group)})


def _yaml_files(folder: Path) -> Iterator[Path]:
    return (file for file in sorted(folder.glob("*")) if file.suffix.lower() in (".yaml", ".yml"))


def keys_in(group: str, name: str, roots: Sequence[Path], depth: int = 0) -> set[str]:
    """The keys that a global config file sets, and the groups that it chooses."""
    files = [root / group / f"{name.removesuffix('.yaml')}.yaml" for root in roots]
    content = next((read_yaml(file) for file in files if file.is_file()), None)
    if not isinstance(content, dict) or depth > MAX_DEPTH:
        return set()
    keys = set()
    for entry in content.pop("defaults", None) or []:
        if isinstance(entry, dict):
            keys |= {str(key).split()[-1].lstrip("/") for key in entry}
        elif entry != "_self_":
            parent = "" if str(entry).startswith("/") else group
            keys |= keys_in(parent, str(entry).lstrip("/"), roots, depth + 1)
    return keys | {key for key, value in flatten(content).items() if value != {}}


def stage_folder(config_dir: Path, staging: Path) -> None:
    """Copy a --config-dir's groups, refusing any file that Hydra would silently ignore."""
    if not config_dir.is_dir():
        raise UserError(f"--config-dir {config_dir} is not a folder.")
    if config_dir.resolve() == bundled("conf"):
        return
    for group in (*GROUPS, "preset/env", "preset/loss", "preset/tuned"):
        for file in _yaml_files(config_dir / group):
            if file.stem in options(group, [bundled("conf"), staging]):
                raise UserError(
                    f"{file} has the name of an existing {group}, '{file.stem}', "
                    "so it would be ignored. Rename it."
                )
            stage_file(file, group, file.stem, staging)


def stage_file(file: Path, group: str, name: str, staging: Path) -> None:
    """Hydra's own reader has no limits, reads 020 as 16, and misses a header behind a BOM."""
    content = read_yaml(file)
    if not isinstance(content, dict):
        raise UserError(f"{file} should hold `key: value` lines.")
    if header := re.search(r"^#\s*@package\s+(\S+)", read_text(file), re.MULTILINE):
        package = header[1].replace("_group_", group)
    elif group in ("env", "loss", "advantage", "logger") and group not in content:
        package = group
    else:
        package = "_global_"
    read_settings(file, "" if package == "_global_" else package)
    if (package == "_global_" and "hydra" in content) or re.search(
        r"[ '/]hydra/", str(content.get("defaults"))
    ):
        raise UserError(
            f"{file} sets hydra.*, which has no effect in a file. "
            "Give hydra/launcher=NAME and hydra.launcher.* on the command line."
        )
    (staging / group).mkdir(parents=True, exist_ok=True)
    text = f"# @package {package}\n{to_yaml(content)}"
    (staging / group / f"{name}.yaml").write_text(text, encoding="utf-8")
