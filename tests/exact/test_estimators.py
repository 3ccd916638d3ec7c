"""Time-domain gradient estimators, the bound on the biased one, and shared parameters."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from scipy.special import softmax

from exact.problems import policy_of, problems, quick
from statewise.exact import gradients, sharing
from statewise.exact.evaluation import evaluate, log, undiscounted_direction
from statewise.exact.mdp import CRITERIA, Criterion
from statewise.exact.optimum import optimum
from statewise.exact.sampling import sample
from statewise.exact.sources import load

CASES = json.loads((Path(__file__).parents[1] / "data" / "tabular.json").read_text())["cases"]
(TIED,) = (case["tied"] for case in CASES if "tied" in case)
TRAP = load("dropped_gamma")


@pytest.mark.parametrize("name", CRITERIA)
@pytest.mark.parametrize(("temperature", "baseline"), [(0, False), (0.5, False), (0.5, True)])
def test_each_time_domain_estimator_is_unbiased(name, temperature, baseline):
    rng = np.random.default_rng(0)
    mdp = load("random_episodic:4x2" if name == "total" else "random:3x2").mdp
    at = evaluate(mdp, policy_of(mdp, rng), Criterion(name, 0.8, temperature))
    shape = (100, 1000) if name == "average" else (10_000, 60)
    drawn = sample(mdp, at.policy, rng, *shape)
    weights = gradients.step_weights(at.criterion, drawn.state.shape[1])
    estimates = gradients.episode_gradients(at, drawn, weights, baseline)
    error = estimates.std(0) / len(estimates) ** 0.5
    assert (np.abs(estimates.mean(0) - at.gradient) <= 4 * error).all()
    assert error.max() < 0.1 * np.abs(at.gradient).max()


@pytest.mark.parametrize("name", ["total", "average"])
@quick
@given(problems())
def test_the_bias_stays_within_its_bound(name, problem):
    mdp, criterion, rng = problem(name)
    policy, gamma = policy_of(mdp, rng), criterion.gamma
    plain, discounted = (evaluate(mdp, policy, c) for c in (criterion, Criterion(gamma=gamma)))
    scale = 1 if name == "total" else 1 / (1 - gamma)
    bound = gradients.occupancy_bound(plain, gradients.contraction(mdp, policy), gamma)
    assert np.abs(discounted.occupancy - scale * plain.occupancy).sum() <= bound * (1 + 1e-9)
    *_, biased = gradients.compare_estimators(mdp, policy, [gamma], rng, episodes=2, horizon=2)
    assert biased.bias <= biased.bound * (1 + 1e-9)


def test_the_episodic_bound_is_tight_for_one_state():
    mdp = load("random_episodic:2x2").mdp
    rng = np.random.default_rng(0)
    rows = gradients.compare_estimators(mdp, mdp.uniform_policy, [0.7], rng, episodes=2, horizon=2)
    assert rows[-1].bias == pytest.approx(rows[-1].bound)


def test_the_biased_estimator_samples_the_undiscounted_direction():
    rng = np.random.default_rng(0)
    _, discounted, biased = gradients.compare_estimators(
        TRAP.mdp, TRAP.policy, [0.5], rng, episodes=100_000, horizon=10, shared=True
    )
    assert (biased.bias, biased.angle) == pytest.approx((0.375, 180))
    assert biased.sampled_bias == pytest.approx(0.375, abs=4 * biased.standard_error)
    assert discounted.sampled_bias < 4 * discounted.standard_error < 0.05


@quick
@given(problems())
def test_the_biased_update_still_improves_free_logits(problem):
    mdp, criterion, rng = problem("discounted")
    at = evaluate(mdp, policy_of(mdp, rng), criterion)
    moved = evaluate(mdp, softmax(log(at.policy) + undiscounted_direction(at), -1), criterion)
    assert (moved.values >= at.values - 1e-9).all()


def test_the_biased_update_is_no_functions_gradient():
    mdp = load("random_episodic:3x2").mdp
    nudges = 1e-5 * np.eye(6).reshape(6, 3, 2)

    def curl(direction):
        def at(logits):
            return direction(evaluate(mdp, softmax(logits, -1), Criterion(gamma=0.5))).ravel()

        jacobian = np.array([at(nudge) - at(-nudge) for nudge in nudges]) / 2e-5
        return np.abs(jacobian - jacobian.T).max()

    assert curl(lambda at: at.gradient) < 1e-8 < 1e-3 < curl(undiscounted_direction)


@pytest.mark.parametrize(
    ("key", "biased", "shared"),
    [
        ("gradient", False, True),
        ("undiscounted_direction", True, True),
        ("untied_undiscounted_direction", True, False),
    ],
)
def test_ascent_on_the_dropped_gamma_example_matches_the_reference(key, biased, shared):
    ascent = TIED["ascent"]
    steps, size = ascent["steps"], ascent["step_size"]
    path = sharing.ascend(
        TRAP.mdp, TRAP.criterion, steps, biased=biased, shared=shared, step_size=size
    )
    assert path[-1] == pytest.approx(ascent[f"objective_after_{key}"], abs=1e-8)


@pytest.mark.parametrize(("key", "sign"), [("best", 1), ("worst", -1)])
def test_the_shared_extremes_match_the_reference(key, sign):
    policy = sharing.shared_extreme(TRAP.mdp, TRAP.criterion, sign)
    assert policy[0] == pytest.approx(TIED[f"{key}_policy"], abs=1e-8)
    objective = evaluate(TRAP.mdp, policy, TRAP.criterion).objective
    assert objective == pytest.approx(TIED[f"{key}_objective"], abs=1e-8)


@quick
@given(problems())
def test_maximiser_invariance_holds_for_free_logits(problem):
    mdp, criterion, _ = problem("discounted")
    found = sharing.invariance(mdp, criterion, shared=False)
    assert found.holds
    assert found.replayed == pytest.approx(optimum(mdp, criterion).objective)


def test_maximiser_invariance_fails_for_shared_logits():
    found = sharing.invariance(TRAP.mdp, TRAP.criterion, shared=True)
    assert found == pytest.approx((1.25, 1.0))
    assert not found.holds


def test_maximiser_invariance_needs_starts_of_full_support():
    late = replace(TRAP.mdp, initial=np.eye(5)[1])
    policy = sharing.free_maximiser(late, TRAP.criterion)
    assert evaluate(TRAP.mdp, policy, TRAP.criterion).objective == pytest.approx(1.5)  # Not 2.
