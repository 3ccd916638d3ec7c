"""`python -m src.train`: `statewise train`, from a checkout."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parent))
    from statewise.cli.main import main

    main(["train", *sys.argv[1:]])
