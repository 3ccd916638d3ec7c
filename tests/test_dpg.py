"""Deterministic policy gradients."""

import numpy as np
import pytest
import torch

from statewise.backends.eager import perceptron
from statewise.training.batch import Facts
from support import assert_close, population, train


@pytest.mark.parametrize(
    ("criterion", "weighting"),
    [("discounted", "uniform"), ("discounted", "discounted"), ("average", "uniform")],
)
def test_one_update_equals_autograd_through_the_critic(criterion, weighting):
    members = population(
        *("env=pendulum", "loss=dpg", "gamma=0.9", "policy.sigma.init=3", "loss.polyak=0.25"),
        *(f"criterion={criterion}", f"state_weighting={weighting}", "normalize.rewards=false"),
        "normalize.observations=false",
    )
    learner = members.learner
    learner.begin(learner.numbers.at(0))
    learner.gain[:] = -3
    for slow in learner.slow:
        slow *= 0.5
    fresh, _ = members.rollout.gather(*members.draw_noise())
    learner.backward(learner.estimate(fresh, learning=True), estimated_now=True)

    seen, packed, reached = (torch.tensor(x[0]).flatten(0, 1) for x in fresh)
    facts, gamma = Facts.of(packed), members.spec.discount
    slow_policy, slow_critic = (torch.tensor(x[0]) for x in learner.slow)
    policy, critic = (
        torch.tensor(x.values[0]).requires_grad_()
        for x in (learner.weights, learner.critic_weights)
    )

    def act(flat, x):
        return 2 * perceptron(learner.policy_shape, flat, x).tanh()

    def q(flat, x, action):
        return perceptron(learner.critic_shape, flat, torch.cat([x, action], -1))[:, 0]

    target = facts.reward + 3 * (criterion == "average")
    target = target + gamma * q(slow_critic, reached, act(slow_policy, reached))
    (q(critic, seen, facts.action.clamp(-2, 2)) - target).square().mean().backward()
    weight = gamma**facts.clock if weighting == "discounted" else 1
    (-weight * q(critic.detach(), seen, act(policy, seen))).mean().backward()
    assert_close(learner.critic_weights.gradients[0], critic.grad, 1e-4)
    assert_close(learner.weights.gradients[0], policy.grad, 1e-6)

    learner.step()
    assert_close(
        learner.slow[1][0],
        0.75 * slow_critic.numpy() + 0.25 * learner.critic_weights.values[0],
        1e-6,
    )
    assert_close(np.exp(learner.spread()), 3, 1e-6)


def test_dpg_comes_near_the_optimal_gain(tmp_path):
    (run,) = train(tmp_path, "env=lqr", "loss=dpg", "total_steps=30_000")
    last = run.metrics()[-1]
    assert 0 <= last["optimality_gap"] < 0.05 * abs(last["exact_objective"])
