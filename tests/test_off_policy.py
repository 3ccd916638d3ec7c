"""SAC, TD3, DQN, PQN, and Retrace with a Q critic."""

from copy import deepcopy

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

import statewise
from statewise.advantages import Steps, q_retrace
from statewise.runs.plan import stop_at
from support import assert_close, fit, gradient, spec, task, train, training, weights

BACKENDS = pytest.mark.parametrize("backend", ["auto", "torch"])
SMALL = ["policy.width=16", "rollout.envs=4", "rollout.steps=40", "replay.warmup=0"]
SMALL += ["replay.sample=32", "replay.n_step=1", "optimizer.lr=1e-3", "schedule.lr=1"]


def copy_layers(theirs, ours):
    layers = [[x for x in net.modules() if isinstance(x, nn.Linear)] for net in (theirs, ours)]
    for their_layer, our_layer in zip(*layers, strict=True):
        their_layer.load_state_dict(our_layer.state_dict())


def shake(*modules):
    """So that target networks differ from those that learn."""
    generator = torch.Generator().manual_seed(0)
    for weight in (x for module in modules for x in module.parameters()):
        weight.detach().add_(0.1 * torch.randn(weight.shape, generator=generator))


def peer(name, env_id, **settings):
    import stable_baselines3
    from stable_baselines3.common.logger import Logger

    options = {"policy_kwargs": {"net_arch": [16, 16]}, "learning_rate": 1e-3, "buffer_size": 9}
    model = getattr(stable_baselines3, name)(
        "MlpPolicy", gymnasium.make(env_id), device="cpu", **options, **settings
    )
    model.set_logger(Logger(None, []))
    return model


def one_update(run, model, to_action=lambda action: action):
    """Take our update, and give the model the same minibatches. Returns our batch."""
    from stable_baselines3.common.type_aliases import ReplayBufferSamples

    fit(run, 1)
    stage, names = run.learner._stage, run.learner._update.names
    batch = {name: x[0, :, 0] for name, x in zip(names, stage.sequences, strict=True)}
    fields = batch["observation"], to_action(batch["action"]), batch["next_observation"]
    fields += batch["terminated"][:, None], batch["reward"][:, None]
    parts = iter(zip(*(x.split(32) for x in fields), strict=True))
    model.replay_buffer.sample = lambda *_, **__: ReplayBufferSamples(*next(parts))
    return batch


def assert_same_gradients(optimizer, theirs):
    for own, expected in zip(optimizer.weights, theirs, strict=True):
        assert expected.abs().max() > 0
        assert_close(gradient(optimizer, own), expected, 2e-5)


def first_gradients(optimizer):
    return [10 * optimizer.state[x]["exp_avg"] for x in optimizer.param_groups[0]["params"]]


@BACKENDS
def test_sacs_gradients_equal_stable_baselines3s(backend, monkeypatch):
    settings = ["critic.width=16", "update.minibatches=1", "loss.temperature=0.3"]
    run = training("env=pendulum", "loss=sac", *SMALL, *settings, f"backend={backend}")
    ours, model = run.algorithm, peer("SAC", "Pendulum-v1", ent_coef="auto_0.3")
    shake(ours.target_critics)
    copy_layers(model.critic, ours.critics)
    copy_layers(model.critic_target, ours.target_critics)
    *hidden, last = ours.policy.network.module
    # It adds 1e-6 to the slope of tanh, which shows wherever an action is within that of a bound.
    last.weight.data *= 0.1
    copy_layers(model.actor.latent_pi, nn.Sequential(*hidden))
    for row, layer in enumerate((model.actor.mu, model.actor.log_std)):
        layer.load_state_dict({name: x[row : row + 1] for name, x in last.state_dict().items()})

    noises = list(one_update(run, model, torch.tanh)["noise"].split(1, -1))
    monkeypatch.setattr("torch.distributions.normal._standard_normal", lambda *_, **k: noises.pop())
    model.train(gradient_steps=1)

    *of_hidden, mean_weight, mean_bias, std_weight, std_bias = first_gradients(
        model.actor.optimizer
    )
    of_last = torch.cat([mean_weight, std_weight]), torch.cat([mean_bias, std_bias])
    assert_same_gradients(ours.policy_optimizer, [*of_hidden, *of_last])
    assert_same_gradients(ours.critic_optimizer, first_gradients(model.critic.optimizer))
    assert_same_gradients(ours.temperature_optimizer, first_gradients(model.ent_coef_optimizer))
    pairs = zip(ours.target_critics.parameters(), model.critic_target.parameters(), strict=True)
    for own, expected in pairs:
        assert_close(own, expected.detach(), 1e-6)
    assert run.notes == []


