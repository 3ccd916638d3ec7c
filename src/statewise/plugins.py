"""Finds the functions and classes that settings name by dotted path."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from statewise.errors import UserError, describe


def allow_local_imports() -> None:
    """Make modules in the current folder importable, as `python -m` does."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)


def locate(path: str, key: str) -> Any:
    """The object at `package.module.name`. `key` is the setting that asked for it."""
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:
        raise UserError(
            f"{key}: cannot import '{path}' ({describe(error)}). "
            "Its module must be installed, or lie in the current folder."
        ) from error
