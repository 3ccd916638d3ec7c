"""The report's tables of runs, trials and winners, and those that span its sections."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from statewise.report.naming import assignments, value_text
from statewise.report.records import Run
from statewise.report.sections import Section
from statewise.report.tables import Number, Row, Table, pair_table, variant_table


def train_command(run: Run) -> str:
    return shlex.join(["statewise", "train", *run.overrides])


def winner_table(section: Section) -> Table:
    rows: list[Row] = []
    for name, search in section.study.searches.items() if section.study else ():
        states = [trial.state for trial in search.trials]
        tally = ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))
        for key, span in search.space.items():
            value = value_text((search.params or {}).get(key, ""))
            rows.append(
                {"Variant": name, "Key": key, "Chosen": value, "Range": span.text, "Trials": tally}
            )
        if not search.space and states:
            rows.append({"Variant": name, "Trials": tally})
    return Table(rows)


def trial_table(section: Section) -> Table:
    rows: list[Row] = [
        {
            "Variant": name,
            "Trial": trial.number,
            "State": trial.state,
            "Score": Number(trial.score, section.comparison["decimals"]),
            "Parameters": assignments(trial.params, trial.params, exact=True),
        }
        for name, search in (section.study.searches.items() if section.study else ())
        for trial in search.trials
    ]
    return Table(rows)


def run_table(section: Section) -> Table:
    rows: list[Row] = [
        {
            "Variant": name,
            "Phase": run.labels.get("phase", ""),
            "Trial": run.labels.get("trial", ""),
            "Seed": run.seed,
            "Status": run.status,
            "Score": Number(run.score, section.comparison["decimals"]),
            "Error": run.error,
            "Folder": str(run.folder.path),
            "Command": train_command(run),
        }
        for name, run in section.named_runs
    ]
    return Table(rows)


def comparisons(section: Section) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """A section's comparison, then that on each of its environments, with their titles."""
    yield section.title, section.comparison
    for environment, part in section.comparison.get("environments", {}).items():
        yield f"{section.title} on {environment}", part


def paper_tables(sections: Sequence[Section]) -> dict[str, Table]:
    """The tables of results by file name, each over all the sections."""
    parts = [part for section in sections for part in comparisons(section)]
    return {
        "verdict": _stacked([(title, variant_table(part)) for title, part in parts]),
        "pairs": _stacked([(title, pair_table(part)) for title, part in parts]),
        "tuning": over(sections, winner_table),
    }


def over(sections: Sequence[Section], table: Callable[[Section], Table]) -> Table:
    return _stacked([(section.title, table(section)) for section in sections])


def _stacked(tables: Sequence[tuple[str, Table]]) -> Table:
    """One table. If it is made of several, a first column says which each row is from."""
    if len(tables) == 1:
        return tables[0][1]
    return Table([{"Comparison": title} | row for title, table in tables for row in table.rows])
