"""Seconds that `statewise exact evaluate` spends solving 2,000 states and 10 actions.

Run it from the repository root: python benchmarks/exact.py
Building or reading the MDP is not timed. It exits with 1 if any case is over the target.
"""

import sys
import time

import numpy as np

from statewise.exact.builtin import random_mdp
from statewise.exact.mdp import CRITERIA, Case, Criterion, Mdp
from statewise.exact.summary import summarize

STATES, ACTIONS = 2000, 10
TARGET_SECONDS = 2.0


def sparse(episodic):
    return random_mdp(np.random.default_rng(0), STATES, ACTIONS, episodic)


def dense(episodic):
    rng = np.random.default_rng(0)
    transitions = rng.random((STATES, ACTIONS, STATES))
    transitions /= transitions.sum(-1, keepdims=True)
    return _from_state_zero(transitions, rng.normal(size=(STATES, ACTIONS)), episodic)


def corridor(episodic):
    """Hard for policy iteration: steps of up to five states, and one reward at the far end."""
    states = np.arange(STATES)
    transitions = np.zeros((STATES, ACTIONS, STATES))
    for action, stride in enumerate([-5, -4, -3, -2, -1, 1, 2, 3, 4, 5]):
        transitions[states, action, (states + stride).clip(0, STATES - 1)] += 0.8
        transitions[states, action, (states - stride).clip(0, STATES - 1)] += 0.2
    return _from_state_zero(transitions, transitions[..., -1] - 0.01, episodic)


def _from_state_zero(transitions, rewards, episodic):
    states = np.arange(STATES)
    return Mdp(transitions, rewards, 1.0 * (states == 0), states >= STATES - episodic)


def main():
    slowest = 0.0
    for make in (sparse, dense, corridor):
        for name in CRITERIA:
            mdp = make(episodic=name != "average")
            case = Case(name, mdp, Criterion(name, 0.99, 0.1), np.zeros((STATES, ACTIONS)))
            start = time.perf_counter()
            summarize(case)
            seconds = time.perf_counter() - start
            slowest = max(slowest, seconds)
            print(f"{make.__name__:10}{name:12}{seconds:6.2f} s", flush=True)
    print(f"slowest {slowest:.2f} s; target {TARGET_SECONDS:g} s")
    return int(slowest > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
