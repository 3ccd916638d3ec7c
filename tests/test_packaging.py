"""The wheel holds everything, and runs from any folder."""

import os
import subprocess
import sys
import zipfile

from support import CAR, ROOT


def test_a_wheel_trains_from_another_folder(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    script = (
        "import sys, statewise.cli.main as cli; from statewise.config.sources import bundled; "
        "print(bundled('conf')); cli.main(sys.argv[1:])"
    )
    study = ["study.trials=1", "study.tune_seeds=1", "study.confirm_seeds=1", "backend=torch"]
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            script,
            "sweep",
            "margin",
            *CAR,
            *study,
            "generations=1",
            "workers=0",
        ],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(tmp_path / "site/statewise/conf"))
    assert len(list(tmp_path.glob("outputs/*/report.html"))) == 1


def test_the_sweeper_does_not_slow_other_hydra_programs():
    script = "import sys, hydra_plugins.statewise_sweeper.sweeper; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "hydra" in loaded.split()
    assert not {"torch", "statewise"} & set(loaded.split())
