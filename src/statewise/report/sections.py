"""Sorts runs into comparisons: one for each study, and for the rest, one for each environment."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from statewise.errors import UserError
from statewise.files import NewerFormatError, read_record
from statewise.report.comparison import Groups, compare_runs
from statewise.report.naming import by_environment, by_setting, unique
from statewise.report.records import Run, distinct, grouped, read_runs
from statewise.report.studies import SUMMARY, Study, read_study
from statewise.runs.folder import RunFolder, find_runs

COMMAND = "command.json"
OUTPUT_MARKS = (COMMAND, SUMMARY, "study.json", "study.db")


@dataclass(frozen=True, eq=False)
class Section:
    title: str
    groups: Groups  # The runs that reach the verdict, by variant.
    study: Study | None = None

    @cached_property
    def comparison(self) -> dict[str, Any]:
        comparison = compare_runs(self.groups)
        if self.study and not self.study.finished:
            so_far = f"So far: {comparison['verdict']}"
            if not any(run.ended for runs in self.groups.values() for run in runs):
                so_far = "No confirming run has ended, so there is no verdict yet."
            comparison["verdict"] = f"This study is unfinished. {so_far}"
        comparison["notes"] += self.study.notes if self.study else []
        return comparison

    @property
    def named_runs(self) -> list[tuple[str, Run]]:
        """Every run with its variant's name, tuning runs included."""
        if self.study:
            return [(run.labels.get("variant", ""), run) for run in self.study.runs]
        return [(name, run) for name, runs in self.groups.items() for run in runs]


@dataclass(frozen=True)
class Contents:
    sections: list[Section]
    commands: list[str]  # Those that made the output folders.
    unreadable: dict[Path, str]
    copies: int


def is_output_folder(folder: Path) -> bool:
    return any((folder / mark).is_file() for mark in OUTPUT_MARKS)


def gather(folders: Sequence[Path]) -> Contents:
    paths = dict.fromkeys(run.path.resolve() for folder in folders for run in find_runs(folder))
    runs, unreadable = read_runs(map(RunFolder, paths))

    @cache
    def output_folder(path: Path) -> Path | None:
        if is_output_folder(path):
            return path
        return None if path == path.parent else output_folder(path.parent)

    in_studies = grouped(
        (run for run in runs if "phase" in run.labels),
        lambda run: (output_folder(run.folder.path), run.labels.get("study", "")),
    )
    studies = [
        read_study(name, root, in_studies[root, name], unreadable)
        for root, name in _originals(in_studies)
    ]
    titles = unique(f"Study {study.name}" for study in studies)
    sections = [
        Section(title, study.confirming, study)
        for title, study in zip(titles, studies, strict=True)
    ]
    others = distinct(run for run in runs if "phase" not in run.labels)
    sections += [Section(name, by_setting(on)) for name, on in by_environment(others).items()]

    kept = [run for section in sections for _, run in section.named_runs]
    for section in sections:
        for run in (run for group in section.groups.values() for run in group):
            if run.history.fault:
                unreadable[run.folder.path] = f"{run.history.fault} The run's score still counts."
    roots = dict.fromkeys(output_folder(run.folder.path) for run in kept)
    commands = dict.fromkeys(_command(root / COMMAND, unreadable) for root in roots if root)
    return Contents(sections, list(filter(None, commands)), unreadable, len(runs) - len(kept))


def _originals(
    studies: dict[tuple[Path | None, str], list[Run]],
) -> list[tuple[Path | None, str]]:
    """The studies that are not a copy of another, or of an earlier state of another."""

    def marks(runs: Sequence[Run]) -> set[tuple[Any, ...]]:
        return {(run.setting, run.seed, *sorted(run.labels.items())) for run in runs}

    def progress(key: tuple[Path | None, str]) -> tuple[int, int]:
        return len(studies[key]), sum(run.ended for run in studies[key])

    originals: dict[tuple[Path | None, str], set[tuple[Any, ...]]] = {}
    for key in sorted(studies, key=progress, reverse=True):
        own = marks(studies[key])
        if not any(own <= other for other in originals.values()):
            originals[key] = own
    return [key for key in studies if key in originals]


def _command(path: Path, unreadable: dict[Path, str]) -> str | None:
    try:
        return shlex.join(read_record(path)["argv"]) if path.is_file() else None
    except NewerFormatError:
        raise
    except (UserError, KeyError, TypeError):
        unreadable[path] = f"{COMMAND} is damaged."
        return None
