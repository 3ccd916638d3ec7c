"""`statewise exact evaluate`: one policy's exact figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from statewise.cli.exact_options import Parser, configured
from statewise.cli.exact_output import Output
from statewise.exact.mdp import Case
from statewise.exact.optimum import soft_optimum
from statewise.exact.sources import load
from statewise.exact.summary import summarize

MAX_ROWS = 64


def main(argv: Sequence[str]) -> None:
    parser = Parser("evaluate")
    parser.add_argument(
        "--soft", action="store_true", help="also solve for the optimum with its entropy"
    )
    parser.add_argument("--all", action="store_true", help="list every state of a large MDP")
    options = parser.parse_args(argv)
    case = configured(load(options.file), options)
    found = summarize(case)
    if options.soft and isinstance(case, Case):
        found["soft_optimal_objective"] = soft_optimum(case.mdp, case.criterion).objective

    output = Output("evaluate", options)
    output.record(found)
    output.say(str(case))
    figures = [(k, x) for k, x in found.items() if np.ndim(x) == 0 or not isinstance(case, Case)]
    output.table(["figure", "value"], figures, digits=10)
    if case.criterion.temperature:
        output.say("optimal_objective is at temperature 0; --soft adds the optimum with entropy.")
    if isinstance(case, Case):
        _tables(
            output, case, found, case.mdp.states * case.mdp.actions if options.all else MAX_ROWS
        )


def _tables(output: Output, case: Case, found: dict[str, Any], most: int) -> None:
    live = np.flatnonzero(case.mdp.live)
    states = live[: max(most // case.mdp.actions, 1)]
    rows = [(s, found["values"][s], found["occupancy"][s]) for s in states]
    output.table(["state", "value", "occupancy"], rows)
    columns = {"policy": case.policy} | {k: x for k, x in found.items() if np.ndim(x) == 2}
    pairs = [(s, a) for s in states for a in range(case.mdp.actions)]
    output.table(
        ["state", "action", *columns],
        ((*pair, *(column[pair] for column in columns.values())) for pair in pairs),
    )
    if len(states) < len(live):
        output.say(f"{len(live) - len(states):,} more states are listed by --all and --json.")
