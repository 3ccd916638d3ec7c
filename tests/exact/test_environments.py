"""The sampled environments agree with what is solved for them."""

from pathlib import Path

import numpy as np
import pytest
import torch

from statewise.errors import UserError
from statewise.exact import lqr
from statewise.exact.environments import Lqr, Tabular
from statewise.exact.mdp import CRITERIA, Criterion
from statewise.exact.sources import load

DATA = Path(__file__).parents[1] / "data"
NOISY = f"{DATA}/lqr.json:two_inputs_noisy_unstable_closed_loop"


def rewards(env, act, episodes, steps):
    """[episodes, steps], from an action function that may use the noise it is given."""
    generator = torch.Generator().manual_seed(0)

    def noise(features):
        return torch.rand(episodes, features, generator=generator)

    state, observation = env.reset(noise(env.reset_noise))
    paid = []
    for _ in range(steps):
        action = act(observation, noise(1))
        state, observation, reward, _ = env.step(state, action, noise(env.step_noise))
        paid.append(reward)
    return torch.stack(paid, -1).double().numpy()


def assert_mean(samples, expected):
    error = samples.std() / len(samples) ** 0.5
    assert abs(samples.mean() - expected) < 4 * error < 0.25 * abs(expected)


def uniform(env):
    return lambda states: torch.full((len(states), env.mdp.actions), 1 / env.mdp.actions)


@pytest.mark.parametrize(
    ("source", "criterion"),
    [
        ("random:6x3:2", "discounted"),
        ("random_episodic:6x3:2", "total"),
        ("random:6x3:2", "average"),
    ],
)
def test_tabular_returns_average_to_the_exact_objective(source, criterion):
    env = Tabular(source)
    paid = rewards(env, lambda _, u: (3 * u).floor(), 8000, 80)
    returns = {"discounted": paid @ 0.9 ** np.arange(80), "total": paid.sum(-1)}
    exact = env.exact_metrics(uniform(env), criterion, 0.9, 0.0)["exact_objective"]
    assert_mean(returns.get(criterion, paid[:, 20:].mean(-1)), exact)
    assert env.terminates == (criterion == "total")


@pytest.mark.parametrize(("arm", "usual", "rare"), [(0, 1, -20), (1, -2, 25)])
def test_the_skewed_bandit_pays_its_random_rewards(arm, usual, rare):
    paid = rewards(Tabular("skewed_bandit"), lambda s, _: s + arm, 4000, 1)
    assert set(paid.ravel()) == {usual, rare}
    assert (paid == rare).mean() == pytest.approx(0.1, abs=0.02)


def test_frozen_lake_pays_only_on_reaching_the_goal():
    noise = torch.tensor([[0.0], [0.5], [1 - 2**-24]])
    step = Tabular("FrozenLake-v1").step(torch.full((3, 1), 14.0), torch.full((3, 1), 2.0), noise)
    state, _, reward, ended = (part.flatten().tolist() for part in step)
    assert (state, reward, ended) == ([14, 15, 10], [0, 1, 0], [0, 1, 0])


def test_no_episode_starts_in_a_terminal_state(tmp_path):
    file = tmp_path / "late.yaml"
    file.write_text(
        "{transitions: [[[0, 0]], [[1, 0]]], rewards: [[0], [2]], initial: [.5, .5], terminal: [0]}"
    )
    env = Tabular(str(file))
    assert env.reset(torch.tensor([[0.0], [0.3], [0.99]]))[0].flatten().tolist() == [1, 1, 1]
    assert env.exact_metrics(uniform(env), "total", 1.0, 0.0)["exact_objective"] == 1


def test_tabular_metrics_and_advantages():
    env = Tabular("skewed_bandit")
    probabilities = torch.tensor([[0.25, 0.75], [0.5, 0.5]])
    entropy = -(probabilities[0] * probabilities[0].log()).sum().item()
    assert env.exact_metrics(lambda _: probabilities, "total", 1.0, 0.5) == pytest.approx(
        {"exact_objective": 0.25 + 0.5 * entropy, "optimality_gap": 0.45, "greedy_objective": 0.7}
    )
    advantages = env.exact_advantages(probabilities, "total", 1.0, 0.0)
    torch.testing.assert_close(advantages, torch.tensor([[-1.35, 0.45], [0, 0]]))


def test_metrics_survive_policies_that_never_end_or_have_diverged():
    env = Tabular("CliffWalking-v1")
    assert env.exact_metrics(uniform(env), "total", 1.0, 0.0)["greedy_objective"] == -np.inf
    diverged = env.exact_metrics(lambda s: uniform(env)(s) * np.nan, "total", 1.0, 0.0)
    assert np.isnan(diverged["exact_objective"])


def test_check_refuses_a_criterion_without_meaning():
    with pytest.raises(UserError, match="states 0, 1, 2, 3, 4, 5"):
        Tabular("random").check("total", 1.0)
    with pytest.raises(UserError, match="gamma=1"):
        Tabular("random").check("discounted", 1.0)
    with pytest.raises(UserError, match="with noise"):
        Lqr(NOISY).check("total", 1.0)
    with pytest.raises(UserError, match="horizon=0"):
        Lqr(horizon=0)


@pytest.mark.parametrize(
    ("source", "criterion", "offset"),
    [(NOISY, "discounted", 0.4), (NOISY, "average", 0.4), (None, "total", 0.0)],
)
def test_lqr_returns_average_to_the_exact_objective(source, criterion, offset):
    env = Lqr(source)
    gain = 0.8 * torch.tensor(lqr.optimal(env.system, Criterion(gamma=0.8)).gain).float()

    def policy(states):
        return offset - states @ gain.T

    paid = rewards(env, lambda states, _: policy(states), 4000, 80)
    returns = {"discounted": paid @ 0.8 ** np.arange(80), "total": paid.sum(-1)}
    metrics = env.exact_metrics(policy, criterion, 0.8, 0.0)
    assert_mean(returns.get(criterion, paid[:, 30:].mean(-1)), metrics["exact_objective"])
    assert metrics["optimality_gap"] > 0
    assert (metrics["linear_objective"] > metrics["exact_objective"]) == bool(offset)


@pytest.mark.parametrize("slope", [5.0, np.nan])
def test_an_unstable_gain_scores_minus_infinity(slope):
    metrics = Lqr().exact_metrics(lambda x: slope * x[:, :1], "discounted", 0.95, 0.0)
    assert (metrics["exact_objective"], metrics["optimality_gap"]) == (-np.inf, np.inf)


@pytest.mark.parametrize("name", CRITERIA)
def test_the_deterministic_gradient_is_the_objectives_slope(name):
    system = load("double_integrator" if name == "total" else NOISY).system
    best = lqr.optimal(system, criterion := Criterion(name, 0.8))
    np.testing.assert_allclose(best.gradient, 0, atol=1e-9)
    gain, step = 0.8 * best.gain, 1e-6 * np.random.default_rng(0).normal(size=best.gain.shape)
    at, up, down = (lqr.Regulator(system, gain + s, criterion) for s in (0, step, -step))
    assert (at.gradient * step).sum() == pytest.approx((up.objective - down.objective) / 2, 1e-6)
