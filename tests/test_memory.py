"""Networks with memory."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

import statewise
from support import Command, assert_close, exported, fit, task, train, training, weights

GRU = ["network=gru", "policy.width=8", "critic.width=8"]
LSTM = ["policy._target_=tasks.Lstm", "critic._target_=tasks.Lstm"]
CUE = ["env=cartpole", "env._target_=tasks.Cue", "tuned=false"]
PLAIN = ["normalize.observations=false", "normalize.rewards=false", "entropy.bonus=0"]


def test_the_cell_and_its_gradients_are_pytorchs():
    network = training("env=cartpole", *GRU, "policy.init=uniform").policy.network
    ours, theirs = network.module, nn.GRU(4, 8, batch_first=True)
    own = [x.weight for x in (ours.from_input, ours.from_state)]
    own += [x.bias for x in (ours.from_input, ours.from_state)]
    for expected, weight in zip(theirs.parameters(), own, strict=True):
        expected.data = weight.detach().clone()
    generator = torch.Generator().manual_seed(0)
    seen, state = torch.randn(3, 7, 4, generator=generator), torch.randn(3, 8, generator=generator)
    outputs, states = network.unroll(seen, state, torch.zeros(3, 7, dtype=torch.bool))
    hidden, _ = theirs(seen, state[None])
    assert_close(states.detach(), hidden.detach(), 1e-6)
    found = torch.autograd.grad(outputs.square().sum(), own)
    expected = torch.autograd.grad(ours.head(hidden).square().sum(), list(theirs.parameters()))
    for pair in zip(found, expected, strict=True):
        assert_close(*pair, 1e-6)


@pytest.mark.parametrize("networks", [GRU, LSTM, [*GRU[:2], "critic.shared=true"]], ids=str)
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_memory_spans_rollouts_ends_with_the_episode_and_bootstraps_at_a_time_limit(
    networks, backend
):
    """Episodes last up to 4 steps, and a rollout 6. The weights hardly move."""
    sizes = ["rollout.envs=3", "rollout.steps=6", "update.sequence_steps=3", "update.minibatches=1"]
    settings = ["advantage=td", "gamma=0.9", "optimizer.lr=1e-12", "policy.init=uniform"]
    run = training(*task("Count"), *networks, *PLAIN, *sizes, *settings, f"backend={backend}")
    policy, critic = deepcopy(run.policy.network), deepcopy(run.algorithm.critic)
    critic = getattr(critic, "network", critic)

    @torch.no_grad()
    def after(network, clock):
        """The outputs once it has seen an episode from its start up to this clock."""
        state = torch.zeros(1, network.state_size)
        for seen in range(clock + 1):
            outputs, state = network.step(torch.full((1, 1), float(seen)), state)
        return outputs[0]

    carried = 0
    for _ in range(4):
        (row,) = fit(run, 1)
        assert row["ratio_std"] < 1e-6
        batch = {k: x[0].flatten(0, 1) for k, x in run.learner.minibatcher.batch.items()}
        carried += int((batch["timestep"][::6] > 0).sum())
        for i, clock in enumerate(batch["timestep"].tolist()):
            log_mu = after(policy, clock)[:2].log_softmax(-1)[batch["action"][i, 0]]
            later = 0 if batch["terminated"][i] else after(critic, clock + 1)[-1]
            assert_close(batch["log_mu"][i], log_mu, 1e-5)
            assert_close(batch["target"][i], batch["reward"][i] + 0.9 * later, 1e-5)
    assert carried > 2
    assert run.notes == []


@pytest.mark.parametrize(
    "settings",
    [
        "env=pendulum loss=kl_penalty",
        "env=cartpole loss=hinge recipe=replay replay.sample=1 advantage=q_retrace",
    ],
)
def test_kernels_agree_with_pytorch(settings):
    sizes = ["rollout.envs=3", "rollout.steps=12", "update.sequence_steps=4", "update.epochs=1"]
    common = [*settings.split(), *GRU, *sizes, "update.minibatches=1", "optimizer.eps=1e-4"]
    compiled, eager = (training(*common, f"backend={x}") for x in ("auto", "torch"))
    fit(compiled, 3), fit(eager, 3)
    assert compiled.notes == []
    assert_close(weights(compiled), weights(eager), 1e-4)


@pytest.mark.parametrize("networks", [GRU, LSTM], ids=["gru", "own"])
def test_it_learns_what_needs_memory_and_stored_policies_carry_the_state(tmp_path, networks):
    settings = ["generations=40", "update.epochs=4", "optimizer.lr=0.02", "update.sequence_steps=4"]
    (run,) = train(tmp_path, *CUE, *networks, *settings)
    assert run.result()["score"] == 1
    policy, onnx = statewise.load_policy(run.path), exported(run)
    state = None
    for seen in ([[1, 0], [-1, 0], [1, 0]], *([[0, x / 4]] * 3 for x in (1, 2, 3))):
        before, (actions, state) = state, policy(seen, state=state)
        before = np.zeros_like(state) if before is None else before
        outputs = onnx({"observation": np.float32(seen), "state": before})
        assert_close(outputs["next_state"], state, 1e-5)
    assert actions.tolist() == outputs["action"].tolist() == [1, 0, 1]
    assert "Score: 1.00," in Command("play", run.path).succeed()
    with pytest.raises(statewise.UserError, match="state is shaped"):
        policy([[0, 0]], state=state)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("network=gru rollout.steps=127", "divides only into sequences of 1"),
        ("network=gru eval.labels=true", "eval.labels cannot be measured with memory"),
        ("policy._target_=tasks.Forgetful", r"returns \(outputs, state\)"),
        ("policy._target_=tasks.Lstm loss=pqn", "loss=pqn cannot use a network with memory"),
        ("update.sequence_steps=8", "no effect: no network has memory"),
    ],
)
def test_what_would_be_wrong_is_refused(here, settings, words):
    with pytest.raises(statewise.UserError, match=words):
        statewise.train(["env=cartpole", *settings.split()])
