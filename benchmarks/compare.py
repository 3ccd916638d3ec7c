"""statewise and its peers in turn, with the same networks, steps and updates.

    python benchmarks/compare.py [--repeats N] [--avx2] [--before CHECKOUT] [CASE...]

Where a peer has several set-ups, each is tried once and the fastest is kept. Both sides cache what
they compile, so a whole command is run once before it is timed. CHECKOUT is another version
of statewise, with its own .venv, whose steady rates are taken in the same turns.
"""

import argparse
import sys
from pathlib import Path
from statistics import median
from typing import Any

import baseline_cases
import cases
from cases import one_core
from measuring import (
    AVX2,
    ENVIRONMENT,
    HERE,
    measure,
    spread,
    steady,
    steady_before,
    whole_command,
)

CASES = cases.CASES | baseline_cases.CASES


def run_case(name: str, repeats: int, before: Path | None) -> None:
    overrides, setups, whole, has_convolutions = CASES[name]()

    def speed(found: dict[str, Any]) -> float:
        return 1 / found["seconds"] if whole else found["rate"]

    ours = (lambda: whole_command("-m", *overrides)) if whole else one_core(steady(*overrides))
    best = next(iter(setups))
    if len(setups) > 1:
        best = max(setups, key=lambda setup: speed(setups[setup]()))
    if whole:
        ours(), setups[best]()
    contenders = {"statewise": ours, best: setups[best]}
    if before and not whole:
        contenders[str(before)] = one_core(steady_before(before, *overrides))
    turns = [{who: run() for who, run in contenders.items()} for _ in range(repeats)]

    print(name)
    key, form, unit = ("seconds", ".1f", "s") if whole else ("rate", ",.0f", "steps/s")
    for who in contenders:
        runs = [turn[who] for turn in turns]
        memory, score = (median(run[x] for run in runs) for x in ("megabytes", "score"))
        line = f"  {who}: {spread([run[key] for run in runs], form)} {unit}"
        line += f", {memory:,.0f} MB, score {score:.1f}"
        if who != "statewise":
            ratios = [speed(turn["statewise"]) / speed(turn[who]) for turn in turns]
            line += f"; statewise is {spread(ratios, '.2f')} times as fast"
        print(line, flush=True)
    if not (whole or has_convolutions):  # PyTorch does those, where they are not counted.
        flops = measure([sys.executable, str(HERE / "peak.py"), *overrides])
        share = median(turn["statewise"]["rate"] for turn in turns) * flops["per_step"]
        print(f"  {share / flops['peak']:.0%} of {flops['peak'] / 1e9:.0f} GFLOPS", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    parser.add_argument("--before", type=Path, metavar="CHECKOUT")
    arguments = parser.parse_args()
    if arguments.avx2:
        ENVIRONMENT.update(AVX2)
    for case in arguments.cases or CASES:
        run_case(case, arguments.repeats, arguments.before and arguments.before.resolve())
