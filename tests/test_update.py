"""From the same weights and data, an update is that of plain PyTorch, and of Stable-Baselines3."""

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

from statewise.training.batch import Facts, as_samples
from statewise.training.module import Loop
from support import assert_close, fit, population, weights


def linear_layers(module):
    return [layer for layer in module.modules() if isinstance(layer, nn.Linear)]


def load(layers, shape, flat):
    for layer, (matrix, bias) in zip(layers, shape.layers(torch.tensor(flat)), strict=True):
        layer.load_state_dict({"weight": matrix.T, "bias": bias})


def flat(layers, of=lambda parameter: parameter):
    parts = [part for layer in layers for part in (of(layer.weight).T.flatten(), of(layer.bias))]
    return torch.cat(parts).detach()


def spy(monkeypatch, owner, name):
    """Collect what a method returns."""
    results, method = [], getattr(owner, name)

    def wrapper(*arguments):
        results.append(method(*arguments))
        return results[-1]

    monkeypatch.setattr(owner, name, wrapper)
    return results


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("loss", ["hinge", "impala"])
def test_the_papers_algorithms_equal_plain_pytorch(loss, backend, monkeypatch):
    sizes = ["policy.width=16", "critic.width=24", "rollout.envs=3", "replay.size=6"]
    members = population(
        f"loss={loss}", f"backend={backend}", *sizes, "replay.sample=2", seeds=(5, 6)
    )
    learner, first = members.learner, weights(members)[1]
    batches = spy(monkeypatch, members.replay, "join")
    draws = spy(monkeypatch, Loop, "transfer_batch_to_device")
    fit(members, 2)

    policy, critic = (
        nn.Sequential(nn.Linear(2, n), nn.ReLU(), nn.Linear(n, n), nn.ReLU(), nn.Linear(n, 1))
        for n in (16, 24)
    )
    load(linear_layers(policy), learner.policy_shape, first)
    load(linear_layers(critic), learner.critic_shape, first)
    sigma = nn.Parameter(torch.tensor([0.5]))
    adam = torch.optim.Adam([*policy.parameters(), *critic.parameters(), sigma], lr=1e-3)
    for batch, drawn in zip(batches, draws, strict=True):
        for index in drawn.order[0, 1]:
            seen, packed, last = (torch.as_tensor(array[1, index]) for array in batch)
            facts, values = Facts.of(packed), critic(torch.cat([seen, last]))[:, 0]
            normal = torch.distributions.Normal(policy(seen).sin(), sigma)
            log_ratio = normal.log_prob(facts.action)[:, 0] - facts.log_mu
            advantages, targets, carry = torch.zeros(200), torch.zeros(200), 0
            with torch.no_grad():
                for t in reversed(range(200)):
                    q = min(facts.reward[t] + 0.99 * values[t + 1], 100)
                    advantages[t] = q - values[t] + 0.99 * carry
                    carry = min(log_ratio[t].exp(), 1) * advantages[t]
                    targets[t] = values[t] + carry
            losses = {
                "hinge": (0.5 - advantages.sign() * log_ratio).clamp(min=0),
                "impala": -advantages * log_ratio.exp(),
            }
            adam.zero_grad()
            (losses[loss].mean() + (targets - values[:-1]).square().mean()).backward()
            adam.step()
            sigma.data.clamp_(0.1, 0.5)

    expected = torch.cat([flat(linear_layers(policy)), sigma.detach(), flat(linear_layers(critic))])
    assert np.abs(weights(members)[1] - first).max() > 5e-3
    assert_close(weights(members)[1], expected, 2e-6)


