"""`env=tokens`, and the transformer."""

import numpy as np
import pytest
import torch

import statewise
from statewise.envs.token_tasks import TASKS, Add
from statewise.envs.tokens import TokenSimulators, layout_of_task, make_task
from support import Command, assert_close, exported, spec, train, training


@pytest.mark.parametrize(
    ("name", "answer"), [("copy", [2, 0, 1]), ("reverse", [1, 0, 2]), ("sort", [0, 1, 2])]
)
def test_the_rewards(name, answer):
    exact, each = (TASKS[name](3, 5, kind) for kind in ("exact", "per_token"))
    tries = [answer, answer[:2], [*answer, 0], [answer[1], *answer[1:]], []]
    assert [exact.reward([2, 0, 1], x) for x in tries] == [1, 0, 0, 0, 0]
    assert [each.reward([2, 0, 1], x) for x in tries] == [1, 2 / 4, 3 / 4, 3 / 4, 0]
    rng = np.random.default_rng(0)
    assert {len(each.prompt(rng)) for _ in range(100)} == {1, 2, 3, 4, 5}


def test_sums_are_right():
    task, rng = Add(10, 8, "exact"), np.random.default_rng(0)
    for prompt in (task.prompt(rng) for _ in range(200)):
        plus = prompt.index(10)
        parts = prompt[:plus], prompt[plus + 1 :], task.solve(prompt)
        first, second, total = (int("".join(map(str, x[::-1]))) for x in parts)
        assert first + second == total and len(prompt) <= 8


def test_the_policy_reads_the_prompt_and_then_sees_what_it_wrote():
    settings = spec("env=tokens", "env.kwargs.symbols=3", "env.kwargs.length=3").env
    envs = TokenSimulators(settings, layout_of_task(make_task(settings)), copies=3)
    envs._begin([[2, 1], [0], [1, 1, 0]])
    plans, seen, paid = [[1, 2, 3], [0, 0, 0, 0], [3]], [[], [], []], np.zeros(3)
    for _ in range(7):
        for index in np.flatnonzero(envs.terminated == 0):
            token, mask = np.split(envs.observation[index], 2)
            seen[index].append(int(token.argmax()))
            envs.action[index] = plans[index].pop(0) if mask.all() else mask.argmax()
        envs.step()
        paid += envs.reward
    assert seen == [[2, 1, 3, 1, 2], [0, 3, 0, 0, 0], [1, 1, 0, 3]]
    assert (envs.answers, paid.tolist()) == ([[1, 2], [0, 0, 0, 0], []], [1, 0.5, 0])
    assert envs.terminated.all()


@pytest.mark.parametrize("width", [8, 40])
def test_acting_with_the_cache_equals_a_causal_pass(width):
    network = training("env=tokens", f"policy.width={width}", "policy.init=uniform").policy.network
    seen = torch.randn(3, 15, 5, generator=torch.Generator().manual_seed(0))
    whole, state = network.attend(seen).detach(), torch.zeros(3, network.state_size)
    for t in range(15):
        outputs, state = network.step(seen[:, t], state)
        assert_close(outputs.detach(), whole[:, t], 1e-5)
    seen[:, 0] += 1
    assert (network.attend(seen)[:, -1] - whole[:, -1]).abs().min() > 1e-5


def test_a_users_task_is_learned_played_and_exported(tmp_path):
    settings = ["env.kwargs.task=tasks.First", "env.kwargs.length=3", "env.kwargs.symbols=2"]
    settings += ["policy.width=16", "policy.depth=1", "rollout.envs=32", "entropy.bonus=0.2"]
    # Now and then a seed settles on one answer for every prompt.
    runs = train(
        tmp_path,
        "env=tokens",
        "loss=grpo",
        *settings,
        "generations=200",
        "seed=0,1,2",
        "optimizer.lr=3e-3",
    )
    run = max(runs, key=lambda run: run.result()["score"])
    assert (run.result()["score"], run.result()["notes"]) == (1, [])
    assert run.spec().env.digest
    assert "[1, 1, 1] -> [1" in Command("play", run.path).succeed()
    onnx, state = exported(run), np.zeros((2, run.policy().state_size), np.float32)
    for tokens in ([0, 1], [1, 0], [1, 0], [2, 2]):
        inputs = {"observation": np.array(tokens), "action_mask": np.ones((2, 3), bool)}
        action, state = onnx(inputs | {"state": state}).values()
    assert action.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("env.kwargs.task=revers", "Did you mean 'reverse'"),
        ("env.kwargs.reward=dense", "env.kwargs.reward=dense"),
        ("env.kwargs.length=0", "env.kwargs.length should be a whole number"),
        ("env.kwargs.task=tasks.First env.kwargs.length=2", "A prompt is a list of at most 2"),
        ("env.kwargs.task=tasks.First env.kwargs.prize=2", "should be from 0 to 1, and it was 2"),
        ("env.kwargs.task=os.system", "not a subclass"),
    ],
)
def test_a_task_that_cannot_be_right_is_refused(here, overrides, words):
    with pytest.raises(statewise.UserError, match=words):
        statewise.train(["env=tokens", *overrides.split()])
    assert list(here.iterdir()) == []
