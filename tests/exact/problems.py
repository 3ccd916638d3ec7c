"""Random problems for the property tests."""

from typing import NamedTuple

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from scipy.special import softmax

from statewise.exact.builtin import random_mdp
from statewise.exact.mdp import Criterion, Mdp

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)


class Problem(NamedTuple):
    mdp: Mdp
    criterion: Criterion
    rng: np.random.Generator


@st.composite
def problems(draw, most_states=6):
    """A function from a criterion's name to a problem on which that criterion has a meaning."""
    seed, gamma = draw(st.integers(0, 2**32)), draw(st.sampled_from([0.9, 0.0, 0.5, 0.99]))
    states, actions = draw(st.integers(2, most_states)), draw(st.integers(2, 4))
    ends = draw(st.booleans())

    def problem(name, temperature=0.0):
        rng = np.random.default_rng(seed)
        mdp = random_mdp(rng, states, actions, {"total": True, "average": False}.get(name, ends))
        return Problem(mdp, Criterion(name, gamma, temperature), rng)

    return problem


def policy_of(mdp, rng):
    return softmax(rng.normal(size=mdp.rewards.shape), axis=-1)
