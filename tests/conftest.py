import os
from pathlib import Path

import pytest

os.environ["WANDB_MODE"] = "disabled"
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.setdefault("STATEWISE_CACHE", str(Path(__file__).parents[1] / ".pytest_cache/kernels"))
os.environ["PYTHONPATH"] = str(Path(__file__).parent)  # Subprocesses use toys.py too.


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty current folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
