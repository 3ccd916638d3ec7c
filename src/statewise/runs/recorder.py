"""The callback that keeps a run's folder: metrics, checkpoints, policies and the result."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import Callback

from statewise.networks.stored import to_stored
from statewise.runs.checkpoint import PREVIOUS, save_checkpoint, save_tensors
from statewise.runs.folder import BEST, POLICY, RunFolder, Status
from statewise.runs.history import History
from statewise.runs.replay_files import Pieces, delete_other_pieces, load_pieces, save_pieces
from statewise.training.callbacks import restore_state, state_of
from statewise.training.format1 import restore_format_1
from statewise.training.module import TrainingModule
from statewise.training.replay import TransitionReplay

FLUSH_SECONDS = 1.0
SAVE_SECONDS = 10.0  # The shortest automatic interval between checkpoints.
SAVE_SHARE = 0.02  # The most of its time that a run should spend on them.


class StoppedError(Exception):
    """Ends a fit that was asked to stop, before callbacks take that for the end of an epoch."""


class Recorder(Callback):
    """`others` are the user's callbacks, whose states are part of a checkpoint."""

    def __init__(
        self,
        run: RunFolder,
        module: TrainingModule,
        others: Mapping[str, Callback],
        stopped: Callable[[], bool],
    ) -> None:
        self.run, self.module, self.others, self.stopped = run, module, others, stopped
        self.training, self.spec = module.run, module.spec
        self.history = History(run, self.spec.budget, self.spec.steps_per_generation)
        self.notes: list[str] = []
        self.best: dict[str, Any] = {"score": -math.inf}
        self.stopped_early = False
        self._states_of_others: dict[str, Any] = {}
        self._pieces: Pieces = []  # Those of the latest checkpoint.
        self._noted = 0
        self._flushed = -math.inf
        self._saved_in(0)

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.history.restore(saved["history"])
        self.module.earlier = self.history.latest
        if saved["format"] == 1:
            restore_format_1(self.training, saved["state"])
            return
        self.training.restore(saved["state"])
        self.best, self.stopped_early = saved["best"], saved["stopped_early"]
        self._states_of_others, self._pieces = saved["callbacks"], saved["replay_pieces"]
        if isinstance(self.training.replay, TransitionReplay):
            load_pieces(self.run.path, self.training.replay, self._pieces)

    def on_fit_start(self, *_: Any) -> None:
        """As in Lightning, callbacks get their states after their `setup`."""
        for name, state in self._states_of_others.items():
            for attribute in restore_state(self.others[name], state):
                self.notes.append(
                    f"The run was continued, and `{attribute}` of callbacks.{name} began afresh. "
                    "If it changes in training, give the callback state_dict and load_state_dict."
                )

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        rows, self.module.rows = self.module.rows, []
        for row in rows:
            self.history.add(row)
        self._add_what_was_logged()
        self._keep_if_best(rows[-1])
        # Callbacks have yet to act on the end of an epoch, and a checkpoint must come after that.
        if not (self.module.watched and self.module.is_evaluated(self.module.generation)):
            self._between_generations(trainer)

    def on_train_epoch_end(self, *_: Any) -> None:
        self._add_what_was_logged()

    def _add_what_was_logged(self) -> None:
        if self.module.logged and self.history.generations:
            self.history.amend(self.module.logged)
            self.module.logged = {}

    def on_train_epoch_start(self, trainer: Trainer, *_: Any) -> None:
        if self.module.generation:
            self._between_generations(trainer)

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        if self.module.is_evaluated(self.module.generation):
            self._take_stock(trainer)

    def _take_stock(self, trainer: Trainer) -> None:
        self._states_of_others = {name: state_of(x) for name, x in self.others.items()}
        self.stopped_early = trainer.should_stop

    def _between_generations(self, trainer: Trainer) -> None:
        self._take_stock(trainer)
        if self.module.generation == self.module.until or self.stopped_early:
            return
        if self.stopped():
            raise StoppedError
        if time.monotonic() >= self._save_at:
            self.save()
        elif len(self.training.notes) > self._noted:
            self.write_result("interrupted")
        elif time.monotonic() >= self._flushed + FLUSH_SECONDS:
            self.history.flush()
            self._flushed = time.monotonic()

    def _keep_if_best(self, row: Mapping[str, float]) -> None:
        if row.get("eval_return", -math.inf) > self.best["score"]:
            self.best = {
                "score": row["eval_return"],
                "generation": self.training.generation,
                "policy": self._policy(),
            }

    def _policy(self) -> dict[str, Any]:
        return to_stored(self.training.policy, self.spec, self.training.layout)

    def _saved_in(self, seconds: float) -> None:
        interval = self.spec.checkpoint.seconds
        if interval is None:
            interval = max(SAVE_SECONDS, seconds / SAVE_SHARE)
        self._save_at = time.monotonic() + interval

    def save(self) -> None:
        """The checkpoint comes first: everything else can be written again from it."""
        began, generation = time.monotonic(), self.training.generation
        is_scored = self.stopped_early or generation == self.module.until
        if is_scored and "eval_return" not in self.history.last:
            self.history.amend(self.training.evaluate())
            self._keep_if_best(self.history.last)
        self.training.check_weights()
        earlier_pieces = self._pieces
        if isinstance(self.training.replay, TransitionReplay):
            self._pieces = save_pieces(self.run.path, self.training.replay, earlier_pieces)
        checkpoint = {
            "generation": generation,
            "state": self.training.save(),
            "replay_pieces": self._pieces,
            "history": self.history.save(),
            "best": self.best,
            "callbacks": self._states_of_others,
            "stopped_early": self.stopped_early,
        }
        save_checkpoint(self.run.path, self.spec, checkpoint)
        if "policy" in self.best:
            save_tensors(self.run.path / BEST, self.best["policy"])
        if is_scored:
            self._write_score()
        else:
            self.write_result("interrupted")
        if self._pieces:  # A run that is scored keeps no previous checkpoint.
            delete_other_pieces(self.run.path, self._pieces + ([] if is_scored else earlier_pieces))
        self._saved_in(time.monotonic() - began)

    def _write_score(self) -> None:
        generation, score = self.training.generation, self.history.last["eval_return"]
        save_tensors(self.run.path / POLICY, self._policy())
        finished = self.stopped_early or generation == self.spec.budget
        self.write_result(
            "finished" if finished else "interrupted",
            score=score,
            scores=self.run.result().get("scores", {}) | {str(generation): score},
            stopped_early=self.stopped_early and generation < self.spec.budget,
        )
        (self.run.path / PREVIOUS).unlink(missing_ok=True)

    def write_result(self, status: Status, **fields: Any) -> None:
        self.history.flush()
        self._flushed, self._noted = time.monotonic(), len(self.training.notes)
        notes = [*self.run.result().get("notes", []), *self.notes, *self.training.notes]
        self.run.update_result(
            status,
            **({"score": None, "error": None} | fields),
            generation=self.history.generations,
            env_steps=self.history.steps,
            prefill_steps=self.training.prefill_steps,
            unused=sorted(self.training.setup.unused),
            best_score=self.best["score"],
            best_generation=self.best.get("generation"),
            notes=list(dict.fromkeys(notes)),
        )

    def write_up_to_failure(self) -> None:
        """The generations before it, some of which no hook has seen yet."""
        for row in self.module.rows:
            self.history.add(row)
        self.write_result("interrupted")
