"""A study's trials and confirming runs: from summary.json, or before it exists, from the runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from statewise.errors import UserError
from statewise.files import NewerFormatError, read_record
from statewise.report.records import Run, distinct, grouped
from statewise.report.text import count
from statewise.runs.folder import differing_keys

SUMMARY = "summary.json"


class Trial(BaseModel):
    number: int
    params: dict[str, Any]
    state: str
    score: float | None


class Range(BaseModel):
    text: str = ""
    log: bool | None = None  # None where no summary says.


class Search(BaseModel):
    """How one variant was tuned."""

    params: dict[str, Any] | None = None
    space: dict[str, Range] = {}
    best_trial: int | None = None
    trials: list[Trial] = []
    runs: list[str] = []


@dataclass(frozen=True)
class Study:
    name: str
    finished: bool
    runs: list[Run]
    searches: dict[str, Search]
    confirming: dict[str, list[Run]]
    notes: list[str] = field(default_factory=list)


def read_study(name: str, root: Path | None, runs: list[Run], unreadable: dict[Path, str]) -> Study:
    """The study of `runs`, whose folder is `root`. A damaged summary is added to `unreadable`."""
    if root and (root / SUMMARY).is_file():
        try:
            variants = read_record(root / SUMMARY).get("variants")
            searches = TypeAdapter(dict[str, Search]).validate_python(variants)
        except NewerFormatError:
            raise
        except (UserError, ValidationError):
            unreadable[root / SUMMARY] = f"{SUMMARY} is damaged, so the study counts as unfinished."
        else:
            return _finished(name, root, runs, searches)
    return _unfinished(name, runs)


def _finished(name: str, root: Path, runs: list[Run], searches: dict[str, Search]) -> Study:
    by_path = {run.folder.path: run for run in runs}
    listed = {
        variant: [by_path.get((root / path).resolve()) for path in search.runs]
        for variant, search in searches.items()
    }
    confirming = {variant: list(filter(None, found)) for variant, found in listed.items()}
    notes = []
    if missing := sum(found.count(None) for found in listed.values()):
        notes.append(
            f"{SUMMARY} lists {count(missing, 'confirming run')} that this report lacks, "
            "so this verdict may differ from the study's."
        )
    return Study(name, True, runs, searches, confirming, notes)


def _unfinished(name: str, runs: list[Run]) -> Study:
    several_environments = len({run.environment for run in runs}) > 1
    searches, confirming = {}, {}
    for variant, own in grouped(runs, lambda run: run.labels.get("variant", "")).items():
        phases = grouped(own, lambda run: run.labels["phase"])
        searches[variant] = _search_so_far(phases.get("tune", []), several_environments)
        # Only a later trial can displace a winner, so the last one confirmed is the current one.
        winners = grouped(phases.get("confirm", []), _trial_number)
        confirming[variant] = distinct(winners[max(winners)]) if winners else []
    return Study(name, False, runs, searches, confirming)


def _trial_number(run: Run) -> int:
    label = run.labels.get("trial", "")
    return int(label) if label.isdecimal() else 0


def _search_so_far(runs: Sequence[Run], normalise: bool) -> Search:
    """The tuned keys are those that differ between the trials on one environment."""
    keys = dict.fromkeys(
        key
        for same in grouped(runs, lambda run: run.task["env.name"]).values()
        for key in differing_keys([run.settings for run in same])
    )
    trials = []
    for number, seeds in sorted(grouped(runs, _trial_number).items()):
        statuses = {run.status for run in seeds}
        state = next((s for s in ("failed", "pruned", "interrupted") if s in statuses), "complete")
        scores = [
            run.normalised(run.score) if normalise else run.score
            for run in seeds
            if run.score is not None
        ]
        trials.append(
            Trial(
                number=number,
                params={key: seeds[0].settings.get(key) for key in keys},
                state=state,
                score=fmean(scores) if state == "complete" else None,
            )
        )
    return Search(space={key: Range() for key in keys}, trials=trials)
