"""The `statewise` command: picks a subcommand, and turns errors into messages."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from statewise.errors import UserError, nearest
from statewise.plugins import allow_local_imports

# Each is a module of this package with a `main(argv)`, imported only when it is called.
COMMANDS = {
    "train": "train one run, or many with -m",
    "sweep": "tune, confirm and judge the variants of a study file",
    "report": "compare the runs in any folders",
    "play": "score a trained policy and record a video",
    "export": "write a trained policy as a stand-alone ONNX file",
    "exact": "check claims exactly on a finite MDP",
}

USAGE = "usage: statewise COMMAND [--help] ...\n\n" + "\n".join(
    f"  {name:8}{summary}" for name, summary in COMMANDS.items()
)


def main(argv: Sequence[str] | None = None) -> None:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(f"statewise {version('statewise')}" if command == "--version" else USAGE)
        return
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal may have no way to show a name.
        sys.stdout.reconfigure(errors="backslashreplace")
    allow_local_imports()
    # Importing PyTorch and Lightning makes a million objects that are never garbage.
    gc.set_threshold(200_000)
    try:
        if command not in COMMANDS:
            raise UserError(f"Unknown command '{command}'. {nearest(command, COMMANDS)}")
        import_module(f"statewise.cli.{command}").main(arguments)
    except BrokenPipeError:  # As after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    except KeyboardInterrupt as stop:
        print(str(stop) or "Interrupted.", file=sys.stderr)
        sys.exit(130)
    except ImportError as error:  # A compiled module reports Ctrl-C during its import as this.
        if not isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
            raise
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
    finally:
        gc.freeze()  # Or the interpreter would look through them all again as it exits.
