"""Replay of transitions and of frames, and its files."""

import numpy as np
import pytest
import torch

from statewise.runs import replay_files
from support import assert_close, fit, interrupt_after, outcome, task, train, training

DQN = ["loss=dqn", "policy.width=4", "replay.warmup=0", "replay.sample=4", "update.minibatches=1"]
STACK = "env.wrappers=[{_target_:gymnasium.wrappers.FrameStackObservation,stack_size:4}]"


@pytest.mark.parametrize("env", ["gym", "vector"])
@pytest.mark.parametrize(("n", "size"), [(1, 1000), (3, 1000), (3, 50), (9, 31)])
def test_a_transition_sums_n_steps_of_one_episode(env, n, size):
    settings = [f"replay.n_step={n}", f"replay.size={size}", "rollout.envs=3", "rollout.steps=2"]
    run = training(*task("Count"), f"env={env}", *DQN, *settings, "backend=torch")
    fit(run, 30)
    drawn = run.replay.draw(np.random.default_rng(0), 500, torch.tensor(0.5))
    first, last = (drawn[name][:, 0].int().tolist() for name in ("observation", "next_observation"))
    lengths = np.subtract(last, first)
    assert set(lengths) == set(range(1, min(n, 4) + 1))
    paid = [
        sum(0.5**k * (a + k + 1) for k in range(m)) for a, m in zip(first, lengths, strict=True)
    ]
    assert_close(drawn["reward"], paid, 1e-6)
    assert_close(drawn["discount"], 0.5**lengths * (1 - drawn["terminated"].numpy()), 1e-6)
    # Only an episode's end or the newest steps cut one short, although a generation has two steps.
    is_whole = (lengths == n) | (drawn["terminated"].numpy() > 0) | (np.array(last) == 4)
    assert is_whole.mean() > (0.95 if size == 1000 and env == "gym" else 0.5)


def test_each_frame_of_a_stack_is_kept_once_and_dropped_in_time():
    settings = ["rollout.envs=2", "rollout.steps=10", "replay.size=200", "backend=torch"]
    run, pairs = training(*task("Static"), STACK, *DQN, "replay.n_step=1", *settings), []
    for _ in range(30):
        fit(run, 1)
        steps = run.rollout.recorded
        both = torch.cat([steps["observation"], steps["next_observation"]], -1)
        pairs += [row.tobytes() for row in both.flatten(0, 1).numpy()]
    assert both.dtype == torch.uint8
    assert 220 <= len(run.replay.frames) <= 1.1 * 220 + 22  # An episode of 10 steps has 11.
    drawn = run.replay.draw(np.random.default_rng(0), 3000, torch.tensor(1.0))
    both = torch.cat([drawn["observation"], drawn["next_observation"]], -1)
    assert {row.tobytes() for row in both.numpy()} == set(pairs[-200:])


SHORT = ["generations=12", "rollout.envs=2", "rollout.steps=7", "checkpoint.seconds=0"]
SHORT += ["eval.every=6", "eval.max_steps=20", "policy.width=4"]
CONTINUOUS = ["env=pendulum", "critic.width=4", "replay.sample=8", "replay.warmup=30"]
CONTINUOUS += ["normalize.observations=true", "normalize.rewards=true", "eval.episodes=2"]
PAIRS = ["rollout.group_size=2", "update.minibatches=1"]
RESUMED = {
    "sac": [*CONTINUOUS, "loss=sac", "replay.size=45"],
    "td3": [*CONTINUOUS, "loss=td3", "replay.n_step=2"],
    "dqn on frames": [*task("Static"), STACK, *DQN, "replay.size=40", "loss.target_every=5"],
    "hinge on frames": [*task("Spot"), "recipe=replay", "replay.size=5", "replay.sample=2"],
    "pqn with masks": [*task("Doors"), "loss=pqn"],
    "gru": ["env=cartpole", "network=gru", "critic.width=4", "update.epochs=1", "eval.episodes=2"],
    "tokens": ["env=tokens", "loss=gspo", "env.kwargs.length=3", "eval.episodes=4", *PAIRS],
    "groups": [*task("Count"), "loss=grpo", "update.reference_kl=0.1", *PAIRS],
    "nested actions": [*task("Cockpit"), "env.kwargs.icy=true"],
}


@pytest.mark.parametrize("name", RESUMED)
def test_a_run_continues_to_the_same_bits(tmp_path, name, monkeypatch):
    monkeypatch.setattr(replay_files, "SMALLEST", 1000)
    monkeypatch.setattr(replay_files, "LARGEST", 5000)
    (straight,) = train(tmp_path / "straight", *SHORT, *RESUMED[name])
    for generation in (1, 7):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupt_after(patch, generation)
            train(tmp_path / "stopped", *SHORT, *RESUMED[name])
    (stopped,) = train(tmp_path / "stopped", *SHORT, *RESUMED[name])
    assert outcome(stopped) == outcome(straight)
    assert [note for note in stopped.result()["notes"] if "eval.max_steps" not in note] == []


def test_a_checkpoint_writes_only_new_transitions_and_old_pieces_go(tmp_path, monkeypatch):
    written, save = [], replay_files.save_tensors

    def counting(path, piece):
        written.append(len(piece["stored"]["reward"]))
        save(path, piece)

    monkeypatch.setattr(replay_files, "SMALLEST", 0)
    monkeypatch.setattr(replay_files, "save_tensors", counting)
    monkeypatch.setattr("statewise.training.module.UNWATCHED_SECONDS", 0)
    (run,) = train(tmp_path, *SHORT, *RESUMED["sac"])
    assert written == [14] * 12
    assert len(list(run.path.glob("replay/*"))) == 4  # 45 rows lie in these.
    assert "stored" not in torch.load(run.path / "checkpoint.pt")["state"]["replay"]


@pytest.mark.parametrize("harm", ["delete", "flip"])
def test_a_lost_piece_starts_the_run_again(tmp_path, harm):
    (straight,) = train(tmp_path / "straight", *SHORT, *RESUMED["sac"])
    (run,) = train(tmp_path / "harmed", *SHORT, *RESUMED["sac"], "generations=6")
    (piece,) = run.path.glob("replay/*")
    data = bytearray(piece.read_bytes())
    data[data.index(torch.load(piece)["stored"]["reward"].numpy().tobytes())] ^= 1
    piece.write_bytes(data)
    if harm == "delete":
        piece.unlink()
    (run,) = train(tmp_path / "harmed", *SHORT, *RESUMED["sac"])
    notes = " ".join(run.result()["notes"])
    assert f"{piece.name} was missing or damaged, so training began again" in notes
    assert outcome(run) == outcome(straight)
