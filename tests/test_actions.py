"""Action masks, and actions in a Dict or Tuple."""

import gymnasium
import numpy as np
import pytest
import torch
from torch import distributions

import statewise
import tasks
from statewise.errors import EnvError
from statewise.networks.distributions import Categorical, Gaussian, Mixed
from support import Command, assert_close, exported, fit, task, train, training

QUICK = ["total_steps=2500", "policy.width=8", "optimizer.lr=0.01", "gamma=0.1", "eval.every=4"]


@pytest.mark.parametrize(
    "settings",
    [
        "env.kwargs.where=info loss=kl_penalty entropy.bonus=0.01 eval.sample=true",
        "env.kwargs.where=method loss=dqn",
        "env.kwargs.where=observation loss=pqn",
        "env.kwargs.where=method advantage=q_retrace network=gru update.sequence_steps=2",
        "env.kwargs.where=method env=vector",
        "env.kwargs.where=info env=vector env.kwargs.vector_kwargs.autoreset_mode=SameStep",
    ],
)
def test_a_masked_action_is_never_taken(tmp_path, settings):
    (run,) = train(tmp_path, *task("Doors"), *QUICK, *settings.split())
    assert run.result()["status"] == "finished"
    assert max(row.get("eval_return", 0) for row in run.metrics()) == 5
    assert run.result()["notes"] == []
    assert "Score: " in Command("play", run.path).succeed()


def test_stored_and_exported_policies_keep_to_the_mask(tmp_path):
    (run,) = train(tmp_path, *task("Doors"), "generations=1", "network=gru", "rollout.steps=4")
    policy, onnx = statewise.load_policy(run.path), exported(run)
    envs = gymnasium.make_vec("Doors-v0", 50)
    seen, info = envs.reset(seed=0)
    for sample in (True, True, False):
        actions, state = policy(seen, sample=sample, mask=info["action_mask"])
        seen, *_, info = envs.step(actions)
    inputs = {"observation": seen, "action_mask": info["action_mask"] > 0, "state": state}
    actions = onnx(inputs)["action"]
    assert len(set(actions)) > 1
    envs.step(actions)
    with pytest.raises(statewise.UserError, match=r"Give it mask=, shaped \(50, 5\)"):
        policy(seen)
    with pytest.raises(statewise.UserError, match="allows no action"):
        policy(seen, mask=np.zeros((50, 5)))


def test_the_metrics_are_those_of_the_allowed_actions():
    (row,) = fit(training(*task("Doors"), "optimizer.lr=1e-9", "backend=torch"), 1)
    assert row["entropy"] == pytest.approx(np.log(2), abs=1e-3)


def test_q_learning_bootstraps_from_the_best_allowed_action():
    run = training(*task("Doors"), "loss=pqn", "policy.depth=0")
    run.policy.network.module[0].bias.data = torch.arange(5.0)
    assert run.algorithm.value(torch.tensor([[0.0, 1, 0, 1, 0, 0]])).tolist() == [2]


def test_a_tensor_environment_can_give_masks(tmp_path):
    (run,) = train(tmp_path, "env=cartpole", "env._target_=tasks.TensorDoors", "generations=2")
    assert (run.result()["score"], run.result()["notes"]) == (5, [])
    Command("play", run.path).succeed()


@pytest.mark.parametrize(
    ("wrong", "words"),
    [("short", "has 4 values, and there are 5"), ("none", "allows no action"), ("add", "hold 1")],
)
def test_a_mask_that_cannot_be_right_is_refused(here, wrong, words):
    with pytest.raises(statewise.UserError, match=words):
        statewise.train([*task("Doors"), f"env.kwargs.wrong={wrong}"])


