"""Runs a command under Hydra's sweeper, which connects it to the launcher that the user chose."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hydra._internal.hydra import Hydra
from hydra.errors import HydraException
from omegaconf import DictConfig

from statewise.config.compose import config_loader
from statewise.config.overrides import Assignment
from statewise.errors import UserError, missing_extra
from statewise.runs.campaign import Launch
from statewise.runs.cluster import Cluster, run_manifest
from statewise.runs.plan import Planner

CLUSTER_WORKERS = 1  # Each population is a job, and the scheduler decides how many run at once.
CLUSTER_GIB = 4  # For each job, unless hydra.launcher.mem_gb says otherwise.
REQUEUES = 100  # After time limits. Hydra's default is none.

Command = Callable[[Planner, Launch | None], Path]


def under_hydra(
    command: Command, workers: int | None, overrides: Sequence[str], config_dirs: Sequence[Path]
) -> Path:
    """`overrides` are the `hydra.*` and `hydra/*` ones."""
    for line in overrides:
        if line.startswith(("hydra.run.", "hydra.sweep.", "hydra/sweeper", "hydra.sweeper.")):
            raise UserError(f"{line}: use output_dir for the folder, and study.* for a search.")
    task = _Task(command, workers, overrides)
    hydra = Hydra("statewise", config_loader(config_dirs))
    try:
        return hydra.multirun("launch", task, list(overrides), with_log_configuration=False)
    except HydraException as error:
        reason = str(error).split("\n\nConfig search path")[0].replace("\n\n", " ")
        if "Could not find 'hydra/launcher/submitit" in reason:
            reason = missing_extra("The submitit launcher", "slurm")
        raise UserError(reason) from error


class _Task:
    def __init__(self, command: Command, workers: int | None, overrides: Sequence[str]) -> None:
        self.command, self.workers = command, workers
        self.given = {line.partition("=")[0].lstrip("+") for line in overrides}

    def __getstate__(self) -> dict[str, Any]:
        return {}  # A job needs nothing but its manifest.

    def __call__(self, job: DictConfig) -> None:
        run_manifest(Path(job.manifest))

    def sweep(self, config: DictConfig, launch: Callable[[list[list[str]]], Any]) -> Path:
        if config.hydra.runtime.choices["hydra/launcher"] == "basic":
            return self.command(Planner(self.workers), None)
        launcher = config.hydra.launcher
        slurm = launcher._target_.endswith("SlurmLauncher")
        if slurm and not shutil.which("sbatch"):
            raise UserError("hydra/launcher=submitit_slurm needs Slurm, and sbatch is not on PATH.")
        if slurm and "hydra.launcher.max_num_timeout" not in self.given:
            launcher.max_num_timeout = launcher.max_num_timeout or REQUEUES

        def submit(name: str, logs: Path, manifests: Sequence[Path]) -> Any:
            config.hydra.sweep.dir = str(logs)
            if slurm:
                launcher.name = name
            where = str(Assignment("hydra.sweep.dir", str(logs)))
            return launch([[str(Assignment("manifest", str(path))), where] for path in manifests])

        memory = int((launcher.get("mem_gb") or CLUSTER_GIB) * 2**30) if slurm else None
        workers = self.workers or (CLUSTER_WORKERS if slurm else None)
        return self.command(Planner(workers, memory), Cluster(submit, slurm))