@pytest.mark.parametrize(
    ("env", "twin"), [("cartpole", "CartPole-v1"), ("pendulum", "Pendulum-v1")]
)
def test_ppo_gradients_equal_stable_baselines3(env, twin):
    from stable_baselines3 import PPO
    from stable_baselines3.common.logger import Logger

    members = population(
        *(f"env={env}", "loss=ppo", "rollout.envs=1", "rollout.steps=128", "entropy.bonus=0.01"),
        *("normalize.observations=false", "normalize.rewards=false", "update.minibatches=1"),
        *("gamma=0.97", "advantage.lambda=0.9", "policy.activation=tanh", "critic.activation=tanh"),
        "loss.margin=0.2",
    )
    learner = members.learner
    fresh, _ = members.rollout.gather(*members.draw_noise())
    samples = learner.estimate(fresh, learning=False)
    facts = Facts.of(torch.tensor(samples.facts[0]))
    values = learner.critic.predict(samples.observations)[0]
    reached = learner.critic.predict(as_samples(fresh.reached))[0, :, 0]
    # Move the policy away from the one that acted, so that some ratios are clipped.
    learner.weights.values += np.random.default_rng(0).normal(0, 0.12, learner.weights.values.shape)
    skipped = learner.backward(samples, estimated_now=False)[
        0, 0, learner.statistics.index("skipped")
    ]
    assert 0.02 < skipped < 0.9

    model = PPO(
        *("MlpPolicy", gymnasium.make(twin)),
        **{"n_steps": 128, "batch_size": 128, "n_epochs": 1, "gamma": 0.97, "gae_lambda": 0.9},
        **{"ent_coef": 0.01, "max_grad_norm": 1e9, "device": "cpu"},
    )
    theirs = model.policy
    actor = [*linear_layers(theirs.mlp_extractor.policy_net), theirs.action_net]
    critic = [*linear_layers(theirs.mlp_extractor.value_net), theirs.value_net]
    load(actor, learner.policy_shape, weights(members)[0])
    load(critic, learner.critic_shape, weights(members)[0])
    if env == "pendulum":
        theirs.log_std.data[:] = torch.tensor(learner.spread()[0, 0])
    ended = np.maximum(facts.terminated.numpy(), facts.truncated.numpy())
    cut = (facts.truncated * (1 - facts.terminated)).numpy()
    for t in range(128):  # It folds the bootstrap at a time limit into the reward.
        model.rollout_buffer.add(
            samples.observations[0, t : t + 1],
            facts.action[t : t + 1].numpy(),
            facts.reward[t].numpy() + 0.97 * cut[t] * reached[t],
            ended[t - 1],
            torch.tensor(values[t]),
            facts.log_mu[t],
        )
    model.rollout_buffer.compute_returns_and_advantage(torch.zeros(1), ended[-1:])
    model.set_logger(Logger(None, []))
    model.train()

    spread = [theirs.log_std.grad] if env == "pendulum" else []
    expected = torch.cat([flat(actor, lambda x: x.grad), *spread, flat(critic, lambda x: x.grad)])
    assert_close(learner.weights.gradients[0], expected, 1e-4)
    policy_part = slice(learner.spreads.stop)
    assert_close(learner.weights.gradients[0, policy_part], expected[policy_part], 2e-6)


def test_clipping_and_adam_equal_pytorchs_for_each_member():
    members = population("env=cartpole", "optimizer.max_grad_norm=0.5", seeds=(0, 1))
    learner, rng = members.learner, np.random.default_rng(0)
    learner.begin(learner.numbers.at(0))
    theirs = [nn.Parameter(torch.tensor(row)) for row in weights(members)]
    adam = torch.optim.Adam(theirs, lr=members.spec.optimizer.lr, eps=members.spec.optimizer.eps)
    for _ in range(5):
        learner.weights.gradients[:] = rng.normal(size=weights(members).shape) * [[1], [1e-3]]
        for parameter, gradient in zip(theirs, learner.weights.gradients, strict=True):
            parameter.grad = torch.tensor(gradient)
            nn.utils.clip_grad_norm_(parameter, 0.5)
        adam.step()
        learner.step()
    assert_close(weights(members), torch.stack(theirs).detach(), 2e-7)
