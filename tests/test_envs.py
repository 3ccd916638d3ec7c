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
from statewise.networks.features import encode
from statewise.networks.spaces import Layout
from support import Command, assert_close, fit, idea, toy, train, training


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
    run = training(*toy("Toy", "env.kwargs.length=4", wrapper, "rollout.steps=8"))
    assert fit(run, 1)[0]["episode_length"] == 4
    assert run.rollout.recorded["reward"].unique().tolist() == [0.5]


def test_replay_works_with_episodes_of_any_length():
    settings = ["recipe=replay", "env.kwargs.length=7", "rollout.steps=5", "rollout.envs=1"]
    run = training(*toy("Clock", *settings))
    fit(run, 3)
    stored = {name: field[:3].ravel().tolist() for name, field in run.replay.stored.items()}
    assert stored["observation"] == stored["timestep"] == [t % 7 for t in range(15)]
    assert stored["next_observation"] == [t % 7 + 1 for t in range(15)]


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
    pytest.importorskip("Box2D" if env == "lunar_lander" else "mujoco")
    settings = [f"env={env}", "rollout.envs=2", "rollout.steps=70", "update.epochs=1"]
    straight, restored = (training(*settings, "backend=torch") for _ in range(2))
    fit(straight, 2)
    restored.restore(straight.save())
    assert fit(straight, 1)[0]["value_loss"] == fit(restored, 1)[0]["value_loss"]
    assert restored.notes == []


@pytest.mark.parametrize(
    ("low", "high", "best", "dtype"),
    [(15, 30, 21, "float32"), (-1e-4, 3e-4, 0, "float32"), (0.1, 0.7, 0.1, "float64")],
)
def test_any_action_bounds_are_learned_within_and_exported(tmp_path, low, high, best, dtype):
    kwargs = f"env.kwargs={{low:{low},high:{high},best:{best},dtype:{dtype}}}"
    small = ["policy.width=8", "critic.width=8", "optimizer.lr=0.01", "generations=25", "gamma=0"]
    (run,) = train(tmp_path, *idea("Dial", kwargs, *small, "rollout.steps=32", "eval.every=25"))
    assert run.result()["score"] > -5 * 0.03 * (high - low)  # The environment asserts its bounds.
    main(["export", str(run.path)])
    seen = np.ones((1, 1), np.float32)
    session = onnxruntime.InferenceSession(run.path / "policy.onnx")
    space = gymnasium.spaces.Box(low, high, (1,), dtype)
    for actions in (
        statewise.load_policy(run.path)(seen),
        *session.run(None, {"observation": seen}),
    ):
        assert actions[0] in space
        assert abs(actions.item() - best) < 0.03 * (high - low)


@pytest.mark.parametrize("loss", ["ppo", "dpg"])
def test_the_largest_float_as_a_bound_stands_for_none(loss):
    largest = float(np.finfo(np.float32).max)
    kwargs = f"env.kwargs={{low:{-largest},high:{largest},best:1}}"
    run = training(*idea("Dial", kwargs, f"loss={loss}", "rollout.steps=4", "backend=torch"))
    fit(run, 2)
    assert run.evaluate()["eval_return"] > -50


@pytest.mark.parametrize(("offset", "unit"), [(0, 1e-6), (0, 1e-25), (100, 1e-2), (0, 1e25)])
def test_observations_of_any_scale_are_learned_from(offset, unit):
    settings = [f"env.kwargs={{offset:{offset},unit:{unit}}}", "loss=ppo", "rollout.steps=32"]
    run = training(*idea("Signal", *settings, "policy.width=8", "critic.width=8", "generations=10"))
    fit(run)
    assert run.evaluate()["eval_return"] == 5


def test_a_tensor_environments_observation_outside_its_space_is_named():
    run = training("env=cartpole", "env._target_=ideas.Wanders", "backend=torch")
    with pytest.raises(statewise.UserError, match="outside its Discrete space at step 3 "):
        fit(run, 1)


def test_numbers_in_the_last_info_become_columns(tmp_path):
    (run,) = train(tmp_path, *idea("Informs", "generations=1", "rollout.steps=10", "backend=torch"))
    (row,) = run.metrics()
    assert row["is_success"] == row["eval_is_success"] == 1
    assert (row["return"], row["info_return"], row["eval_info_return"]) == (5, -7, -7)
    assert "name" not in row


def test_the_score_is_the_return_beneath_the_wrappers(tmp_path):
    wrapper = "env.wrappers=[{_target_:gymnasium.wrappers.ClipReward,max_reward:0.5}]"
    (run,) = train(tmp_path, *toy("Toy", wrapper, "generations=1", "backend=torch"))
    assert run.result()["score"] == run.metrics()[0]["return"] == 5


def test_copies_that_turn_out_to_share_a_variable_are_trained_again_apart(here):
    settings = ["generations=1", "rollout.envs=1", "rollout.steps=4", "backend=torch"]
    output = Command("train", *idea("LateWorld", *settings), "output_dir=out").succeed()
    assert "training began again" in output
    assert statewise.load_runs("out").score.tolist() == [6]


def test_a_feature_that_float32_cannot_resolve_is_named(tmp_path):
    with pytest.warns(UserWarning, match="float32"):
        train(tmp_path, *idea("Timestamped", "generations=1", "rollout.steps=4", "backend=torch"))
