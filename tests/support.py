"""Short ways to make specs, runs and commands."""

import multiprocessing
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import statewise
from statewise.cli.main import main
from statewise.config.compose import Composer
from statewise.runs.folder import runs_below
from statewise.training.environments import Environments
from statewise.training.preflight import check_env
from statewise.training.training import Training

ROOT = Path(__file__).parents[1]
COMPOSER = Composer()

# The paper's recipe, small enough that a generation takes a few milliseconds.
CAR = [
    "policy.width=8",
    "critic.width=8",
    "rollout.envs=2",
    "replay.size=6",
    "replay.sample=2",
    "generations=4",
]


def spec(*overrides):
    return COMPOSER.spec(overrides)


def toy(name, *overrides):
    """Overrides for an environment in toys.py."""
    return ["env=gym", f"env.id=toys:{name}-v0", "eval.episodes=2", *overrides]


def idea(name, *overrides):
    """Overrides for a Gymnasium environment in ideas.py."""
    return ["env=gym", f"env.id=ideas:{name}-v0", "eval.episodes=2", *overrides]


def task(name):
    """Overrides for a Gymnasium environment in tasks.py."""
    return ["env=gym", f"env.id=tasks:{name}-v0", "eval.episodes=2"]


def exported(run):
    """The run's policy in ONNX's runtime, as a function from named inputs to named outputs."""
    import onnxruntime

    main(["export", str(run.path)])
    session = onnxruntime.InferenceSession(run.path / "policy.onnx")
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def training(*overrides):
    """A run in memory, with no files and no Trainer."""
    settings = spec(*overrides)
    _, examined = check_env(settings, lambda *_, **__: None)
    run = Training(settings, Environments(settings, examined.layout, examined.traits))
    run.prefill(stopped=bool)
    return run


def fit(run, generations=None):
    """Returns each generation's metrics."""
    return [run.run_generation() for _ in range(generations or run.spec.budget - run.generation)]


def weights(run):
    return torch.nn.utils.parameters_to_vector(run.algorithm.parameters()).detach().cpu().numpy()


def gradient(optimizer, weight):
    """Of the optimiser's first step, which left a tenth of it in Adam's running mean."""
    assert optimizer.count == 1
    return 10 * dict(zip(optimizer.weights, optimizer.means, strict=True))[weight]


def train(folder, *overrides):
    """Train in this process. Returns the run folders."""
    statewise.train(["workers=0", *overrides, f"output_dir={folder}"])
    return runs_below(Path(folder))


def interrupt_after(patch, generation):
    """Ctrl-C arrives during this generation."""
    original = Training.run_generation

    def interrupting(self):
        if self.generation + 1 == generation:
            signal.raise_signal(signal.SIGINT)
        return original(self)

    patch.setattr(Training, "run_generation", interrupting)
    patch.setattr("statewise.training.module.UNWATCHED_SECONDS", 0)


def outcome(run):
    """All of a run that must not depend on how it was carried out."""
    rows = [{k: x for k, x in row.items() if k != "steps_per_second"} for row in run.metrics()]
    state = run.policy().policy.state_dict() if (run.path / "policy.pt").exists() else {}
    policy = {name: tensor.tolist() for name, tensor in state.items()}
    return run.result()["status"], run.result()["score"], rows, policy


def outcomes(folder):
    return {run.path.name: outcome(run) for run in runs_below(Path(folder))}


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return found


class Command:
    """`statewise ARGUMENTS` in a process of its own. It is forked, to save the imports."""

    def __init__(self, *arguments, before=None):
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        context = multiprocessing.get_context("fork")
        self.process = context.Process(target=self._run, args=(arguments, before))
        self.process.start()
        self.pid = self.process.pid

    def _run(self, arguments, before):
        os.setsid()
        for descriptor in (1, 2):
            os.dup2(self.log.fileno(), descriptor)
        sys.stdout = sys.stderr = open(1, "w", buffering=1, closefd=False)  # noqa: SIM115
        if before:
            before()
        main([str(argument) for argument in arguments])

    def wait(self):
        """The exit status."""
        self.process.join(240)
        assert self.process.exitcode is not None, self.output
        return self.process.exitcode

    def succeed(self):
        assert self.wait() == 0, self.output
        return self.output

    @property
    def output(self):
        return os.pread(self.log.fileno(), 10**7, 0).decode()


def progress(folder):
    return max((run.last_generation() for run in runs_below(Path(folder))), default=0)


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), tolerance, tolerance)