@BACKENDS
def test_td3s_gradients_equal_stable_baselines3s(backend, monkeypatch):
    settings = ["critic.width=16", "update.minibatches=2", "loss.target_noise=0.6"]
    run = training("env=pendulum", "loss=td3", *SMALL, *settings, f"backend={backend}")
    ours, model = run.algorithm, peer("TD3", "Pendulum-v1", target_policy_noise=0.6)
    shake(ours.target_critics, ours.target_policy.network)
    pairs = [
        *((model.actor, ours.policy.network), (model.actor_target, ours.target_policy.network)),
        *((model.critic, ours.critics), (model.critic_target, ours.target_critics)),
    ]
    for pair in pairs:
        copy_layers(*pair)

    noises = iter(one_update(run, model)["noise"].split(32))
    monkeypatch.setattr(torch.Tensor, "normal_", lambda _, mean, std: std * next(noises))
    model.train(gradient_steps=2)

    assert_same_gradients(ours.policy_optimizer, first_gradients(model.actor.optimizer))
    # After two steps, Adam's running mean is made of both of the critics' gradients.
    assert ours.critic_optimizer.count == 2
    expected = first_gradients(model.critic.optimizer)
    for own, theirs in zip(ours.critic_optimizer.means, expected, strict=True):
        assert_close(10 * own, theirs, 2e-5)
    for theirs, own in pairs[1::2]:
        assert_close(
            *(nn.utils.parameters_to_vector(x.parameters()).data for x in (own, theirs)), 1e-6
        )
    assert run.notes == []


@BACKENDS
def test_dqns_gradients_equal_stable_baselines3s(backend):
    settings = ["update.minibatches=1", "loss.double=false", f"backend={backend}", "gamma=0.9"]
    run = training(*task("Count"), "loss=dqn", *SMALL, *settings)
    ours, model = run.algorithm, peer("DQN", "Count-v0", gamma=0.9)
    shake(ours.target_policy)
    copy_layers(model.q_net, ours.policy)
    copy_layers(model.q_net_target, ours.target_policy)
    batch = one_update(run, model)
    model.train(gradient_steps=1)
    assert batch["terminated"].any()
    assert_same_gradients(ours.optimizer, first_gradients(model.policy.optimizer))
    assert run.notes == []


def test_double_q_learning_values_the_learners_choice_by_the_target():
    run = training("env=acrobot", "loss=dqn", *SMALL, "backend=torch")
    dqn, seen = run.algorithm, torch.randn(200, 1, 6, generator=torch.Generator().manual_seed(0))
    shake(dqn.target_policy)
    batch = statewise.algorithms.Batch(next_observation=seen, reward=1, discount=0.5)
    own, lagging = dqn.policy.network(seen), dqn.target_policy.network(seen)
    expected = 1 + 0.5 * lagging.gather(-1, own.argmax(-1, keepdim=True))[..., 0]
    assert_close(dqn.targets(batch)["target"], expected, 1e-6)
    assert (expected < 1 + 0.5 * lagging.amax(-1)).any()


def test_dqns_target_is_copied_only_when_it_is_due():
    run = training(
        "env=cartpole", "loss=dqn", *SMALL, "update.minibatches=2", "loss.target_every=4"
    )

    def vector(policy):
        return nn.utils.parameters_to_vector(policy.parameters()).tolist()

    first = vector(run.policy)
    fit(run, 1)
    assert vector(run.algorithm.target_policy) == first != vector(run.policy)
    fit(run, 1)
    assert vector(run.algorithm.target_policy) == vector(run.policy)


