"""Hydra's launchers, and a study on real Slurm."""

import re
import subprocess
import sys

import pytest

import slurm_cluster
from statewise.runs.folder import runs_below
from support import CAR, Command, eventually, outcomes, progress, train

STUDY = [
    *("sweep", "margin", *CAR, "generations=1500", "eval.every=500", "study.rungs=[]"),
    *("study.trials=2", "study.tune_seeds=1", "study.confirm_seeds=2"),
]


@pytest.fixture
def cluster():
    if reason := slurm_cluster.obstacle():
        pytest.skip(f"no Slurm: {reason}")
    with slurm_cluster.running() as running:
        yield running


def test_a_study_survives_a_requeue_and_the_death_of_its_command(cluster, tmp_path):
    folder = tmp_path / "on slurm"
    command = [sys.executable, "-m", "statewise", *STUDY, "hydra/launcher=submitit_slurm"]
    command += [f"output_dir={folder}"]
    first = cluster.start(*command, cwd=tmp_path)
    eventually(lambda: progress(folder) or first.poll() is not None)
    assert first.poll() is None
    # What Slurm sends before a time limit, or on pre-emption.
    array = cluster.ask("squeue", "-h", "-o", "%F").split()[0]
    started = next(run for run in runs_below(folder) if run.last_generation())
    job = ["hinge", "impala"].index(started.config()["loss"]["name"])
    cluster.ask("scancel", "--signal=USR2", f"{array}_{job}")
    first.kill()
    first.wait()

    second = cluster.start(*command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)
    output = second.communicate(timeout=400)[0]
    assert second.returncode == 0, output
    assert "still on Slurm" in output
    jobs = cluster.ask("scontrol", "show", "jobs")
    assert sorted(re.findall(r"Restarts=(\d+)", jobs)) == ["0", "0", "0", "1"], jobs

    Command(*STUDY, f"output_dir={tmp_path / 'local'}").succeed()
    assert (folder / "summary.json").read_text() == (tmp_path / "local/summary.json").read_text()
    assert outcomes(folder) == outcomes(tmp_path / "local")


def test_another_hydra_launcher_trains_the_same_runs(here):
    launcher = ["hydra/launcher=submitit_local", "workers=1"]
    Command("train", "-m", *CAR, "seed=0,1", *launcher, "output_dir=launched").succeed()
    train("direct", *CAR, "seed=0,1")
    assert outcomes("launched") == outcomes("direct")
