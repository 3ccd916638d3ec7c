"""Iterates an update with a certificate for each step, and hunts for an MDP that it harms."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from statewise.errors import UserError
from statewise.exact.builtin import random_mdp
from statewise.exact.certificates import Certificate, certify
from statewise.exact.evaluation import Evaluation, evaluate
from statewise.exact.mdp import Array, Case, Criterion, Mdp
from statewise.exact.updates import Observer, Update, exact_batch

# (live states, actions), by rising number of pairs.
SIZES = sorted(product(range(1, 5), range(2, 5)), key=lambda size: (size[0] * size[1], size[0]))


class Trace(NamedTuple):
    evaluations: list[Evaluation]  # The first policy's, and one for each step.
    certificates: list[Certificate]
    stopped: str | None  # Why the criterion had no meaning for the next policy, if it had none.


def improve(
    case: Case, update: Update, steps: int, observe: Observer = exact_batch, seed: int = 0
) -> Trace:
    """Apply the update `steps` times, at temperature 0, where the theorems hold."""
    rng = np.random.default_rng(seed)
    criterion = replace(case.criterion, temperature=0.0)
    evaluations = [evaluate(case.mdp, case.policy, criterion)]
    certificates: list[Certificate] = []
    for _ in range(steps):
        old = evaluations[-1]
        policy = update(old.policy, observe(old, rng))
        try:
            evaluations.append(evaluate(case.mdp, policy, criterion))
        except UserError as error:
            return Trace(evaluations, certificates, str(error))
        certificates.append(certify(old, evaluations[-1]))
    return Trace(evaluations, certificates, None)


def smallest_counterexample(
    update: Update, criterion: Criterion, tries: int, observe: Observer = exact_batch, seed: int = 0
) -> tuple[Case, Certificate] | None:
    """The first of `tries` random cases of each size on which one step makes a state worse.

    `improve` repeats that step when given the case and the same seed.
    """
    for case in _candidates(replace(criterion, temperature=0.0), tries, seed):
        for certificate in improve(case, update, 1, observe, seed).certificates:
            if len(certificate.worse):
                return case, certificate
    return None


def _candidates(criterion: Criterion, tries: int, seed: int) -> Iterator[Case]:
    """Random MDPs and policies, in numbers short enough to read."""
    rng = np.random.default_rng([seed, 1])
    episodic = criterion.name == "total"
    for (states, actions), _ in product(SIZES, range(tries)):
        rough = random_mdp(rng, states + episodic, actions, episodic, branching=2)
        transitions, initial = _hundredths(rough.transitions), _hundredths(rough.initial)
        mdp = Mdp(transitions, rough.rewards.round(2), initial, rough.terminal)
        logits = rng.normal(scale=rng.uniform(0, 3), size=mdp.rewards.shape).round(2)
        yield Case("counterexample", mdp, criterion, logits)


def _hundredths(rows: Array) -> Array:
    """Round probabilities up, so that none vanishes, and take the excess from the largest."""
    counts = np.ceil(100 * rows)
    largest = np.arange(rows.shape[-1]) == rows.argmax(-1, keepdims=True)
    return (counts - largest * (counts.sum(-1, keepdims=True) - 100)) / 100
