"""Trains one run, from what its folder holds."""

from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import statewise.lean_lightning  # noqa: F401  Before anything else imports Lightning.
from statewise.errors import system_fault
from statewise.generators import OwnGenerators
from statewise.networks.stored import StoredPolicy
from statewise.processes.heap import keep_large_arrays_off_the_heap
from statewise.runs.checkpoint import load_checkpoint
from statewise.runs.folder import RunFolder, single_run
from statewise.runs.recorder import Recorder, StoppedError
from statewise.spec import Spec
from statewise.training.environments import Environments
from statewise.training.module import TrainingModule
from statewise.training.preflight import Findings
from statewise.training.trainer import fit, make_callbacks, make_logger
from statewise.training.training import Training


def source_policy(spec: Spec) -> StoredPolicy | None:
    """The policy that `init_from` names."""
    if spec.init_from is None:
        return None
    return single_run(Path(spec.init_from).expanduser()).policy()


def train_run(
    run: RunFolder, until: int, findings: Findings, stopped: Callable[[], bool], cores: int = 1
) -> None:
    """From its checkpoint, if it has one, up to generation `until`, on at most `cores`."""
    spec = run.spec()
    saved, notes = load_checkpoint(run.path, spec)
    if findings.layout.has_images:
        keep_large_arrays_off_the_heap()
    shaped = run.first_format() == 1
    envs = Environments(spec, findings.layout, findings.traits, cores, shaped)
    with OwnGenerators(spec.seed), closing(envs):
        training = Training(spec, envs, None if saved else source_policy(spec))
        callbacks, logger = make_callbacks(spec), make_logger(spec, run.path)
        training.backend.cores = cores
        training.backend.exposed |= bool(callbacks)
        module = TrainingModule(training, until, watched=bool(callbacks or logger))
        recorder = Recorder(run, module, callbacks, stopped)
        recorder.notes += notes
        if saved:
            recorder.restore(saved)
        del saved
        if spec.env.wrappers and not shaped:
            run.update_result("interrupted", wrapper_kinds=findings.wrapper_kinds)
        try:
            training.prefill(stopped)
            if training.generation < until and not (recorder.stopped_early or stopped()):
                if logger:
                    logger.log_hyperparams(spec.flat)
                with suppress(StoppedError):
                    fit(module, [*callbacks.values(), recorder], logger, run.path)
            if training.generation:
                recorder.save()
        except Exception as error:
            if not (system_fault(error) or stopped()):
                recorder.write_up_to_failure()
            raise
