"""Gymnasium's vector environments, and EnvPool."""

import pytest
import torch

import statewise
from support import Command, fit, interrupt_after, outcome, task, train, training

COUNT = [*task("Count"), "env=vector", "rollout.envs=3", "rollout.steps=9", "policy.width=4"]


def mode(name):
    return f"env.kwargs.vector_kwargs.autoreset_mode={name}"


OWN_SAME_STEP = ["env.id=tasks:Mislabelled-v0", "env.kwargs.says=SameStep"]
ONLY_FIRST = "env.wrappers=[tasks.OnlyFirst]"


@pytest.mark.parametrize(
    "settings",
    [
        *(["env.id=tasks:Reusing-v0", mode(x)] for x in ("NextStep", "SameStep", "Disabled")),
        OWN_SAME_STEP,
    ],
    ids=str,
)
def test_every_step_that_is_learned_from_is_real(settings):
    run, cut = training(*COUNT, *settings, "backend=torch"), 0
    for _ in range(6):
        (row,) = fit(run, 1)
        steps = run.rollout.trajectories()
        clock, ended = steps.observation[..., 0], torch.maximum(steps.terminated, steps.truncated)
        assert (steps.next_observation[..., 0] == clock + 1).all()
        assert (steps.reward == clock + 1).all()
        assert (steps.timestep == clock).all()
        assert (clock[:, 1:] == torch.where(ended > 0, 0, clock + 1)[:, :-1]).all()
        assert 1 <= row["episode_length"] <= 4 and 1 <= row["clock"] <= 4
        cut += int((steps.truncated * (1 - steps.terminated))[:, :-1].sum())
    assert cut > 0


def test_a_wrappers_masks_are_kept_to_also_at_a_time_limit():
    run = training(*COUNT, mode("SameStep"), ONLY_FIRST, "loss=pqn", "backend=torch")
    fit(run, 2)
    steps = run.rollout.trajectories()
    assert not steps.action.any()
    assert not steps.next_observation[..., -1][steps.terminated == 0].any()


def test_scores_are_counted_beneath_wrappers_in_any_mode(tmp_path):
    clipped = "env.wrappers=[{_target_:gymnasium.wrappers.vector.ClipReward,max_reward:0.1}]"
    settings = [*COUNT, "generations=1", "eval.episodes=40"]
    (plain,) = train(tmp_path / "plain", *settings)
    for name in ("NextStep", "SameStep", "Disabled"):
        (run,) = train(tmp_path / name, *settings, mode(name), clipped)
        assert run.result()["score"] == plain.result()["score"] > 4


@pytest.mark.parametrize(
    "settings",
    [
        "env=vector env.id=CartPole-v1 loss=pqn",
        "env=vector env.id=CartPole-v1 env.kwargs.vectorization_mode=async rollout.envs=2",
        "env=envpool env.id=CartPole-v1",
    ],
)
def test_runs_repeat_and_play(tmp_path, settings):
    if "envpool" in settings:
        pytest.importorskip("envpool")
    settings = [*settings.split(), "generations=2", "eval.episodes=2", "policy.width=8"]
    first, other = train(tmp_path / "among", *settings, "seed=0,1")
    (alone,) = train(tmp_path / "alone", *settings, "seed=1")
    assert outcome(first) != outcome(other) == outcome(alone)
    assert f"Score: {alone.result()['score']:.2f}," in Command("play", alone.path).succeed()


def test_a_resume_says_that_it_is_not_exact(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, 2)
        train(tmp_path, *COUNT, "generations=4")
    (run,) = train(tmp_path, *COUNT, "generations=4")
    assert len(run.metrics()) == 4
    assert "not exact: a vectorised simulator's state" in run.result()["notes"][0]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("env.id=tasks:Mislabelled-v0", "does not say how it resets"),
        ("env.id=tasks:Mislabelled-v0 env.kwargs.says=NextStep", "that step paid a reward"),
        ("env.wrappers=[gymnasium.wrappers.vector.NormalizeObservation]", "keeps statistics"),
        ("env.wrappers=[gymnasium.wrappers.TimeAwareObservation]", "not a subclass of"),
        (" ".join([*OWN_SAME_STEP, ONLY_FIRST, "loss=pqn"]), "needs the mask of the last obs"),
        ("env.wrappers=[gymnasium.wrappers.vector.DictInfoToList]", "should be a dict of arrays"),
        ("env.kwargs.num_envs=9", "use rollout.envs"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_what_would_be_wrong_is_refused(here, settings, words):
    with pytest.raises(statewise.UserError, match=words):
        statewise.train([*COUNT, *settings.split()])
    assert list(here.iterdir()) == []
