"""What a command imports, and when. These need a new interpreter, so there are few of them."""

import json
import subprocess
import sys

import pytest

from statewise.cli import head_start
from statewise.processes.helper import Helper
from support import CAR, Command, train

UNUSED = {"torch._dynamo", "sympy", "torchmetrics", "scipy.signal", "matplotlib", "wandb"}


def python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


WATCHED_COMMAND = """
import json, os, sys
from statewise.cli.main import main

def record(event, arguments):
    if event == "import":
        with open("imports.txt", "a") as file:
            print(os.getpid(), arguments[0], file=file)

sys.addaudithook(record)
main(sys.argv[1:])
import psutil
print(json.dumps([os.getpid(), len(psutil.Process().children())]))
"""


def imports_by_process(folder):
    found = {}
    for line in (folder / "imports.txt").read_text().splitlines():
        process, module = line.split()
        found.setdefault(int(process), set()).add(module)
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="Only forks get a head start.")
def test_each_process_of_a_command_imports_only_what_it_needs(here):
    settings = [*CAR, "-m", "seed=0,1", "workers=1", "wandb.mode=offline", "output_dir=out"]
    printed = python(WATCHED_COMMAND, "train", *settings)
    command, children = json.loads(printed.splitlines()[-1])
    assert children == 0
    assert "Report: out/report.html" in printed and (here / "out/report/curves.pdf").is_file()
    assert len(list((here / "out/wandb").glob("offline-run-*"))) == 2

    imports = imports_by_process(here)
    assert {"torch", "lightning"} <= imports[command] and not UNUSED & imports[command]
    slow = sorted(sorted(UNUSED & x) for x in imports.values() if UNUSED & x)
    assert slow == [["matplotlib"], ["wandb"]]
    assert sum("torch" in modules for modules in imports.values()) == 1


def test_a_slow_import_that_runs_need_is_not_left_to_each_worker(here):
    settings = [*CAR, "optimizer._target_=torch.optim.AdamW", "backend=torch", "output_dir=out"]
    printed = python(WATCHED_COMMAND, "train", *settings)
    command, _ = json.loads(printed.splitlines()[-1])
    imports = imports_by_process(here)
    importers = [process for process, modules in imports.items() if "sympy" in modules]
    assert len(importers) == 2 and command in importers  # The other is the check.


LATER_IMPORTS = """
import sys
import statewise.lean_lightning
import lightning, torch
assert not {"torchmetrics", "torch._dynamo", "matplotlib"} & set(sys.modules)

class Module(lightning.LightningModule):
    def __init__(self, metric=None):
        super().__init__()
        self.layer, self.metric = torch.nn.Linear(1, 1), metric
        self.automatic_optimization = False

    def training_step(self, batch):
        self.log("plain", batch, on_epoch=True, batch_size=1)
        if self.metric:
            self.metric(batch)
            self.log("metric", self.metric, on_epoch=True, batch_size=1)

    def configure_optimizers(self):
        return None

@statewise.lean_lightning._disable  # As Lightning's own `log` is.
def left_out():
    return torch.compiler.is_compiling()

def fit(module):
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=1, logger=False, enable_checkpointing=False,
        enable_progress_bar=False, enable_model_summary=False,
    )
    trainer.fit(module, [1.0, 2.0, 6.0])
    return {name: float(x) for name, x in trainer.callback_metrics.items() if "epoch" in name}

assert fit(Module()) == {"plain_epoch": 3}
assert "torch._dynamo" not in sys.modules

from torchmetrics.aggregation import MaxMetric
import torchmetrics
assert torchmetrics.MaxMetric is MaxMetric and issubclass(MaxMetric, torchmetrics.metric.Metric)
assert torchmetrics.utilities.data.dim_zero_cat and torchmetrics.functional.accuracy
assert fit(Module(MaxMetric())) == {"plain_epoch": 3, "metric_epoch": 6}

import matplotlib.pyplot as plt
axes = plt.subplots()[1]
both = torchmetrics.MetricCollection([MaxMetric()])
both.update(1.0)
assert both.plot(ax=axes, together=True)[1] is axes

class Compiled(Module):
    def training_step(self, batch):
        self.layer(torch.ones(1))
        self.modes = torch.compiler.is_compiling(), left_out()

fit(compiled := torch.compile(Compiled(), backend="eager"))
assert compiled.modes == (True, False)
"""


def test_what_lightning_was_imported_without_works_when_it_is_asked_for(here, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    python(LATER_IMPORTS)


OTHER_VERSION = """
import sys

def want_more(event, arguments):
    if event == "import" and arguments[0] == "lightning.pytorch.core":
        from torchmetrics import Accuracy

sys.addaudithook(want_more)
import statewise.lean_lightning
import lightning, torchmetrics
assert lightning.pytorch.core.module.Metric is torchmetrics.Metric
assert issubclass(torchmetrics.Accuracy, torchmetrics.Metric)
assert "torch._dynamo" in sys.modules
"""


def test_a_lightning_that_wants_more_of_torchmetrics_is_imported_as_usual():
    python(OTHER_VERSION)


def test_a_report_is_written_even_if_its_helper_has_died(tmp_path):
    train(tmp_path, *CAR)
    helper = Helper(int)
    helper.start()
    helper.kill()
    page = head_start.Helpers(report=helper).write_report(tmp_path)
    assert "loss=hinge" in page.read_text()


def test_ctrl_c_in_the_import_of_a_compiled_module_is_an_interruption(monkeypatch):
    def interrupted(_):
        raise ImportError("initialization failed") from KeyboardInterrupt()

    monkeypatch.setattr("statewise.cli.main.import_module", interrupted)
    command = Command("sweep")
    assert (command.wait(), command.output) == (130, "Interrupted.\n")
