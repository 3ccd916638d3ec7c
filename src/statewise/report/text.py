"""Numbers and names as a reader sees them, the same in every output."""

import math
from collections.abc import Iterable, Sequence

BETTER, UNCLEAR, TOO_FEW = "better", "no clear difference", "too few seeds"
LISTED = 3
MAX_DECIMALS = 6


def printable(text: str) -> str:
    """One line, with control characters spelled out so that no terminal or table obeys them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def decimals_for(values: Iterable[float], spreads: Iterable[float]) -> int:
    """Decimals that give two digits of the smallest spread, and four to six of the values."""
    size = max((abs(value) for value in values), default=0) or 1
    spread = min((spread for spread in spreads if spread > 0), default=size)
    magnitude = math.floor(math.log10(size))
    wanted = min(max(1 - math.floor(math.log10(spread)), 3 - magnitude), 5 - magnitude)
    return min(max(wanted, 0), MAX_DECIMALS)


def number(value: float, decimals: int) -> str:
    return f"{value:z.{decimals}f}" if abs(value) < 1e9 else f"{value:.3g}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def listing(names: Sequence[str]) -> str:
    """Names joined as in a sentence. A long list ends in the number left out."""
    if len(names) > LISTED + 1:
        names = [*names[:LISTED], f"{len(names) - LISTED:,} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
