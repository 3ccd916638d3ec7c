"""Sets up .venv if need be, and hands the arguments to its Python: python3 run.py -m pytest"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

root = Path(__file__).resolve().parent
python, stamp = root / ".venv/bin/python", root / ".venv/installed"
recipe = b"".join((root / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
wanted = hashlib.sha256(recipe + bytes(root)).hexdigest()

if not (stamp.exists() and stamp.read_text() == wanted):
    if not (3, 11) <= sys.version_info[:2] <= (3, 13):
        sys.exit(
            f"statewise needs Python 3.11, 3.12 or 3.13, and this is {sys.version.split()[0]}."
        )
    print("Installing into .venv. This takes a few minutes, once.", file=sys.stderr)
    venv.create(root / ".venv", with_pip=True, symlinks=True)
    install = [python, "-m", "pip", "install", "-c", "constraints.txt", "-e", ".[test]"]
    done = subprocess.run(install, cwd=root, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    stamp.write_text(wanted)

os.execv(python, [python, *sys.argv[1:]])
