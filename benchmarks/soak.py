"""Kills commands and their workers at random moments, and compares the results with clean ones.

python benchmarks/soak.py [KILLS]
"""

import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import statewise.cli.multirun  # noqa: F401  Imported once here, so that kills land in real work.
from support import CAR, Command, eventually, outcomes

COMMON = [*CAR, "eval.every=50", "checkpoint.seconds=0.1", "workers=2", "wandb.mode=offline"]
STUDY = ["study.searches=2", "study.trials=3", "study.confirm_seeds=2"]
SMALL = ["policy.width=8", "critic.width=8", "eval.episodes=4", *COMMON[len(CAR) :]]
SAC = ["loss=sac", "replay.sample=32", "replay.size=3000", "total_steps=24_000"]
COMMANDS = [
    ["train", "-m", "env=pendulum", *SAC, *SMALL, "seed=range(3)"],
    ["train", "-m", "env=cartpole_positions", "network=gru", *SMALL, "generations=400", "seed=0,1"],
    ["train", "-m", *COMMON, "generations=400", "loss=hinge,ppo", "seed=range(3)", "schedule.lr=0"],
    ["sweep", "margin", *COMMON, "generations=100", *STUDY],
]


def results(folder: Path) -> tuple:
    """Every run's status, score, metrics and weights, the summary, and the number of W&B runs."""
    summary = [file.read_text() for file in folder.glob("summary.json")]
    return outcomes(folder), summary, len(list(folder.glob("wandb/offline-run-*")))


def disturb(command: Command, rng: random.Random, tally: Counter) -> bool:
    """Send one signal, unless the command ends first. True if it was aimed at the command."""
    command.process.join(rng.uniform(0.05, 2.5))
    number = rng.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
    with suppress(psutil.Error, ProcessLookupError):
        if command.process.is_alive():
            children = psutil.Process(command.pid).children()
            training = [
                x
                for x in children
                if any("seed-" in f.path and f.path.endswith(".lock") for f in x.open_files())
            ]
            worker = rng.choice(training) if training and rng.random() < 0.5 else None
            os.kill(worker.pid if worker else command.pid, number)
            tally["worker" if worker else "command", number.name] += 1
            return worker is None
    return False


def main(kills: int) -> None:
    rng, tally, began = random.Random(0), Counter(), time.time()
    with tempfile.TemporaryDirectory() as temporary:
        root, expected = Path(temporary), []
        for index, arguments in enumerate(COMMANDS):
            Command(*arguments, f"output_dir={root / f'clean{index}'}").succeed()
            expected.append(results(root / f"clean{index}"))
        for round_ in count():
            folder, index, status = root / str(round_), round_ % len(COMMANDS), None
            while status != 0:
                command = Command(*COMMANDS[index], f"output_dir={folder}")
                while command.process.is_alive() and tally.total() < kills:
                    if disturb(command, rng, tally):
                        break
                status = command.wait()
                assert "Traceback" not in command.output, command.output
                assert status in (0, 130, -signal.SIGKILL, -signal.SIGTERM), command.output
                eventually(lambda session=command.pid: not _members(session), 10)
            assert results(folder) == expected[index], f"round {round_} differs"
            if tally.total() >= kills:
                break
    print(f"{tally.total()} kills over {round_ + 1} commands in {time.time() - began:.0f} s")
    print("Every result equals the undisturbed one, and no process was left behind.")
    for (target, name), times in sorted(tally.items()):
        print(f"  {name} to a {target}: {times}")


def _members(session: int) -> list[int]:
    alive = []
    for process in psutil.process_iter(["status"]):
        with suppress(ProcessLookupError):
            if os.getsid(process.pid) == session and process.info["status"] != "zombie":
                alive.append(process.pid)
    return alive


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
