"""Start-up, planning, checkpoints, and how time and memory grow with the work."""

import subprocess
import tempfile
import time
from pathlib import Path

from measuring import ENVIRONMENT, STATEWISE, measure, spread, steady
from statewise.runs.folder import runs_below


def seconds(*arguments: str) -> float:
    began = time.perf_counter()
    subprocess.run([*STATEWISE, *arguments], env=ENVIRONMENT, check=True, capture_output=True)
    return time.perf_counter() - began


def first_generation(*overrides: str) -> float:
    """Until its row is in metrics.csv, so this includes the whole of that generation."""
    with tempfile.TemporaryDirectory() as folder:
        began, command = (
            time.perf_counter(),
            [*STATEWISE, "train", *overrides, f"output_dir={folder}"],
        )
        with subprocess.Popen(
            command, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            while process.poll() is None and not any(
                x.last_generation() for x in runs_below(Path(folder))
            ):
                time.sleep(0.02)
            process.terminate()
            return time.perf_counter() - began


print("--help, s:", spread([seconds("train", "--help") for _ in range(3)], ".2f"))
for overrides in (["loss=hinge"], ["env=cartpole", "loss=ppo"]):
    first_generation(*overrides)
    times = [first_generation(*overrides) for _ in range(3)]
    print(f"first generation done, {' '.join(overrides)}, s:", spread(times, ".2f"))
grid = ["-m", "loss=hinge,ppo", "policy.width=32,128", "gamma=0.9,0.99", "seed=range(128)"]
print(
    "1,024 jobs planned, s:",
    spread([seconds("train", *grid, "--dry-run") for _ in range(3)], ".2f"),
)

one, many = (measure(steady("generations=4", f"seed=range({n})"))["megabytes"] for n in (1, 16))
print(f"memory for each added seed on the car: {(many - one) / 15:.0f} MB")
print(
    f"checkpoints, share of a default run: {measure(steady('loss=hinge'))['checkpoint_share']:.1%}"
)

for seeds, steps in ((16, 20_000), (160, 20_000), (16, 200_000)):
    command = [
        "train",
        "-m",
        "env=pendulum",
        "loss=ppo",
        f"seed=range({seeds})",
        f"total_steps={steps}",
    ]
    found = measure([*STATEWISE, *command], pinned=False)
    print(
        f"{seeds} seeds of {steps:,} steps: {found['seconds']:.1f} s, {found['megabytes']:.0f} MB"
    )
