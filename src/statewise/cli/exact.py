"""`statewise exact`: picks one of the exact lab's jobs."""

from collections.abc import Sequence
from importlib import import_module

from statewise.errors import UserError, nearest

# Each is a module exact_<job> with a `main(argv)`, imported only when it is called.
JOBS = {
    "evaluate": "solve for a policy's objective, values and gradient, and for the optimum",
    "improve": "iterate an update or a loss, and certify that no state gets worse",
    "gradients": "measure the bias and variance of policy gradient estimators",
    "labels": "measure how often each advantage estimator has the right sign",
}

USAGE = "usage: statewise exact JOB FILE [--help] ...\n\n" + "\n".join(
    f"  {name:11}{summary}" for name, summary in JOBS.items()
)


def main(argv: Sequence[str]) -> None:
    job, *arguments = argv or ["--help"]
    if job in ("-h", "--help"):
        print(USAGE)
    elif job in JOBS:
        import_module(f"statewise.cli.exact_{job}").main(arguments)
    else:
        raise UserError(f"Unknown job '{job}'. {nearest(job, JOBS)}")
