"""Images: which arrays are taken for them, their bytes, and the networks that see them."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.nn import functional

import statewise
import tasks
from statewise.envs.observations import empty_rows, observation_writer
from statewise.networks.features import unpack
from statewise.networks.spaces import Layout
from support import assert_close, exported, fit, task, train, training, weights

SMALL = ["policy.width=8", "rollout.envs=2", "rollout.steps=8", "update.minibatches=2"]


@pytest.mark.parametrize(
    ("shape", "dtype", "sides"),
    [
        *(((84, 84, 3), "uint8", [84, 84]), ((4, 84, 84), "uint8", [84, 84])),
        *(((210, 160, 3), "uint8", [210, 160]), ((3, 60, 80), "float32", [60, 80])),
        *(((4, 30, 40, 3), "uint8", [30, 40]), ((7, 7, 20), "bool", [7, 7])),
        *(((17, 9, 9), "float32", [9, 9]), ((12, 12), "uint8", [12, 12])),
        *(((4, 128), "uint8", None), ((8, 17), "float32", None), ((2, 3, 4), "float32", None)),
    ],
)
def test_which_arrays_are_images(shape, dtype, sides):
    space = spaces.Box(0, 255 if dtype == "uint8" else 1, shape, np.dtype(dtype))
    (leaf,) = Layout.of(space, spaces.Discrete(2)).seen_by("auto").observation
    assert (leaf.sides if leaf.image else None) == sides


@pytest.mark.parametrize("shape", [(3, 8, 8), (8, 8, 3), (8, 8), (2, 8, 8, 3)])
def test_the_network_is_a_plain_convolution_of_the_image(shape):
    settings = [
        f"env.kwargs.shape={list(shape)}",
        "policy.convolutions=[[5,3,2]]",
        "policy.depth=0",
    ]
    run = training(*task("Spot"), *settings, "normalize.observations=false")
    images = torch.randint(256, (6, *shape), generator=torch.Generator().manual_seed(0))
    planes = images.movedim(-1, -3) if shape[-1] == 3 else images
    kernel, bias, *last = run.policy.parameters()
    hidden = functional.conv2d(planes.reshape(6, -1, 8, 8) / 255, kernel, bias, stride=2).relu()
    expected = functional.linear(hidden.permute(0, 2, 3, 1).flatten(1), *last)
    found = run.policy.network(run.policy.normalizer(images.byte().flatten(1)))
    assert_close(100 * found.detach(), 100 * expected.detach(), 1e-5)


def test_a_dict_with_an_image_is_stored_as_bytes_and_loses_nothing():
    space = tasks.Spot(nested=True).observation_space
    layout = Layout.of(space, spaces.Discrete(2)).seen_by("auto")
    space.seed(0)
    samples, rows = [space.sample() for _ in range(9)], empty_rows(layout, 9)
    for row, sample in zip(rows, samples, strict=True):
        observation_writer(layout)(row, sample)
    assert rows.nbytes == 9 * (192 + 4 * 5)
    for features, sample in zip(unpack(layout, torch.from_numpy(rows)), samples, strict=True):
        parts = {"image": sample["image"].ravel() * np.float32(1 / 255), "level": sample["level"]}
        parts["kind"] = np.eye(3)[sample["kind"]]
        assert features.tolist() == np.concatenate([parts[key] for key in space]).tolist()


def test_the_pixels_of_a_channel_share_their_statistics():
    run = training(*task("Spot"), *SMALL, "env.kwargs.shape=[8,8,3]", "backend=torch")
    fit(run, 2)
    assert_close(run.policy.normalizer.shift, np.full(192, 1 / 64), 1e-6)
    assert_close(run.policy.normalizer.scale, np.full(192, 64 / 63**0.5), 1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        "loss=ppo critic.shared=true policy.layer_norm=true",
        "network=gru critic.width=8 update.sequence_steps=2 recipe=replay replay.sample=1",
        "loss=sac critic.width=8 env.kwargs.continuous=true replay.warmup=0 replay.sample=4",
    ],
)
def test_kernels_agree_with_pytorch_on_an_image_in_a_dict(settings):
    common = [*task("Spot"), "env.kwargs.nested=true", *SMALL, *settings.split()]
    compiled, eager = (
        training(*common, "optimizer.eps=1e-4", f"backend={x}") for x in ("auto", "torch")
    )
    fit(compiled, 2), fit(eager, 2)
    assert compiled.notes == []
    assert_close(weights(compiled), weights(eager), 1e-4)


def test_a_shared_critic_moves_the_policys_trunk_and_adds_only_its_output():
    shared, apart = (training("env=cartpole", f"critic.shared={x}") for x in ("true", "false"))
    assert len(weights(shared)) == sum(x.numel() for x in apart.policy.parameters()) + 65
    seen = torch.ones(1, 4)
    shared.algorithm.critic(seen).backward()
    first, *_, last = shared.policy.network.module
    assert first.weight.grad.any()
    assert last.weight.grad.any(1).tolist() == [False, False, True]
    assert shared.policy(seen).logits.shape == (1, 1, 2)


@pytest.mark.parametrize(
    "settings",
    [
        "loss=ppo critic.shared=true env.kwargs.nested=true total_steps=3000 optimizer.lr=3e-3",
        "loss=dqn env.kwargs.dtype=bool env.kwargs.shape=[8,8,2] total_steps=2000 policy.width=32",
    ],
)
def test_it_learns_from_pixels_and_the_stored_policy_sees_them_alike(tmp_path, settings):
    (run,) = train(tmp_path, *task("Spot"), *settings.split(), "gamma=0.1", "eval.every=99")
    assert run.result()["score"] >= 9
    env = gymnasium.make_vec("Spot-v0", 50, **run.spec().env.kwargs)
    seen, _ = env.reset(seed=0)
    actions = statewise.load_policy(run.path)(seen)
    assert env.step(actions)[1].mean() >= 0.9
    if isinstance(seen, dict):
        inputs = {f"observation.{k}": x if k == "kind" else np.float32(x) for k, x in seen.items()}
        assert (exported(run)(inputs)["action"] == actions).all()


def test_a_users_module_gets_the_image_in_its_own_shape_from_0_to_1():
    settings = ["policy._target_=tasks.Watcher", "normalize.observations=false", "backend=torch"]
    run = training(*task("Spot"), "env.kwargs.shape=[8,8,3]", *settings)
    run.policy(run.policy.normalizer(run.vector_env.observe()))
    assert run.policy.network.module.brightest.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("policy.convolutions=[[4,9,1]]", "a kernel of 9, where the image is down to 8 x 8"),
        ("policy.convolutions=[[4,3]]", r"should list layers as \[filters, kernel, stride\]"),
        ("network=mlp policy.convolutions=[[4,3,1]]", "no effect: the observation has no image"),
        ("env.kwargs.lie=scale", "has the value 0.85, and its observation_space holds uint8"),
        ("env.kwargs.lie=order", r"shaped \(8, 8, 3\), and its observation_space is shaped"),
        ("critic.shared=true critic.width=9", "the critic is the policy's network"),
    ],
)
def test_what_would_be_wrong_is_refused_before_training(here, settings, words):
    with pytest.raises(statewise.UserError, match=words):
        statewise.train([*task("Spot"), *settings.split()])
    assert list(here.iterdir()) == []


def test_atari_learns_from_clipped_rewards_and_is_scored_without(tmp_path):
    settings = ["env.id=ALE/Asterix-v5", "rollout.envs=1", "rollout.steps=120", "generations=1"]
    run = training("env=atari", *settings, "policy.width=4", "policy.convolutions=[[2,8,8]]")
    run.rollout.gather(run.streams)
    steps = run.rollout.trajectories()
    assert (steps.observation.dtype, steps.observation.shape[-1]) == (torch.uint8, 4 * 84 * 84)
    assert steps.reward.max() == 1
    assert run.vector_env.take_endings(True).unshaped_returns == [50 * steps.reward.sum()]


def test_large_images_go_in_parts_with_the_same_result(monkeypatch):
    settings = [*task("Spot"), *SMALL, "loss=ppo", "optimizer.eps=1e-4"]
    whole = training(*settings)
    fit(whole, 2)
    monkeypatch.setattr("statewise.networks.convolutions.FEATURES_AT_ONCE", 600)
    for module in ("backends.eager", "training.learner"):
        monkeypatch.setattr(f"statewise.{module}.MOST_PIXELS", 1000)
    in_parts = training(*settings)
    fit(in_parts, 2)
    assert in_parts.learner.minibatcher.one_by_one
    assert in_parts.notes == []
    assert_close(weights(in_parts), weights(whole), 1e-4)
