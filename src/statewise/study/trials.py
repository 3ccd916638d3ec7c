"""A variant's trials, in Optuna's SQLite store.

A proposal depends only on the study's seed, its own number and the trials before it. So a study
that is killed and continued asks for the very trials that it would have asked for anyway.
"""

import math
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from statewise.errors import UserError
from statewise.study.definition import Settings
from statewise.study.variant import Variant

REDRAWS = 20  # Tries to find a setting that is not yet a trial, in a small discrete space.
STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


@contextmanager
def storage_at(file: Path) -> Iterator[optuna.storages.RDBStorage]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        if not file.exists():  # Made aside, so that a kill cannot leave half of the tables.
            partial = file.with_name(f".{file.name}.partial")
            for leftover in file.parent.glob(f"{partial.name}*"):
                leftover.unlink()
            _open(partial).engine.dispose()
            partial.replace(file)
        storage = _open(file)
        try:
            yield storage
        finally:
            storage.engine.dispose()
    except (SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        reason = str(error.__cause__ or error).splitlines()[0]
        raise UserError(f"Cannot use {file}: {reason}. The runs are intact.") from error


def _open(file: Path) -> optuna.storages.RDBStorage:
    # A path in the URL would be cut at a `?`, and unescaped at a `%`.
    options = {"creator": lambda: sqlite3.connect(file, check_same_thread=False)}
    return optuna.storages.RDBStorage("sqlite:///study.db", engine_kwargs=options)


class Trials:
    def __init__(self, storage: Any, variant: Variant, settings: Settings) -> None:
        self.storage, self.variant, self.settings = storage, variant, settings
        self.study = optuna.create_study(
            storage=storage, study_name=variant.name, direction="maximize", load_if_exists=True
        )

    def all(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    def next_batch(self) -> list[FrozenTrial]:
        """The batch in flight, in full, or else a new one. Empty once the budget is spent."""
        trials = self.all()
        if running := [trial for trial in trials if trial.state == TrialState.RUNNING]:
            first, end = running[0].user_attrs["batch"]
        else:
            first = len(trials)
            end = min(first + self.settings.batch_size, self.settings.trials)
        for number in range(len(trials), end):
            params = self._propose(number)
            distributions = {key: self.variant.space[key].distribution for key in params}
            self.study.add_trial(
                optuna.trial.create_trial(
                    state=TrialState.RUNNING,
                    params=params,
                    distributions=distributions,
                    user_attrs={"batch": [first, end]},
                )
            )
        return self.all()[first:end]

    def _propose(self, number: int) -> dict[str, Any]:
        earlier = self.all()
        for attempt in range(REDRAWS):
            seed = np.random.SeedSequence([self.settings.seed, number, attempt]).generate_state(1)
            with warnings.catch_warnings(action="ignore"):
                params = self._sample(
                    earlier, "random" if attempt else self.settings.sampler, seed[0]
                )
            if all(params != trial.params for trial in earlier):
                break
        return params

    def _sample(self, earlier: list[FrozenTrial], name: str, seed: int) -> dict[str, Any]:
        """From a copy in memory, so that the store never holds a half-made trial."""
        options: dict[str, Any] = {"seed": int(seed)}
        if name != "random":
            options["n_startup_trials"] = max(self.settings.batch_size, 4)
        if name == "tpe":
            options |= {"multivariate": True, "constant_liar": True}
        kind = {"tpe": "TPESampler", "random": "RandomSampler", "gp": "GPSampler"}[name]
        sampler = getattr(optuna.samplers, kind)(**options)
        copy = optuna.create_study(direction="maximize", sampler=sampler)
        copy.add_trials(_as_evidence(earlier))
        trial = copy.ask()
        params: dict[str, Any] = {}
        for key, dimension in self.variant.space.items():
            if self.variant.applies(key, params):
                params[key] = dimension.tidy(trial._suggest(key, dimension.distribution))
        return params

    def tell(self, number: int, state: str, scores: dict[int, float]) -> None:
        """`scores` are by percent of the budget."""
        trial = self.all()[number]
        if trial.state != TrialState.RUNNING:
            return
        for percent, score in scores.items():
            self.storage.set_trial_intermediate_value(trial._trial_id, percent, score)
        self.study.tell(number, scores[100] if state == "complete" else None, STATES[state])

    def best(self) -> FrozenTrial | None:
        complete = [trial for trial in self.all() if trial.state == TrialState.COMPLETE]
        return max(complete, key=lambda trial: trial.value or 0, default=None)

    def listing(self) -> list[dict[str, Any]]:
        names = {state: name for name, state in STATES.items()}
        return [
            {
                "number": trial.number,
                "params": {
                    key: trial.params[key] for key in self.variant.space if key in trial.params
                },
                "state": names[trial.state],
                "score": trial.value,
            }
            for trial in self.all()
        ]


def _as_evidence(trials: list[FrozenTrial]) -> list[FrozenTrial]:
    """Samplers ignore failed trials, and some ignore pruned ones. Here they rank last instead."""
    ranks = {trial.number: _standing(trial) for trial in trials if trial.state.is_finished()}
    order = sorted(set(ranks.values()))
    return [
        optuna.trial.create_trial(
            state=TrialState.COMPLETE if trial.number in ranks else TrialState.RUNNING,
            value=order.index(ranks[trial.number]) if trial.number in ranks else None,
            params=trial.params,
            distributions=trial.distributions,
        )
        for trial in trials
    ]


def _standing(trial: FrozenTrial) -> tuple[float, float]:
    """How far a trial got, and then its score there."""
    if trial.state == TrialState.FAIL:
        return -math.inf, -math.inf
    return max(trial.intermediate_values.items())
