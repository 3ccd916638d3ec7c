"""Groups, and the objectives of language-model training."""

from copy import deepcopy

import numpy as np
import pytest
import torch

import statewise
from statewise import objectives
from statewise.advantages import Steps, group
from statewise.rows import Episodes
from support import assert_close, fit, gradient, spec, task, train, training, weights

TOKENS = ["env=tokens", "env.kwargs.length=4", "env.kwargs.symbols=2", "policy.width=16"]
TOKENS += ["rollout.envs=12", "rollout.group_size=4", "update.minibatches=1", "policy.depth=1"]


def clipped(ratio, advantage, low, high):
    return -min(ratio * advantage, ratio.clamp(1 - low, 1 + high) * advantage)


def plain_loss(name, episodes, beta, longest):
    """One episode and one token at a time. Each episode has its tokens' numbers, and a return."""
    returns, sums, means = np.reshape([x["return"] for x in episodes], (-1, 4)), [], []
    for index, episode in enumerate(episodes):
        own, others = episode["return"], np.delete(returns[index // 4], index % 4)
        lead = own - returns[index // 4].mean()
        z = lead / (returns[index // 4].std(ddof=1) + 1e-4)
        ratios, losses = (episode["log_pi"] - episode["log_mu"]).exp(), []
        for ratio, log_pi, log_first in zip(
            ratios, episode["log_pi"], episode["log_first"], strict=True
        ):
            tau = 1 if z > 0 else 1.05
            loss = {
                "grpo": clipped(ratio, z, 0.2, 0.2),
                "dr_grpo": clipped(ratio, lead, 0.2, 0.2),
                "dapo": clipped(ratio, z, 0.2, 0.28),
                "gspo": clipped(ratios.prod() ** (1 / len(ratios)), z, 3e-4, 4e-4),
                "cispo": -min(ratio.item(), 1.1) * z * log_pi,
                "sapo": -z * 4 / tau / (1 + (tau * (1 - ratio)).exp()),
                "rloo": clipped(ratios.prod(), own - others.mean(), 0.2, 0.2),
                "weighted_hinge": abs(z) * max(0.2 - np.sign(z) * ratio.log(), 0 * ratio),
            }[name]
            losses.append(loss + beta * ((log_first - log_pi).exp() - (log_first - log_pi) - 1))
        sums.append(sum(losses))
        means.append(sum(losses) / len(losses))
    if name == "dr_grpo":
        return sum(sums) / (len(episodes) * longest)
    if name in ("dapo", "cispo", "weighted_hinge"):
        return sum(sums) / sum(len(x["log_pi"]) for x in episodes)
    return sum(means) / len(episodes)


def token_by_token(policy, steps, index):
    """log pi of each token of the answer, by acting with the cache."""
    state, found = torch.zeros(1, policy.network.state_size), []
    for t in range(int(steps.alive[index].sum())):
        pi, state = policy.step(steps.observation[index, t : t + 1], state)
        if steps.observation[index, t, -3:].all():
            found.append(pi.log_prob(steps.action[index, t : t + 1])[0])
    return torch.stack(found)


def shake(policy, seed):
    generator = torch.Generator().manual_seed(seed)
    for weight in policy.parameters():
        weight.detach().add_(0.03 * torch.randn(weight.shape, generator=generator))


@pytest.mark.parametrize(
    ("name", "beta", "backend"),
    [
        *(("grpo", 0.3, "auto"), ("gspo", 0, "auto"), ("grpo", 0, "torch")),
        *((x, 0, "torch") for x in ("dr_grpo", "dapo", "cispo", "sapo", "rloo", "weighted_hinge")),
    ],
)
def test_the_loss_and_its_gradient_equal_a_plain_implementations(name, beta, backend, monkeypatch):
    settings = [f"loss={name}", f"backend={backend}", "optimizer.max_grad_norm=null"]
    settings += ["loss.cap=1.1"] * (name == "cispo") + [f"update.reference_kl={beta or 'null'}"]
    run = training(*TOKENS, *settings)
    first = deepcopy(run.policy)
    shake(run.policy, 0)
    acting = deepcopy(run.policy)
    run.rollout.gather(run.streams)
    steps = run.rollout.trajectories()
    run.learner.minibatcher.prepare(steps, None)
    shake(run.policy, 1)
    learning = deepcopy(run.policy)
    episodes = [
        {
            "return": float(steps.reward[index].sum()),
            "log_pi": token_by_token(learning, steps, index),
            "log_mu": token_by_token(acting, steps, index).detach(),
            "log_first": token_by_token(first, steps, index).detach(),
        }
        for index in range(12)
    ]
    assert len({len(x["log_pi"]) for x in episodes}) > 2
    expected = plain_loss(name, episodes, beta, longest=9)

    optimizer, losses = run.algorithm.optimizer, []
    if backend == "torch":
        minimize = optimizer.minimize
        monkeypatch.setattr(optimizer, "minimize", lambda x: (losses.append(x.item()), minimize(x)))
    skipped = run.learner.minibatcher.learn(run.streams.order)["skipped"]
    assert 0 < skipped < 1 or name in ("cispo", "sapo")
    assert_close(losses, [expected.item()] * len(losses), 1e-5)
    slopes = torch.autograd.grad(expected, list(learning.parameters()))
    for own, slope in zip(optimizer.weights, slopes, strict=True):
        assert_close(gradient(optimizer, own), slope, 1e-5)
    assert max(x.abs().max() for x in slopes) > 0.005
    assert run.notes == []


def slope_of(function, log_pi, *arguments):
    log_pi = log_pi.clone().requires_grad_()
    return torch.autograd.grad(function(log_pi, *arguments).sum(), log_pi)[0]


@pytest.mark.parametrize("seed", range(4))
def test_the_identities(seed):
    rng = np.random.default_rng(seed)
    log_mu, change, advantage = torch.tensor(rng.normal(size=(3, 60)))
    log_pi, one, margin = log_mu + 0.3 * change, torch.tensor(1.0), torch.tensor(0.2)
    # Each clip is a hinge, weighted by |A|.
    assert_close(
        slope_of(objectives.clip, log_pi, log_mu, advantage, margin, margin),
        slope_of(objectives.hinge, log_pi, log_mu, advantage, margin, "ratio", "weight"),
        1e-7,
    )
    given = log_pi, log_mu, advantage
    assert_close(objectives.cispo(*given, one), objectives.impala_truncated(*given), 1e-12)
    # With a ratio of 1 no clip acts, and each is REINFORCE. For RLOO that is in an episode's mean.
    episodes, advantage = Episodes(torch.arange(60.0).remainder(3) // 2), advantage[::3]
    given = log_mu, log_mu, (advantage := advantage.repeat_interleave(3))
    for function, settings, factor in (
        (objectives.clip, (margin, margin), 1),
        (objectives.gspo, (episodes, margin / 999, margin / 999), 1),
        (objectives.rloo, (episodes, margin, margin), 3),
        (objectives.cispo, (5 * one,), 1),
        (objectives.sapo, (one, 1.05 * one), 1),
    ):
        assert_close(slope_of(function, *given, *settings), -factor * advantage, 1e-6)


def test_the_ways_of_averaging_differ_only_where_episodes_differ_in_length():
    def trained(env, average):
        settings = ["loss=grpo", f"update.average={average}", "backend=torch", "optimizer.eps=1"]
        run = training(*env, *settings, "update.epochs=1", "policy.width=4")
        fit(run, 1)
        return weights(run)

    for env, are_equal in ((["env=lqr"], True), (["env=cartpole"], False)):
        first, *others = (trained(env, x) for x in ("steps", "episodes", "longest"))
        assert [np.allclose(first, x, 0, 1e-7) for x in others] == [are_equal] * 2


def test_an_episode_that_is_as_good_as_its_group_has_no_label():
    reward = torch.tensor([[0.1] * 3, [0.1, 0.2, 0.3], [1 / 3] * 3]).reshape(9, 1)
    steps = Steps(reward, *[torch.zeros(9, 1)] * 5)
    labels = group(steps, 1.0, group_size=3).advantage.sign()
    assert labels.flatten().tolist() == [0, 0, 0, -1, 0, 1, 0, 0, 0]


@pytest.mark.parametrize("env", [["env=cartpole"], ["env=gym", "env.id=CartPole-v1"]], ids=str)
def test_a_group_is_whole_episodes_from_one_start(env):
    run = training(*env, "advantage=group", "rollout.envs=6", "rollout.group_size=3")
    assert (run.spec.recipe, run.spec.rollout.steps, run.algorithm.critic) == ("groups", 500, None)
    starts, real = set(), []
    for _ in range(3):
        (row,) = fit(run, 1)
        steps = run.rollout.trajectories()
        first, lengths = steps.observation[:, 0].view(2, 3, 4), steps.alive.sum(1)
        assert (first == first[:, :1]).all()
        starts |= set(first[:, 0, 0].tolist())
        assert (steps.reward.sum(1) == lengths).all() and len(set(lengths.tolist())) > 2
        assert (steps.terminated.argmax(1) == lengths - 1).all()
        assert row["return"] == row["episode_length"] == pytest.approx(lengths.mean())
        real.append(steps.observation[steps.alive > 0])
    assert len(starts) == 6
    assert_close(run.policy.normalizer.variance, torch.cat(real).var(0, correction=0), 1e-6)
    assert run.notes == []


def test_an_objective_that_looks_at_its_batch_never_sees_the_padding():
    settings = ["loss=spo", "loss._target_=tasks.counting", "advantage=group", "rollout.steps=6"]
    run = training(*task("Count"), *settings, "update.minibatches=1")
    (row,) = fit(run, 1)
    assert row["episodes"] == pytest.approx(8)
    assert row["samples"] == run.rollout.recorded["alive"].sum() < 48
    assert "the update runs slowly" in run.notes[0]


@pytest.mark.parametrize("shared", ["false", "true"])
def test_a_transformer_critic_values_what_each_step_reached(shared):
    settings = ["recipe=groups", "advantage=td", "network=transformer", "policy.width=8"]
    settings += ["rollout.steps=5", "normalize.observations=false", f"critic.shared={shared}"]
    run = training(*task("Count"), *settings, "backend=torch")
    critic = deepcopy(getattr(run.algorithm.critic, "network", run.algorithm.critic))
    values = critic.attend(torch.arange(5.0).view(1, 5, 1))[0, :, -1].detach()
    fit(run, 1)
    batch = {name: x[0] for name, x in run.learner.minibatcher.batch.items()}
    alive = batch["alive"] > 0
    later = (1 - batch["terminated"][alive]) * values[batch["timestep"][alive] + 1]
    assert_close(batch["target"][alive], batch["reward"][alive] + later, 1e-5)
    assert (batch["timestep"][alive] == 3).any()


def test_an_episode_that_is_cut_gets_a_note():
    run = training(*task("Count"), "loss=grpo", "rollout.steps=2", "backend=torch")
    fit(run, 1)
    assert "An episode was cut at rollout.steps=2" in run.notes[0]


def test_a_hinge_learns_from_groups_on_gymnasium(tmp_path):
    settings = ["advantage=group", "rollout.steps=5", "generations=40", "optimizer.lr=0.03"]
    (run,) = train(tmp_path, *task("Doors"), "loss=hinge", *settings, "policy.depth=0")
    assert run.result()["score"] == 5


def test_groups_keep_the_cars_budget_and_a_preset_leaves_other_estimators_alone():
    assert spec("advantage=group").total_steps == spec("loss=rloo").total_steps == 1_920_000
    assert spec("loss=dr_grpo", "advantage=gae").advantage.settings == {"lambda": 0.95}


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("env=cartpole advantage=group recipe=on_policy", "so it needs recipe=groups"),
        ("env=cartpole loss=grpo rollout.group_size=1", "of at least 2"),
        ("env=cartpole loss=grpo rollout.envs=12", "multiple of rollout.group_size=8"),
        ("env=cartpole loss=grpo rollout.steps=128", "Set rollout.steps=500"),
        ("env=cartpole loss=grpo critic.width=8", "advantage=group needs no critic"),
        ("env=cartpole loss=grpo replay.size=8 replay.sample=8", "neither replay nor"),
        ("env=cartpole loss=cispo loss.cap=-1", "loss.cap=-1 is not valid"),
        ("env=cartpole network=transformer", "network=transformer needs whole episodes"),
        ("env=cartpole update.reference_kl=0.1", "needs whole episodes"),
        ("env=tokens loss=dqn", "env=tokens needs whole episodes"),
        ("env=pendulum loss=dpg recipe=groups", "cannot learn from the padded episodes"),
        ("env=vector env.id=CartPole-v1 loss=grpo", "cannot start a group alike"),
        ("env=gym env.id=toys:Unseeded-v0 loss=grpo", "same seed and actions"),
    ],
)
def test_what_would_be_wrong_is_refused(here, overrides, words):
    with pytest.raises(statewise.UserError, match=words):
        statewise.train(overrides)
    assert list(here.iterdir()) == []
