"""Time and size of `statewise report` over 1,000 synthetic runs, in several mixes.

    python benchmarks/report.py [--rows 3000] [--mix study]

Exits with status 1 if a report takes over 10 s or 15 MB. Each mix needs about 0.5 GB in the
temporary folder at 3,000 rows.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from statewise.files import flatten
from statewise.runs.folder import METRICS, find_runs

# In place of this folder, where this file would hide the tests' `report`.
sys.path[0:1] = [str(Path(__file__).parents[1] / "tests")]
from report.synthetic import COLUMNS, write_run, write_study  # noqa: E402

MAX_SECONDS, MAX_MEGABYTES = 10, 15
DIAGNOSTICS = 12
# Environments, settings on each, and seeds of each.
MIXES = {
    "1000-seeds": (1, 1, 1000),
    "63-settings": (1, 63, 16),
    "250-settings": (1, 250, 4),
    "1000-settings": (1, 1000, 1),
    "25-environments": (25, 5, 8),
    "1000-environments": (1000, 1, 1),
    "16-runs": (1, 4, 4),
}


def real_settings():
    """A real run's settings, so that config.yaml costs what it really does to read."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["generations=1", "wandb.mode=disabled", f"output_dir={folder}"]
        command = [sys.executable, "-m", "statewise", "train", *options]
        subprocess.run(command, check=True, capture_output=True)
        return flatten(find_runs(Path(folder))[0].config())


def write_mix(folder, mix, settings, rng):
    if mix == "study":
        variants = {f"variant{k}": rng.normal(150 + k, size=16) for k in range(4)}
        write_study(folder, variants, trials=117, brought=settings)
        return
    environments, values, seeds = MIXES[mix]
    for index, (place, value, seed) in enumerate(np.ndindex(environments, values, seeds)):
        typed = {"loss.margin": 0.05 + value / 500}
        typed |= {"env.name": "gym", "env.id": f"Task{place}-v0"} if place else {}
        write_run(folder / str(index), rng.normal(150), seed, typed, brought=settings)


def write_metrics(folder, rows, rng):
    """Give every run `rows` rows, all of them evaluations: the most that a report must parse."""
    runs = find_runs(folder)
    columns = COLUMNS + [f"diagnostic{k}" for k in range(DIAGNOSTICS)]
    texts = []
    for run in runs[:8]:
        table = rng.normal(size=(rows, len(columns)))
        table[:, :2] = np.arange(1, rows + 1)[:, None] * [1, 800]
        table[:, 2:4] += 150 * (1 - np.exp(-5 * table[:, :1] / rows))
        run.write_metrics(columns, table.tolist())
        texts.append(run.metrics_text())
    for index, run in enumerate(runs):
        (run.path / METRICS).write_text(texts[index % len(texts)])
    return len(runs)


def measure(folder):
    """Wall seconds and CPU seconds of the whole command, and megabytes of all that it wrote."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, "-m", "statewise", "report", str(folder)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    written = [folder / "report.html", *(folder / "report").iterdir()]
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return wall, cpu, sum(path.stat().st_size for path in written) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=3000, help="of each metrics.csv")
    parser.add_argument("--mix", nargs="+", choices=[*MIXES, "study"], default=[*MIXES, "study"])
    arguments = parser.parse_args()
    settings, rng, passed = real_settings(), np.random.default_rng(0), True
    print("| Mix | Runs | Rows each | Wall s | CPU s | MB |\n|:--|--:|--:|--:|--:|--:|")
    for mix in arguments.mix:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            write_mix(folder, mix, settings, rng)
            runs = write_metrics(folder, arguments.rows, rng)
            wall, cpu, size = measure(folder)
        figures = f"{wall:.1f} | {cpu:.1f} | {size:.1f}"
        print(f"| {mix} | {runs:,} | {arguments.rows:,} | {figures} |", flush=True)
        passed &= wall < MAX_SECONDS and size < MAX_MEGABYTES
    sys.exit(not passed)


if __name__ == "__main__":
    main()
