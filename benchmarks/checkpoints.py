"""The cost of a checkpoint as replay fills up to a million transitions of HalfCheetah.

    python benchmarks/checkpoints.py

One is written every 3,000 steps, which is about what SAC takes in the default 10 seconds. To get
there soon, this run takes hardly any updates.
"""

import tempfile
import time
from pathlib import Path
from statistics import median
from unittest import mock

import statewise
from statewise.runs.recorder import Recorder

SETTINGS = ["env=half_cheetah", "loss=sac", "total_steps=1_200_000", "update.minibatches=1"]
SETTINGS += ["rollout.envs=30", "rollout.steps=100", "checkpoint.seconds=0", "eval.episodes=1"]

if __name__ == "__main__":
    seconds: dict[bool, list[float]] = {False: [], True: []}

    def save(recorder: Recorder, original=Recorder.save) -> None:
        began, replay = time.perf_counter(), recorder.training.replay
        original(recorder)
        seconds[replay.held == replay.size].append(time.perf_counter() - began)

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Recorder, "save", save):
        statewise.train([*SETTINGS, "workers=0", "wandb.mode=disabled", f"output_dir={folder}"])
        sizes = [file.stat().st_size for file in Path(folder).glob("*/replay/*")]
    first, full = (1e3 * median(x) for x in (seconds[False][:30], seconds[True]))
    print(f"A checkpoint takes {first:.0f} ms at first, and {full:.0f} ms once replay is full.")
    print(f"Replay then lies in {len(sizes)} files, of {sum(sizes) / 1e6:.0f} MB in all.")
