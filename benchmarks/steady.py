"""statewise's steady rate: `python benchmarks/steady.py OVERRIDE...` prints it as JSON.

It is an ordinary command, timed from the end of each population's first generation to the end of
its last but one. Logging, evaluations and checkpoints in between all count.
"""

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Sequence
from unittest import mock

import statewise
from statewise.runs.recorder import Recorder


def steady(overrides: Sequence[str]) -> dict[str, float]:
    marks: dict[int, list[tuple[float, int]]] = {}
    original, recording = Recorder._after_generation, [0.0]

    def timed(self: Recorder, metrics: dict) -> bool:
        go_on = original(self, metrics)
        steps = self.population.generation * self.spec.steps_per_generation * len(self.runs)
        if self.population.generation < self.until:
            marks.setdefault(hash(self.runs[0]), []).append((time.perf_counter(), steps))
        return go_on

    def timed_save(self: Recorder, save=Recorder._save) -> None:
        began = time.perf_counter()
        save(self)
        recording[0] += time.perf_counter() - began

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.multiple(Recorder, _after_generation=timed, _save=timed_save),
        mock.patch("statewise.report.page.write_report"),
        contextlib.redirect_stdout(sys.stderr),
    ):
        statewise.train([*overrides, "workers=0", "wandb.mode=disabled", f"output_dir={folder}"])
        score = statewise.load_runs(folder).score.mean()
    seconds, steps = (sum(x[-1][i] - x[0][i] for x in marks.values()) for i in (0, 1))
    return {"rate": steps / seconds, "score": score, "checkpoint_share": recording[0] / seconds}


if __name__ == "__main__":
    print(json.dumps(steady(sys.argv[1:])))