def test_epsilon_falls_and_is_the_share_of_random_actions():
    settings = ["generations=10", "loss.exploration=0.5", "loss.last_epsilon=0.3"]
    run = training("env=acrobot", "loss=pqn", *settings, "rollout.envs=64", "optimizer.lr=1e-9")
    epsilons = [row["epsilon"] for row in fit(run, 7)]
    assert_close(epsilons, [1, 0.86, 0.72, 0.58, 0.44, 0.3, 0.3], 1e-6)
    steps = run.rollout.trajectories()
    is_greedy = steps.action == run.policy(steps.observation).mode()
    assert is_greedy.float().mean() == pytest.approx(0.7 + 0.3 / 3, abs=0.03)


@pytest.mark.parametrize("loss", ["sac", "td3"])
def test_the_warm_up_is_uniform_and_learns_nothing(loss):
    settings = ["rollout.envs=50", "replay.warmup=4000", "update.minibatches=2"]
    run = training("env=pendulum", f"loss={loss}", *SMALL, "critic.width=4", *settings)
    before = weights(run)
    assert "value_loss" not in fit(run, 1)[0]
    torques = run.policy.to_env(run.rollout.recorded["action"])
    assert_close(np.quantile(torques, [0.1, 0.5, 0.75]), [-1.6, 0, 1], 0.1)
    assert (weights(run) == before).all()
    assert "value_loss" in fit(run, 1)[0]


