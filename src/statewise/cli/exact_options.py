"""The options that the exact lab's jobs have in common."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NoReturn, TypeVar

from statewise.cli.exact import JOBS
from statewise.errors import UserError
from statewise.exact import builtin, sources
from statewise.exact.lqr import LqrCase
from statewise.exact.mdp import CRITERIA, Case

FORMATS = (".png", ".pdf", ".svg")

AnyCase = TypeVar("AnyCase", bound=Case | LqrCase)


class Parser(ArgumentParser):
    """FILE, the settings that override the file's own, and --json."""

    def __init__(self, job: str, criteria: bool = True, entropy: bool = True) -> None:
        summary = JOBS[job][0].upper() + JOBS[job][1:]
        super().__init__(f"statewise exact {job}", description=f"{summary}.", allow_abbrev=False)
        self.add_argument(
            "file",
            metavar="FILE",
            help="a JSON or YAML file; FILE:CASE; a toy-text id such as FrozenLake-v1; "
            f"or {', '.join(builtin.NAMES)}, random:STATESxACTIONS[:SEED], {sources.LQR}",
        )
        if criteria:
            self.add_argument(
                "--criterion", type=str.lower, choices=CRITERIA, help="overrides FILE"
            )
        self.add_argument("--gamma", type=share, help="overrides FILE")
        if entropy:
            self.add_argument("--temperature", type=non_negative, help="overrides FILE")
        self.add_argument("--json", action="store_true", help="print JSON instead of tables")

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")

    def setting(self, flag: str, kind: Callable[[str], float], default: float, help: str) -> None:
        metavar = "N" if isinstance(default, int) else "X"
        help = f"{help} (default: {default:g})"
        self.add_argument(flag, type=kind, default=default, metavar=metavar, help=help)

    def add_sampling_and_plot(self, horizon: int) -> None:
        self.setting("--horizon", whole(1, 10**6), horizon, "steps after which an episode is cut")
        self.setting("--seed", whole(0, 2**63), 0, "seeds all sampling")
        plots = self.add_mutually_exclusive_group()
        plots.add_argument(
            "--plot",
            type=output_file(*FORMATS),
            metavar="PATH",
            help=f"a {', '.join(FORMATS)} file (default: in a new folder under outputs/exact/)",
        )
        plots.add_argument("--no-plot", action="store_true", help="draw nothing")


def configured(case: AnyCase, options: Namespace) -> AnyCase:
    """The case under the criterion that the options ask for. --gamma alone means discounted."""
    given = vars(options)
    name = given.get("criterion") or (None if options.gamma is None else "discounted")
    if options.gamma is not None and name != "discounted":
        raise UserError(f"--gamma has no meaning with --criterion {name}.")
    changes = {"name": name, "gamma": options.gamma, "temperature": given.get("temperature")}
    criterion = replace(case.criterion, **{k: x for k, x in changes.items() if x is not None})
    return replace(case, criterion=criterion)


def _number(wanted: str, allowed: Callable[[float], bool]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not (abs(value) < 1e100 and allowed(value)):
            raise ArgumentTypeError(f"'{text}' should be {wanted}")
        return value

    return convert


share = _number("a number from 0 to 1", lambda x: 0 <= x <= 1)
discount = _number("a number from 0 to below 1", lambda x: 0 <= x < 1)
positive = _number("a number above 0", lambda x: x > 1e-100)
non_negative = _number("a number of at least 0", lambda x: x >= 0)


def whole(least: int, most: int) -> Callable[[str], int]:
    wanted = f"a whole number from {least:,} to {most:,}"
    check = _number(wanted, lambda x: x.is_integer() and least <= x <= most)
    return lambda text: int(check(text))


def several(kind: Callable[[str], float]) -> Callable[[str], list[float]]:
    """Numbers between commas, sorted and without repeats."""
    return lambda text: sorted({kind(part) for part in text.strip("[], ").split(",")})


def output_file(*suffixes: str) -> Callable[[str], Path]:
    def convert(text: str) -> Path:
        path = Path(text).expanduser()
        if path.suffix.lower() not in suffixes or path.is_dir():
            raise ArgumentTypeError(f"'{text}' should be a file ending in {' or '.join(suffixes)}")
        return path

    return convert
