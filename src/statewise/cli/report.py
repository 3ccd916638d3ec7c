"""`statewise report`: compare the runs in any folders."""

import argparse
import hashlib
from collections.abc import Sequence
from pathlib import Path

from statewise.errors import UserError
from statewise.files import slug


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="statewise report",
        description="Compare the runs in any folders, finished or not. Writes report.html, "
        "and the figures and tables in report/ beside it.",
    )
    parser.add_argument("folders", metavar="DIR", nargs="+", type=Path, help="a folder of runs")
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        type=Path,
        help="the folder to write in (default: DIR, or for several, one under outputs/reports/)",
    )
    arguments = parser.parse_intermixed_args(argv)

    from statewise.report.page import publish
    from statewise.report.sections import gather
    from statewise.report.terminal import print_overview

    destination = _destination(arguments.folders, arguments.output)
    contents = gather(arguments.folders)
    if not contents.sections:
        raise UserError(f"No run can be read. {next(iter(contents.unreadable.values()))}")
    page = publish(contents, arguments.folders, destination)
    print_overview({s.title: s.comparison for s in contents.sections}, contents.unreadable, page)


def _destination(folders: Sequence[Path], output: Path | None) -> Path:
    from statewise.report.page import PAGE, is_report
    from statewise.report.sections import is_output_folder

    sources = sorted({folder.resolve() for folder in folders})
    outermost = [path for path in sources if not any(up in sources for up in path.parents)]
    if output is None and len(outermost) == 1:
        output = next(folder for folder in folders if folder.resolve() == outermost[0])
    elif output is None:
        digest = hashlib.sha256(repr(outermost).encode()).hexdigest()[:6]
        name = slug("+".join(path.name for path in outermost))
        output = Path("outputs", "reports", f"{name}-{digest}")
    if output.is_file() or output.suffix == ".html":
        raise UserError(f"-o takes a folder, in which {PAGE} is written; {output} names a file.")
    if is_output_folder(output) and outermost != [output.resolve()]:
        raise UserError(
            f"{output} keeps the report on its own runs. Give -o another folder for this one."
        )
    if (output / PAGE).exists() and not is_report(output / PAGE):
        raise UserError(f"{output / PAGE} was not written by statewise. Give -o another folder.")
    return output
