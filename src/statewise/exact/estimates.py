"""Training's own advantage estimators, run on episodes of a finite MDP with a chosen critic."""

from collections.abc import Callable
from functools import partial
from inspect import signature

import numpy as np
import torch

from statewise.advantages import ESTIMATORS, Estimate, Steps
from statewise.exact.evaluation import Evaluation, log
from statewise.exact.mdp import Array
from statewise.exact.sampling import Episodes

Estimator = Callable[[Steps, float], Estimate]


def estimator(name: str, **settings: float | None) -> Estimator:
    """The named estimator, with those of the settings that it takes."""
    function = ESTIMATORS[name]
    takes = signature(function).parameters
    return partial(function, **{k: x for k, x in settings.items() if k in takes and x is not None})


def critic_noise(at: Evaluation, rng: np.random.Generator, common: float = 0.0) -> Array:
    """Uniform errors [states] within ±1, of which the share `common` is the same in all states."""
    own, shared = rng.uniform(-1, 1, at.mdp.states), rng.uniform(-1, 1)
    return at.mdp.live * ((1 - common) * own + common * shared)


def estimate(
    at: Evaluation, episodes: Episodes, behaviour: Array, critic: Array, estimator: Estimator
) -> Array:
    """Estimates [episodes, time] of `at.advantages`, from episodes that `behaviour` played."""
    state, action, reward, next_state, alive = episodes
    log_pi = log(at.policy)[state, action]
    fields = {
        "reward": alive * (reward - at.criterion.temperature * log_pi - at.gain[state]),
        "value": critic[state],
        "next_value": critic[next_state],
        "log_ratio": log_pi - log(behaviour)[state, action],
        "terminated": at.mdp.terminal[next_state].astype(float),
        "truncated": np.zeros(state.shape),  # A trace stops at the last step in any case.
    }
    steps = Steps(**{name: torch.from_numpy(field) for name, field in fields.items()})
    found = estimator(steps, at.criterion.discount).advantage.numpy()
    return np.where(np.abs(found) > at.tolerance, found, 0.0)
