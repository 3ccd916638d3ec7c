"""Theorem 3.3 and Corollary 3.4."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

from exact.problems import policy_of, problems, quick
from statewise.advantages import ESTIMATORS
from statewise.errors import UserError
from statewise.exact import labels
from statewise.exact.estimates import critic_noise, estimate, estimator
from statewise.exact.evaluation import evaluate
from statewise.exact.mdp import CRITERIA, Criterion, Mdp
from statewise.exact.sampling import sample
from statewise.exact.sources import load


def quality(source, errors, **options):
    case = load(source)
    at = evaluate(case.mdp, case.policy, case.criterion)
    every = {name: estimator(name, lam=0.9, n=3) for name in ESTIMATORS}
    sizes = {"critics": 4, "episodes": 500, "horizon": 20}
    return labels.label_quality(at, every, errors, np.random.default_rng(0), **sizes, **options)


@pytest.mark.parametrize("name", CRITERIA)
@quick
@given(problems())
def test_theorem_3_3_picks_out_exactly_the_right_labels(name, problem):
    mdp, criterion, rng = problem(name)
    at = evaluate(mdp, policy_of(mdp, rng), criterion)
    q, baseline = at.action_values, at.values[:, None]
    estimated = q + rng.normal(size=q.shape) - (baseline + rng.normal(size=baseline.shape))
    right = labels.label_is_right(estimated, at.advantages)
    np.testing.assert_array_equal(right, estimated * at.advantages > 0)


@pytest.mark.parametrize("name", ["discounted", "total"])
@pytest.mark.parametrize("common", [0.0, 0.95])
@quick
@given(problems())
def test_corollary_3_4_bounds_the_td_error(name, common, problem):
    noisy, criterion, rng = problem(name)
    next_state = rng.integers(noisy.states, size=noisy.rewards.shape)
    next_state[:, 0] = noisy.states - 1
    mdp = replace(noisy, transitions=np.eye(noisy.states)[next_state], random_rewards=None)
    at = evaluate(mdp, policy_of(mdp, rng), criterion)
    critic = at.values + 5 * critic_noise(at, rng, common)
    drawn = sample(mdp, at.policy, rng, 20, 10)
    found = estimate(at, drawn, at.policy, critic, estimator("td"))
    pairs = drawn.state, drawn.action
    bounds = labels.move_bounds(at, critic, 5)[pairs]
    assert (np.abs(found - at.advantages[pairs]) <= bounds + 1e-9).all()


def test_the_smaller_of_the_two_bounds_is_taken():
    bounds = labels.td_error_bound(0.9, np.array([2.0, 200.0]), 0.1, 1.0)
    assert bounds == pytest.approx([0.9 * 0.2 + 0.1, 1.9])


def test_td_labels_start_right_and_beat_their_guarantee():
    found = quality("dropped_gamma", [0, 0.3, 3])
    shares = found.shares["td"]
    assert (shares[0] == 1).all()
    assert (shares >= found.guaranteed).all()
    assert shares[2].mean() < 0.9


def test_skewed_rewards_give_wrong_labels_even_with_an_exact_critic():
    found = quality("skewed_bandit", [0])
    assert found.guaranteed is None
    for shares in found.shares.values():
        assert shares.mean() == pytest.approx(0.1, abs=0.03)


def test_retrace_is_gae_only_on_policy():
    on, off = (quality("random", [0.1], lag=lag).shares for lag in (0, 1))
    np.testing.assert_allclose(on["retrace"], on["gae"])
    assert off["retrace"].mean() > off["gae"].mean()


def test_an_mdp_without_labels_is_refused():
    mdp = Mdp(np.ones((1, 2, 1)), np.ones((1, 2)), np.ones(1), np.zeros(1, bool))
    at = evaluate(mdp, mdp.uniform_policy, Criterion())
    with pytest.raises(UserError, match="no labels"):
        labels.label_quality(
            at, {}, [0], np.random.default_rng(0), critics=1, episodes=1, horizon=1
        )
