"""`statewise play`, and that loading a run executes nothing from it."""

import os

import imageio.v3 as imageio
import pytest
import torch
import yaml

import statewise
from statewise.deploy.play import episode, watchable
from support import CAR, Command, toy, train


@pytest.mark.parametrize(
    ("settings", "files"),
    [
        (CAR, ["play.mp4", "play_phase.png"]),
        (["env=cartpole", "generations=1", "update.epochs=1"], ["play.mp4"]),
        (toy("Narrow", "generations=1"), ["play.png"]),
    ],
)
def test_play_repeats_the_score_and_shows_an_episode(tmp_path, settings, files):
    (run,) = train(tmp_path, *settings)
    assert f"Score: {run.result()['score']:.2f}," in Command("play", tmp_path).succeed()
    assert sorted(path.name for path in run.path.glob("play*")) == files
    if "play.mp4" in files:
        first, *_, last = imageio.imiter(run.path / "play.mp4")
        assert (first != last).any()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_a_pickled_object_in_a_policy_is_not_loaded(here):
    (run,) = train("out", *CAR)
    torch.save({"format": 1, "layout": Trap()}, run.path / "policy.pt")
    with pytest.raises(statewise.UserError, match="more than tensors and plain data"):
        statewise.load_policy(run.path)
    assert not (here / "sprung").exists()


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"id": "trap:Env-v0"}, "lies in the run's folder"),
        ({"_target_": "trap.Env"}, "lies in the run's folder"),
        ({"_target_": "os.mkdir", "kwargs": {"path": "sprung"}}, "not a subclass"),
    ],
)
def test_a_runs_settings_cannot_run_code_from_its_folder(tmp_path, monkeypatch, env, words):
    (run,) = train(tmp_path, *CAR)
    (run.path / "trap.py").write_text("import os; os.mkdir('sprung')")
    (run.path / "config.yaml").write_text(yaml.dump(run.config() | {"env": {"name": "x", **env}}))
    monkeypatch.chdir(run.path)
    command = Command("play", ".")
    assert command.wait() == 2
    assert words in command.output
    assert not (run.path / "sprung").exists()


def test_the_episode_is_sampled_if_the_evaluation_is(tmp_path):
    (run,) = train(tmp_path, *toy("Narrow", "generations=1"))
    env = watchable(run.spec().env)

    def actions(sample):
        return [step.action.tolist() for step in episode(env, run.policy(), 0, 5, sample)]

    assert actions(True) == actions(True) != actions(False)
