"""From the same weights and data, an update is that of plain PyTorch, and of Stable-Baselines3."""

from copy import deepcopy

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

from support import assert_close, fit, gradient, training, weights

BACKENDS = pytest.mark.parametrize("backend", ["auto", "torch"])


def linear_layers(module):
    return [layer for layer in module.modules() if isinstance(layer, nn.Linear)]


def load(layers, network):
    for theirs, ours in zip(layers, linear_layers(network), strict=True):
        theirs.load_state_dict(ours.state_dict())


@BACKENDS
@pytest.mark.parametrize("loss", ["hinge", "impala"])
def test_the_papers_algorithms_equal_plain_pytorch(loss, backend):
    sizes = ["policy.width=16", "critic.width=24", "rollout.envs=3", "replay.size=6"]
    run = training(f"loss={loss}", f"backend={backend}", *sizes, "replay.sample=2", "seed=6")
    first = weights(run)
    policy, critic = (
        nn.Sequential(nn.Linear(2, n), nn.ReLU(), nn.Linear(n, n), nn.ReLU(), nn.Linear(n, 1))
        for n in (16, 24)
    )
    load(linear_layers(policy), run.policy.network)
    load(linear_layers(critic), run.algorithm.critic)
    sigma = nn.Parameter(torch.tensor([0.5]))
    plain = [sigma, *policy.parameters(), *critic.parameters()]
    adam = torch.optim.Adam(plain, lr=1e-3)
    for _ in range(2):
        order = deepcopy(run.streams.order).permuted(np.arange(5))
        fit(run, 1)
        for index in order:
            step = {name: field[0, index] for name, field in run.learner.minibatcher.batch.items()}
            values = critic(torch.cat([step["observation"], step["next_observation"]]))[:, 0]
            normal = torch.distributions.Normal(policy(step["observation"]).sin(), sigma)
            log_ratio = normal.log_prob(step["action"])[:, 0] - step["log_mu"]
            advantages, targets, carry = torch.zeros(200), torch.zeros(200), 0
            with torch.no_grad():
                for t in reversed(range(200)):
                    q = min(step["reward"][t] + 0.99 * values[t + 1], 100)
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

    assert np.abs(weights(run) - first).max() > 5e-3
    assert_close(weights(run), nn.utils.parameters_to_vector(plain).detach(), 2e-6)
    assert run.notes == []


@BACKENDS
@pytest.mark.parametrize(
    ("env", "twin"), [("cartpole", "CartPole-v1"), ("pendulum", "Pendulum-v1")]
)
def test_ppo_gradients_equal_stable_baselines3(env, twin, backend):
    from stable_baselines3 import PPO
    from stable_baselines3.common.logger import Logger

    run = training(
        *(f"env={env}", "loss=ppo", "rollout.envs=1", "rollout.steps=128", "entropy.bonus=0.01"),
        *("normalize.observations=false", "normalize.rewards=false", "update.minibatches=1"),
        *("gamma=0.97", "advantage.lambda=0.9", "policy.activation=tanh", "critic.activation=tanh"),
        *("loss.margin=0.2", "update.epochs=1", "optimizer.max_grad_norm=null"),
        f"backend={backend}",
    )
    ours = run.algorithm
    run.rollout.gather(run.streams)
    fresh = run.rollout.trajectories()
    run.learner.minibatcher.prepare(fresh, None)
    steps = fresh.map(lambda field: field[0])
    values, reached = (
        ours.critic(x)[:, 0].detach() for x in (steps.observation, steps.next_observation)
    )
    # Move the policy away from the one that acted, so that some ratios are clipped.
    rng = np.random.default_rng(0)
    for weight in ours.parameters():
        weight.detach().add_(torch.tensor(rng.normal(0, 0.12, weight.shape)))

    model = PPO(
        *("MlpPolicy", gymnasium.make(twin)),
        **{"n_steps": 128, "batch_size": 128, "n_epochs": 1, "gamma": 0.97, "gae_lambda": 0.9},
        **{"ent_coef": 0.01, "max_grad_norm": 1e9, "device": "cpu"},
    )
    theirs = model.policy
    actor = nn.Sequential(*theirs.mlp_extractor.policy_net, theirs.action_net)
    critic = nn.Sequential(*theirs.mlp_extractor.value_net, theirs.value_net)
    load(linear_layers(actor), ours.policy.network)
    load(linear_layers(critic), ours.critic)
    their_policy = list(actor.parameters())
    if env == "pendulum":
        theirs.log_std.data[:] = ours.policy.log_std.data
        their_policy.insert(0, theirs.log_std)
    ended = torch.maximum(steps.terminated, steps.truncated).numpy()
    cut = steps.truncated * (1 - steps.terminated)
    for t in range(128):  # It folds the bootstrap at a time limit into the reward.
        model.rollout_buffer.add(
            steps.observation[t : t + 1].numpy(),
            steps.action[t : t + 1].numpy(),
            (steps.reward[t] + 0.97 * cut[t] * reached[t]).numpy(),
            ended[t - 1],
            values[t],
            steps.log_mu[t],
        )
    model.rollout_buffer.compute_returns_and_advantage(torch.zeros(1), ended[-1:])
    model.set_logger(Logger(None, []))
    model.train()

    assert 0.02 < run.learner.minibatcher.learn(run.streams.order)["skipped"] < 0.9
    for own, expected in zip(ours.policy.parameters(), their_policy, strict=True):
        assert_close(gradient(ours.optimizer, own), expected.grad, 2e-6)
    for own, expected in zip(ours.critic.parameters(), critic.parameters(), strict=True):
        assert_close(gradient(ours.optimizer, own), expected.grad, 1e-4)


@pytest.mark.parametrize("decay", [0, 0.3])
@pytest.mark.parametrize("size", [1, 1e-3])
def test_clipping_and_adam_equal_pytorchs(size, decay):
    run = training("env=cartpole", "optimizer.max_grad_norm=0.5", f"optimizer.weight_decay={decay}")
    ours, settings = run.algorithm.optimizer, run.spec.optimizer
    theirs = [nn.Parameter(weight.detach().clone()) for weight in ours.weights]
    adam = torch.optim.AdamW(theirs, lr=settings.lr, eps=settings.eps, weight_decay=decay)
    generator = torch.Generator().manual_seed(0)
    for _ in range(5):
        for weight in theirs:
            weight.grad = size * torch.randn(weight.shape, generator=generator)
        ours.minimize(sum((x * y.grad).sum() for x, y in zip(ours.weights, theirs, strict=True)))
        nn.utils.clip_grad_norm_(theirs, 0.5)
        adam.step()
    assert_close(weights(run), nn.utils.parameters_to_vector(theirs).detach(), 2e-7)