@BACKENDS
def test_pqns_targets_are_q_lambda_returns(backend):
    settings = ["loss.lambda=0.7", "gamma=0.9", "policy.width=8", f"backend={backend}"]
    run = training(*task("Count"), "loss=pqn", "rollout.envs=2", "rollout.steps=20", *settings)
    network = deepcopy(run.policy.network)
    fit(run, 1)
    steps, expected = run.rollout.trajectories(), torch.zeros(2, 21)
    best = network(steps.next_observation).amax(-1).detach()
    for t in reversed(range(20)):
        later = torch.where(steps.truncated[:, t] > 0, best[:, t], expected[:, t + 1])
        mixed = 0.3 * best[:, t] + 0.7 * later
        expected[:, t] = steps.reward[:, t] + 0.9 * (1 - steps.terminated[:, t]) * mixed
    assert_close(run.learner.minibatcher.batch["target"].view(2, 20), expected[:, :20], 1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_q_retrace_is_the_sum_that_munos_et_al_give(seed):
    rng, count = np.random.default_rng(seed), 12
    reward, value, next_value, log_ratio, q = torch.tensor(rng.normal(size=(5, count)))
    terminated, truncated = torch.tensor(rng.random((2, count)) < 0.15).double()
    steps = Steps(reward, value, next_value, log_ratio, terminated, truncated)
    expected = q.clone()
    for start in range(count):
        weight = 1
        for t in range(start, count):
            if t > start:
                weight *= 0.9 * 0.8 * min(1, log_ratio[t].exp())
            expected[start] += weight * (
                reward[t] + 0.9 * (1 - terminated[t]) * next_value[t] - q[t]
            )
            if terminated[t] or truncated[t]:
                break
    assert_close(q_retrace(steps, 0.9, q, lam=0.8), [q - value, expected], 1e-12)
    assert_close(q_retrace(steps, 0.9, q, 0.8, from_q=False).advantage, expected - value, 1e-12)


def test_labels_from_q_find_the_arm_that_sign_labels_miss(tmp_path):
    """Arm 0 is better nine times in ten, and arm 1 is better on average."""
    settings = [*task("Skewed"), "loss=hinge", "total_steps=12_000", "rollout.envs=16"]
    for advantage, arm in (("retrace", 0), ("q_retrace", 1)):
        (run,) = train(tmp_path / advantage, *settings, f"advantage={advantage}")
        assert statewise.load_policy(run.path)([[1]]) == [arm]


def test_exact_metrics_are_those_of_the_greedy_policy(tmp_path):
    (run,) = train(tmp_path, "env=tabular", "loss=pqn", "total_steps=30_000", "gamma=0.5")
    last = run.metrics()[-1]
    assert 0 <= last["optimality_gap"] < 0.02 * abs(last["exact_objective"])


@pytest.mark.parametrize("loss", ["sac", "td3"])
def test_they_learn_within_the_bounds(tmp_path, loss):
    settings = ["policy.width=16", "critic.width=16", "replay.sample=32", "optimizer.lr=0.01"]
    settings += ["total_steps=1500", "replay.warmup=200", "gamma=0.5"]
    (run,) = train(tmp_path, *task("Aim"), f"loss={loss}", *settings)
    policy = statewise.load_policy(run.path)
    assert_close(policy([[-0.5], [0.5]]), [[12.5], [17.5]], 0.08)
    samples = policy(np.ones((500, 1)), sample=True, seed=0)
    assert 10 <= samples.min() < samples.max() <= 20


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("env=cartpole loss=sac", "loss=sac needs continuous actions alone, unlike env=cartpole"),
        ("env=cartpole loss=td3", "loss=td3 needs continuous"),
        ("env=pendulum loss=dqn", "loss=dqn needs one Discrete action, and env=pendulum has cont"),
        ("env=pendulum advantage=q_retrace", "advantage=q_retrace needs one Discrete action"),
        ("env=lqr loss=sac", "loss=sac needs actions with finite bounds"),
        ("env=pendulum loss=sac recipe=on_policy", "loss=sac learns from transitions"),
        ("env=pendulum loss=ppo recipe=off_policy", "loss=ppo learns from trajectories"),
        ("env=pendulum loss=sac network=gru", "loss=sac cannot use a network with memory"),
        ("env=pendulum loss=sac critic.shared=true", "does not suit loss=sac"),
        ("env=pendulum loss=sac policy.squash=tanh", "needs policy.squash=sample"),
        ("env=pendulum loss=sac criterion=average", "cannot maximise criterion=average"),
        ("env=pendulum loss=sac total_steps=900", "nothing would be learned"),
        ("env=pendulum loss=sac +loss.tau=0.1", "Unknown key 'loss.tau'"),
        ("env=pendulum loss=sac loss.polyak=0.1,2", "loss.polyak=2 is not valid"),
        ("env=pendulum loss=td3 update.minibatches=3", "should be a multiple"),
        ("env=cartpole loss=dqn eval.sample=true", "eval.sample has no meaning for loss=dqn"),
        ("env=cartpole loss=dqn critic.width=8", "is set under policy"),
        ("env=cartpole loss=dqn update.epochs=2", "update.epochs has no effect"),
        ("env=cartpole loss=ppo replay.n_step=3", "are for recipe=off_policy"),
    ],
)
def test_a_pair_that_makes_no_sense_is_refused_by_name(here, overrides, words):
    with pytest.raises(statewise.UserError, match=words):
        statewise.train(overrides)
    assert list(here.iterdir()) == []


def test_exploration_noise_is_the_runs_own_after_init_from(tmp_path):
    settings = ["env=pendulum", "loss=td3", *SMALL, "critic.width=4", "update.minibatches=2"]
    settings += ["generations=1", "backend=torch", "eval.max_steps=2"]
    (first,) = train(tmp_path / "first", *settings)
    (run,) = train(tmp_path / "next", *settings, f"init_from={first.path}", "policy.sigma.init=0.7")
    assert_close(run.policy().policy.log_std.detach().exp(), [0.7], 1e-6)


def test_a_studys_rungs_lie_after_the_warm_up():
    settings = spec("env=cartpole", "loss=dqn", "generations=108")  # 8 of them are the warm-up.
    assert [stop_at(settings, share) for share in (0.001, 0.25, 1)] == [9, 33, 108]


def test_a_report_names_no_setting_that_dqn_does_not_use(tmp_path, capsys):
    small = ["env=cartpole", "total_steps=4000", "policy.width=4", "eval.episodes=1", "seed=0,1"]
    train(tmp_path, *small, "loss=dqn,grpo", "backend=torch", "update.epochs=1")
    printed = " ".join(capsys.readouterr().out.split())
    assert "loss=dqn recipe=off_policy has" in printed
    assert "retrace" not in printed and "critic." not in printed
