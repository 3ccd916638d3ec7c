"""`statewise sweep`: a study, from a file."""

from __future__ import annotations

import shlex
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from statewise.cli.arguments import Parser, split_hydra
from statewise.config.sources import bundled, options
from statewise.errors import UserError

if TYPE_CHECKING:
    from statewise.runs.campaign import Launch
    from statewise.runs.plan import Planner
    from statewise.study.definition import Definition


def main(argv: Sequence[str]) -> None:
    parser = Parser("sweep", "Tune each variant, confirm on unseen seeds, and give a verdict.")
    known = ", ".join(options("", [bundled("sweeps")]))
    parser.add_argument("study", help=f"a study file, or one of: {known}")
    parser.add_overrides()
    parser.epilog = (
        "study.trials, .tune_seeds, .confirm_seeds, .sampler, .batch, .rungs, .keep and .seed "
        "change the study. Any other override applies to every run."
    )
    arguments = parser.parse_intermixed_args(argv)

    from statewise.config.compose import Composer
    from statewise.config.overrides import parse
    from statewise.study.definition import from_file

    lines, hydra = split_hydra(arguments.overrides)
    overrides = [parse(line) for line in lines]
    definition = from_file(arguments.study, overrides, Composer(arguments.config_dir))
    study_command(definition, arguments, hydra, ["sweep", *argv])


def study_command(
    definition: Definition, arguments: Namespace, hydra: Sequence[str], argv: Sequence[str]
) -> Path:
    from statewise.cli.multirun import check_runs
    from statewise.config.launching import under_hydra
    from statewise.report.terminal import print_comparison
    from statewise.runs.campaign import campaign
    from statewise.study.conduct import Conductor

    settings = definition.example
    for note in definition.notes:
        print(note)

    def command(planner: Planner, launch: Launch | None) -> Path:
        for variant in definition.variants:
            check_runs([job for x in variant.corners() for job in variant.examples(x)], planner)
        if arguments.dry_run:
            _print_plan(definition, planner)
            return Path()
        with campaign(settings, planner, launch) as started:
            conductor = Conductor(definition, started)
            started.record_command(argv)
            summary = conductor.run()
            print_comparison(summary)
            from statewise.report.page import write_report

            report = write_report([started.folder], started.folder)
            started.mirror.summarise(definition.name)
            started.say(f"Files: {started.folder}\nReport: {report}")
            for winner in sorted((started.folder / "winners").glob("*.yaml")):
                started.say(f"Winner: statewise train {shlex.quote(f'+experiment={winner}')}")
        if all(variant["iqm"] is None for variant in summary["variants"].values()):
            raise UserError(f"No run succeeded. {report} lists the errors.")
        return started.folder

    return under_hydra(command, settings.workers, hydra, arguments.config_dir)


def _print_plan(definition: Definition, planner: Planner) -> None:
    """The trials are not yet known, so the lowest corner of each space stands in for them."""
    from statewise.cli.multirun import describe_plan

    settings = definition.settings
    tuning, confirming = [], []
    for variant in definition.variants:
        space = ", ".join(str(found.assignment) for found in variant.space.values())
        print(
            f"{variant.name}: " + (f"{settings.trials} trials of {space}" if space else "not tuned")
        )
        trials = min(settings.batch_size, settings.trials) * bool(space)
        tuning += variant.examples() * trials * settings.tune_seeds
        confirming += variant.examples() * settings.confirm_seeds
    if tuning:
        print(f"Tuning: {definition.run_count('tune'):,} runs. Each batch: ", end="")
        print(describe_plan(tuning, planner))
    print(f"Confirming: {describe_plan(confirming, planner)}")