def test_a_mask_is_never_dropped_in_silence(here):
    flattened = [
        "env.kwargs.where=observation",
        "env.wrappers=[gymnasium.wrappers.FlattenObservation]",
    ]
    with pytest.raises(EnvError, match="gave none when it was checked"):
        fit(training(*task("Late"), "rollout.envs=1", "rollout.steps=950", "backend=torch"), 1)
    with pytest.raises(statewise.UserError, match="A wrapper hides"):
        statewise.train([*task("Doors"), *flattened])


def test_masks_can_be_switched_off():
    taxi = ["env=gym", "env.id=" + max(x for x in gymnasium.registry if x.startswith("Taxi"))]
    rows = [fit(training(*taxi, f"policy.masks={x}", "backend=torch"), 1)[0] for x in (True, False)]
    assert rows[0]["entropy"] < np.log(4) < rows[1]["entropy"]


@pytest.mark.parametrize("seed", range(5))
def test_a_masked_and_mixed_distribution_is_that_of_its_allowed_parts(seed):
    generator = torch.Generator().manual_seed(seed)
    mask = torch.tensor([0, 1, 0, 1, 0, 1, 1]).bool()

    def both():
        numbers = torch.randn(11, generator=generator, requires_grad=True)
        logits, mean, log_std = numbers.split([7, 2, 2])
        ours = Mixed(Categorical.of(logits, [5, 2], mask), Gaussian(mean, log_std.exp(), log_std))
        parts = [distributions.Categorical(logits=x) for x in logits[mask].split(2)]
        return numbers, ours, [*parts, distributions.Normal(mean, log_std.exp())]

    (numbers, pi, plain_pi), (_, mu, plain_mu) = both(), both()
    action, plain_action = torch.tensor([3, 0, 0.3, -2]), [1, 0, [0.3, -2]]
    pairs = [
        (pi.entropy(), [x.entropy() for x in plain_pi]),
        (pi.kl_from(mu.parameters()), map(distributions.kl_divergence, plain_mu, plain_pi)),
        (
            pi.log_prob(action),
            map(lambda x, a: x.log_prob(torch.tensor(a)), plain_pi, plain_action),
        ),
    ]
    for ours, parts in pairs:
        theirs = sum(x.sum() for x in parts)
        assert_close(ours.detach(), theirs.detach(), 1e-5)
        slopes = (torch.autograd.grad(x, numbers, retain_graph=True)[0] for x in (ours, theirs))
        assert_close(*slopes, 1e-5)
    for extreme in (0, 1 - 2**-24):
        assert pi.sample(torch.full([4], extreme))[0] in (1, 3)
        assert pi.choices.epsilon_greedy(torch.tensor(1.0), torch.full([2], extreme))[0] in (1, 3)


@pytest.mark.parametrize(("env", "icy"), [("gym", True), ("vector", False)])
def test_every_part_of_a_nested_action_is_learned(tmp_path, env, icy):
    settings = [f"env={env}", f"env.kwargs.icy={icy}", "total_steps=12_000", "optimizer.lr=0.01"]
    (run,) = train(tmp_path, *task("Cockpit"), *settings, "loss=ppo", "policy.depth=0")
    inputs = {"observation": np.ones((1, 1), np.float32)}
    mask = np.array([[1, 1, 0, 1, 1, 1, 1]], bool) if icy else None
    action = statewise.load_policy(run.path)(inputs["observation"], mask=mask)
    assert gymnasium.vector.utils.batch_space(tasks.Cockpit().action_space, 1).contains(action)
    assert (action["pedals"][1], action["lights"].tolist()) == ([0 if icy else 1], [[1, 0]])
    assert action["pedals"][0] > 6
    assert_close(action["wheel"], [[3, 3]], 0.1)
    if icy:
        outputs = exported(run)(inputs | {"action_mask": mask})
        assert list(outputs) == [f"action.{x}" for x in ("wheel", "pedals.0", "pedals.1", "lights")]
        assert_close(outputs["action.wheel"], action["wheel"], 1e-5)
        assert outputs["action.pedals.0"] == action["pedals"][0]
    Command("play", run.path).succeed()
