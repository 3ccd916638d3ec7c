"""Runs never affect each other, and every objective runs with every estimator and recipe."""

import itertools

import numpy as np
import pytest

from support import CAR, COMPOSER, assert_close, fit, outcome, spec, toy, train, training, weights

PPO = ["env=pendulum", "loss=ppo", "rollout.envs=3", "rollout.steps=16", "update.epochs=2"]
TINY = ["env=pendulum", "policy.width=4", "critic.width=4", "rollout.envs=2", "rollout.steps=8"]
TINY += ["update.epochs=1", "update.minibatches=2", "generations=3", "eval.every=3"]
TINY += ["eval.episodes=2", "eval.max_steps=10", "schedule.lr=1", "optimizer.max_grad_norm=null"]
OWN = [f"loss=spo loss._target_=ideas.{x}" for x in ("centred", "noisy", "through_numpy")]
LIKE_GRPO = ("dr_grpo", "dapo", "cispo", "sapo", "rloo")
BUNDLED = [f"loss={name}" for name in COMPOSER.options("loss") if name not in LIKE_GRPO]


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("loss", BUNDLED + OWN)
def test_a_run_has_the_same_bits_alone_and_after_one_that_diverges(tmp_path, loss, backend):
    settings = [*TINY, *loss.split(), f"backend={backend}"]
    if loss == "loss=dpg":
        settings += ["replay.size=4", "replay.sample=2"]
    if loss in ("loss=sac", "loss=td3", "loss=dqn"):
        settings += ["replay.warmup=0", "replay.sample=8"]
    if spec(*loss.split()).recipe == "groups":
        settings = [
            x for x in settings if not x.startswith(("critic.", "policy.", "rollout.steps"))
        ]
        settings += ["rollout.group_size=2", "env=lqr"]
        settings.remove("env=pendulum")
    if loss in ("loss=dqn", "loss=pqn"):
        settings = ["env=cartpole", *(x for x in settings[1:] if x != "critic.width=4")]
    runs = train(tmp_path / "among", *settings, "optimizer.lr=1e30,0.1,0.01")
    last, other, diverged = sorted(runs, key=lambda run: run.spec().optimizer.lr)
    (alone,) = train(tmp_path / "alone", *settings, "optimizer.lr=0.01")
    assert "diverged" in diverged.result()["error"]
    assert last.result()["status"] == "finished"
    assert outcome(last) == outcome(alone) != outcome(other)


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_an_exception_or_a_nan_in_the_loss_fails_its_run_alone(tmp_path, backend):
    settings = [*TINY, "loss=spo", "loss._target_=ideas.fragile", f"backend={backend}"]
    runs = train(tmp_path / "among", *settings, "loss.margin=2,3,0.4")
    results = {run.spec().loss.numbers["margin"]: run for run in runs}
    assert "ValueError: too wide (ideas.py" in results[2].result()["error"]
    assert len(results[2].metrics()) == results[2].result()["generation"] == 1
    assert "NaN in generation 1" in results[3].result()["error"]
    assert outcome(results[0.4]) == outcome(
        *train(tmp_path / "alone", *settings, "loss.margin=0.4")
    )


def test_an_index_out_of_range_in_a_kernel_fails_its_run_alone(tmp_path):
    settings = [*TINY, "env._target_=ideas.TablePoint", "loss=ppo", "optimizer.lr=2,1e-3"]
    results = {run.spec().optimizer.lr: run.result() for run in train(tmp_path, *settings)}
    assert "IndexError" in results[2]["error"]
    assert results[1e-3]["status"] == "finished"
    assert results[1e-3]["notes"] == []


def test_the_kl_stop_halts_a_generation_and_not_the_next():
    stopped, free = (training(*PPO, f"update.target_kl={kl}") for kl in (1e-7, 100))
    fit(stopped, 2), fit(free, 2)
    assert 2 <= stopped.algorithm.optimizer.count <= 4
    assert free.algorithm.optimizer.count == 2 * 2 * free.spec.minibatches


