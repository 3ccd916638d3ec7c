"""Tensor environments against their definitions, and Gymnasium's spaces end to end."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from gymnasium.vector.utils import batch_space

import statewise
import toys
from statewise.cli.main import main
from statewise.envs.classic import Acrobot, CartPole, Pendulum
from statewise.envs.rocket_car import RocketCar
from statewise.networks.spaces import Layout, encode
from support import assert_close, fit, population, toy, train


@pytest.mark.parametrize("kind", [CartPole, Pendulum, Acrobot])
def test_each_step_equals_gymnasiums(kind):
    ours, theirs = kind(), gymnasium.make(kind.gymnasium_id)
    assert ours.max_steps == theirs.spec.max_episode_steps
    assert ours.action_space == theirs.action_space
    theirs.action_space.seed(0)
    theirs.reset(seed=0)
    terminations = 0
    for step in range(1500):
        if kind is Acrobot and step % 30 == 0:  # Random torque alone would rarely reach the goal.
            theirs.unwrapped.state = np.random.default_rng(step).uniform(-2, 2, 4) * [1, 1, 3, 6]
        state, action = torch.tensor(np.array(theirs.unwrapped.state)), theirs.action_space.sample()
        seen, reward, terminated, truncated, _ = theirs.step(action)
        outcome = ours.step(state.double(), torch.tensor(np.ravel(action)).double(), torch.zeros(0))
        assert_close(outcome[0], theirs.unwrapped.state, 2e-5)
        assert_close(outcome[1], seen, 2e-5)
        assert_close(outcome[2], reward, 1e-5)
        assert bool(outcome[3]) == terminated
        terminations += terminated
        if terminated or truncated:
            theirs.reset()
    assert (terminations > 0) == ours.terminates

    starts = [(theirs.reset(), np.array(theirs.unwrapped.state))[1] for _ in range(2000)]
    for extreme, noise in ((np.min, 0.0), (np.max, 1.0)):
        state, _ = ours.reset(torch.full([ours.reset_noise], noise))
        np.testing.assert_allclose(state, extreme(starts, 0), rtol=0.02)


@pytest.mark.parametrize(
    ("controller", "expected"),
    [(lambda x, v: 0 * x, 284.34), (lambda x, v: -torch.sign(x + v * v.abs() / 20), 39.44)],
)
def test_the_car_has_the_known_costs_on_its_grid(controller, expected):
    car, cost = RocketCar(), 0
    state, _ = car.reset(car.evaluation_noise().double())
    for _ in range(car.max_steps):
        state, _, reward, _ = car.step(state, controller(*state.T)[:, None], None)
        cost += 1 - reward.mean()
    assert float(cost) == pytest.approx(expected, abs=0.006)


def test_the_car_passes_gymnasiums_checker():
    env = gymnasium.make("statewise:RocketCar-v0")
    check_env(env.unwrapped)
    env.reset(seed=0)
    assert [env.step(np.ones(1, np.float32))[3] for _ in range(200)] == [False] * 199 + [True]


def test_our_encoding_is_gymnasiums():
    toys.NESTED.seed(0)
    leaves = Layout.of(toys.NESTED, toys.SPACES["discrete"]).observation
    for sample in (toys.NESTED.sample() for _ in range(20)):
        parts = {"box": sample["box"], "dice": sample["dice"]}
        arrays = [parts.get(leaf.path[0], sample["pair"][leaf.path[-1] == 1]) for leaf in leaves]
        ours = encode(leaves, [torch.tensor(np.ravel(array)) for array in arrays])
        assert_close(ours, gymnasium.spaces.flatten(toys.NESTED, sample), 0)


@pytest.mark.parametrize(
    ("action", "best"), [("matrix", 4), ("whole", 6), ("dice", 3), ("bits", 3)]
)
def test_each_kind_of_action_is_learned_from_nested_observations(tmp_path, action, best):
    settings = ["env.kwargs.observation=nested", f"env.kwargs.action={action}", "loss=ppo"]
    settings += ["optimizer.lr=0.02", "generations=20", "rollout.steps=20", "eval.every=20"]
    (run,) = train(tmp_path, *toy("Spaces", *settings, "policy.width=8", "gamma=0"))
    assert run.result()["score"] == pytest.approx(5 * best, rel=0.05)
    batch = batch_space(toys.NESTED, 7).sample()
    actions = statewise.load_policy(run.path)(batch)
    assert actions in batch_space(toys.SPACES[action], 7)
    if action == "dice":
        main(["export", str(run.path)])
        session = onnxruntime.InferenceSession(run.path / "policy.onnx")
        inputs = {
            "observation.box": batch["box"],
            "observation.dice": batch["dice"],
            "observation.pair.0": batch["pair"][0],
            "observation.pair.1": batch["pair"][1].astype(np.float32),
        }
        assert (session.run(None, inputs)[0] == actions).all()


def test_wrappers_and_keyword_arguments_reach_the_environment():
    wrapper = "env.wrappers=[{_target_:gymnasium.wrappers.ClipReward,max_reward:0.5}]"
    members = population(*toy("Toy", "env.kwargs.length=4", wrapper, "rollout.steps=8"))
    assert fit(members, 1)[0]["return"] == 2


def test_replay_works_with_episodes_of_any_length():
    settings = ["recipe=replay", "env.kwargs.length=7", "rollout.steps=5", "rollout.envs=1"]
    members = population(*toy("Clock", *settings))
    fit(members, 3)
    stored = members.replay.stored
    assert stored.observations[0, :3].ravel().tolist() == [t % 7 for t in range(15)]
    assert stored.facts[0, :3, :, -1].ravel().tolist() == [t % 7 for t in range(15)]
    assert stored.reached[0, :3].ravel().tolist() == [t % 7 + 1 for t in range(15)]


def test_a_nan_from_the_environment_fails_that_run_alone_and_names_the_step(tmp_path):
    settings = [
        "env.kwargs.fault=not_a_number",
        "rollout.envs=1",
        "rollout.steps=64",
        "generations=3",
    ]
    results = [run.result() for run in train(tmp_path, *toy("Faulty", *settings, "seed=range(4)"))]
    assert {result["status"] for result in results} == {"finished", "failed"}
    for result in results:
        assert (
            result["status"] == "finished" or "NaN or an infinity at step 100 " in result["error"]
        )


def test_an_endless_evaluation_is_cut_and_says_so(tmp_path, capsys):
    settings = ["env.kwargs.length=99999", "eval.max_steps=70", "generations=1", "rollout.steps=8"]
    (run,) = train(tmp_path, *toy("Toy", *settings))
    assert run.result()["score"] == 70
    assert "eval.max_steps=70" in capsys.readouterr().out


@pytest.mark.parametrize("env", ["lunar_lander", "hopper"])
def test_the_simulators_are_restored_mid_episode(env):
    settings = [f"env={env}", "rollout.envs=2", "rollout.steps=70", "update.epochs=1"]
    straight, restored = (population(*settings, "eval.episodes=1") for _ in range(2))
    fit(straight, 2)
    assert restored.restore(0, straight.save(0))
    assert fit(straight, 1)[0]["value_loss"] == fit(restored, 1)[0]["value_loss"]


def test_an_observation_of_the_wrong_size_is_never_spread_over_the_features():
    members = population(*toy("Sloppy", "env.kwargs.fault=short_later", "rollout.steps=8"))
    fit(members, 1)
    assert "1 features" in members.failures[0]
