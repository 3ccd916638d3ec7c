"""Writes run folders to W&B. The only module that imports it."""

import csv
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from statewise.errors import UserError, describe
from statewise.files import flatten, read_record, write_record
from statewise.runs.folder import RunFolder
from statewise.spec import Wandb, identity

POINTS = 200  # Rows sent for each run, beside its evaluations. metrics.csv has them all.
MARK = "wandb.json"

# By default W&B also records the host, paths, arguments, hardware, packages, output and code.
PRIVATE: dict[str, Any] = {
    "host": "",
    "program": "statewise",
    "console": "off",
    "silent": True,
    "save_code": False,
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


class Writer:
    def __init__(self, folder: Path, settings: Wandb) -> None:
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        os.environ["WANDB_MODE"] = settings.mode
        os.environ["WANDB_SILENT"] = "true"
        os.environ.pop("WANDB_SERVICE", None)  # That would be the calling program's service.
        import wandb

        self.wandb: Any = wandb
        self.folder, self.settings, self.mode = folder, settings, settings.mode
        self.open: dict[RunFolder, Any] = {}
        self.notes: list[str] = []

    def mirror(self, runs: Sequence[RunFolder], in_progress: bool) -> None:
        ending = []
        for run in runs:
            result = run.result()
            ended = result["status"] != "interrupted"
            state = [self.mode, result["status"], result["generation"]]
            if (ended or (in_progress and self.mode == "online")) and self._mark(run.path)[
                "sent"
            ] != state:
                self._send(run, result)
            if run in self.open and (ended or not in_progress):
                ending.append((run, self.open.pop(run), result))
        # Finishing mostly waits for W&B's service.
        with ThreadPoolExecutor(len(ending) or 1) as pool:
            list(pool.map(lambda item: self._finish(*item), ending))

    def _send(self, run: RunFolder, result: dict[str, Any]) -> None:
        config = run.config()
        if run not in self.open:
            self.open[run] = self._init(run.path, config=config, **_names(run, config))
            self.open[run].define_metric("*", step_metric="env_steps")
        remote, budget = self.open[run], run.spec().budget
        stride, sent = -(-budget // POINTS), remote.step
        rows = run.metrics()
        for row in rows:
            generation = int(row["generation"])
            wanted = generation % stride == 0 or "eval_return" in row
            if generation >= sent and (wanted or generation == result["generation"]):
                remote.log(row | {"generation": generation}, step=generation, commit=True)

    def _finish(self, run: RunFolder, remote: Any, result: dict[str, Any]) -> None:
        remote.summary.update({key: result[key] for key in ("status", "score", "error")})
        remote.finish(exit_code=int(result["status"] == "failed"))
        sent = [remote.settings.mode, result["status"], result["generation"]]
        write_record(run.path / MARK, {"id": remote.id, "sent": sent}, durable=False)

    def _mark(self, folder: Path) -> dict[str, Any]:
        """A folder's W&B id, and what W&B is known to have of it."""
        try:
            return read_record(folder / MARK)
        except UserError:
            mark = {"id": secrets.token_hex(6), "sent": None}
            write_record(folder / MARK, mark, durable=False)
            return mark

    def _init(self, folder: Path, **fields: Any) -> Any:
        run_id = self._mark(folder)["id"]
        # Offline, a run is written whole each time, so a continued run is still one run.
        for stale in (self.folder / "wandb").glob(f"offline-run-*-{run_id}"):
            shutil.rmtree(stale)
        timeout = float(os.environ.get("WANDB_INIT_TIMEOUT", 20))
        try:
            remote = self.wandb.init(
                id=run_id,
                mode=self.mode,
                resume="allow" if self.mode == "online" else None,
                project=self.settings.project,
                entity=self.settings.entity,
                dir=str(self.folder),
                reinit="create_new",
                settings=self.wandb.Settings(**PRIVATE, init_timeout=timeout, symlink=False),
                **fields,
            )
        except self.wandb.Error as error:
            if self.mode != "online":
                raise
            reason = describe(error).splitlines()[0][:200]
            self.notes.append(f"W&B could not be reached, so runs are kept offline ({reason}).")
            self.mode = "offline"
            (folder / MARK).unlink()  # W&B's service still counts that id as in use.
            return self._init(folder, **fields)
        if self.mode == "online":
            self.notes.append(f"W&B: {remote.project_url}")
        return remote

    def summarise(self, names: Sequence[str]) -> None:
        """The verdict and the figures, as the report wrote them."""
        summary, report = read_record(self.folder / "summary.json"), self.folder / "report"
        name = names[0]
        remote = self._init(self.folder, name=f"{name} summary", group=name, job_type="summary")
        with (report / "verdict.csv").open(encoding="utf-8-sig", newline="") as file:
            columns, *rows = csv.reader(file)
        figures = {path.stem: self.wandb.Image(str(path)) for path in sorted(report.glob("*.png"))}
        remote.log({"verdict_table": self.wandb.Table(columns, rows), **figures})
        remote.summary["verdict"] = summary["verdict"]
        remote.finish()

    def close(self, _: Any) -> None:
        self.mirror(list(self.open), in_progress=False)
        self.wandb.teardown()


def _names(run: RunFolder, config: dict[str, Any]) -> dict[str, Any]:
    """Seeds of one setting share a group. Its hash keeps other commands' settings apart."""
    setting = {key: x for key, x in identity(flatten(config)).items() if key != "seed"}
    digest = hashlib.sha256(json.dumps(setting, sort_keys=True).encode()).hexdigest()[:6]
    labels = config.get("labels", {})
    return {
        "name": run.path.name,
        "group": f"{run.path.name.rpartition('_seed-')[0]}_{digest}",
        "job_type": labels.get("phase", "train"),
        "tags": [f"{key}:{value}"[:64] for key, value in labels.items()],
    }
