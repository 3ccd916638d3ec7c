"""The one exception that users see as a message instead of a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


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
    """One line for an error: a UserError's own message, or the type and message of any other."""
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
