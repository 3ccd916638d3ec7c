"""`statewise export`: a trained policy as a stand-alone ONNX file."""

from collections.abc import Sequence
from pathlib import Path

from statewise.cli.arguments import Parser
from statewise.errors import UserError
from statewise.guard import no_code_from
from statewise.runs.folder import single_run


def main(argv: Sequence[str]) -> None:
    parser = Parser("export", "Write a policy as ONNX, with its normaliser and action limits.")
    parser.add_argument("run", type=Path, help="a run's folder")
    parser.add_argument("-o", "--output", type=Path, help="default: RUN/policy.onnx")
    parser.add_argument("--best", action="store_true", help="the best evaluated policy")
    arguments = parser.parse_args(argv)
    run = single_run(arguments.run)
    file = arguments.output or run.path / ("best.onnx" if arguments.best else "policy.onnx")
    if file.suffix.lower() != ".onnx" or not file.parent.is_dir():
        raise UserError(f"{file} should end in .onnx, and lie in a folder that exists.")
    with no_code_from(run.path):
        from statewise.deploy.export import export, input_names, output_names

        policy = run.policy(arguments.best)
        export(policy, file)
    inputs, outputs = (", ".join(names(policy)) for names in (input_names, output_names))
    print(f"Policy: {file}, from {inputs} to {outputs}")
