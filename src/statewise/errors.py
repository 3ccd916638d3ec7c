"""The one exception that users see as a message instead of a traceback."""

import shlex
import sys
import sysconfig
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from traceback import extract_tb


class UserError(Exception):
    """Bad input, or a fault in the user's surroundings. The message names the cause."""


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice closest to `word`, or else lists the choices."""
    by_case = {choice.lower(): choice for choice in sorted(choices)}
    if close := get_close_matches(word.lower(), by_case, n=1):
        return f"Did you mean '{by_case[close[0]]}'?"
    if 0 < len(by_case) <= 20:
        return f"Choose from: {', '.join(by_case.values())}."
    return "`statewise train --help` lists the choices."


def describe(error: BaseException) -> str:
    """A UserError's own message; or any other's type, message and place in the user's code."""
    if isinstance(error, UserError):
        return str(error)
    libraries = (*map(sysconfig.get_path, ("stdlib", "purelib")), str(Path(__file__).parent), "<")
    frames = [x for x in extract_tb(error.__traceback__) if not x.filename.startswith(libraries)]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


def missing_extra(what: str, extra: str) -> str:
    command = shlex.join([sys.executable, "-m", "pip", "install", f"statewise[{extra}]"])
    return f"{what} is not installed. It comes with the {extra} extra: {command}"