def test_schedules_fall_linearly():
    base = [*PPO, "generations=4", "optimizer.lr=0.01", "loss.margin=0.2", "backend=torch"]
    run, seen = training(*base, "schedule.lr=0", "schedule.margin=0.5"), []
    for _ in range(4):
        fit(run, 1)
        numbers = run.algorithm.hyperparameters
        seen.append([100 * numbers["optimizer.lr"].item(), 5 * numbers["loss.margin"].item()])
    assert_close(seen, [[1 - x, 1 - x / 2] for x in (0, 0.25, 0.5, 0.75)], 1e-6)


def test_orthogonal_initialisation_has_ppos_gains():
    first, middle, last = (x.weight.detach() for x in training(*PPO).policy.network.module[::2])
    assert_close(first.T @ first, 2 * np.eye(3), 1e-5)
    assert_close(middle @ middle.T, 2 * np.eye(64), 1e-5)
    assert_close(last.norm(), 0.01, 1e-6)


def test_the_normaliser_has_the_statistics_of_all_that_it_saw():
    run, seen = training(*toy("Narrow", "rollout.steps=8")), []
    for _ in range(5):
        fit(run, 1)
        seen.append(run.rollout.recorded["observation"].ravel().tolist())
    assert_close(run.policy.normalizer.mean, np.mean(seen), 1e-12)
    assert_close(run.policy.normalizer.variance, np.var(seen), 1e-9)


ALGORITHMS = ("dpg", "sac", "td3", "dqn", "pqn")
PRESETS = ("dr_grpo", "dapo")  # Of grpo's function.
LOSSES = [name for name in COMPOSER.options("loss") if name not in ALGORITHMS + PRESETS]
ESTIMATORS = [name for name in COMPOSER.options("advantage") if name != "group"]


@pytest.mark.parametrize("loss", LOSSES)
def test_any_objective_runs_with_any_estimator_recipe_and_action_space(loss):
    estimators = ["gae"] if loss in ("gspo", *LIKE_GRPO) else ESTIMATORS
    choices = estimators, ("replay", "on_policy"), ("cartpole", "pendulum")
    small = ["rollout.envs=2", "rollout.steps=6", "update.epochs=1", "update.minibatches=2"]
    for advantage, recipe, env in itertools.product(*choices):
        if (advantage, env) == ("q_retrace", "pendulum"):
            continue
        groups = [f"loss={loss}", f"advantage={advantage}", f"recipe={recipe}", f"env={env}"]
        run = training(*groups, *small, "backend=torch")
        weight = run.policy.network.module[0].weight
        before = weight.detach().clone()
        fit(run, 1)
        run.check_weights()
        assert (weight != before).any(), groups


@pytest.mark.parametrize(("loss", "advantage"), list(zip(LOSSES, itertools.cycle(ESTIMATORS))))
def test_every_objective_and_estimator_compiles_to_the_same_update(loss, advantage):
    groups = ["env=cartpole", "recipe=replay", f"loss={loss}", f"advantage={advantage}"]
    small = ["rollout.envs=2", "rollout.steps=24", "replay.sample=1", "optimizer.eps=1e-4"]
    small += ["policy.width=8", "critic.width=8"]
    compiled, eager = (training(*groups, *small, f"backend={x}") for x in ("auto", "torch"))
    fit(compiled, 2), fit(eager, 2)
    assert compiled.notes == []
    assert_close(weights(compiled), weights(eager), 1e-4)


def test_runs_of_one_shape_share_their_kernels(monkeypatch):
    fit(training(*CAR), 1)
    monkeypatch.setattr("statewise.backends.compiled.proven_kernel", None)
    other = training(*CAR, "seed=5", "gamma=0.9", "loss.margin=0.1", "policy.sigma.max=0.7")
    fit(other, 1)
    assert other.notes == []
