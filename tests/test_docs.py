"""Runs the manual's commands and Python blocks, at a tiny budget, and checks its links."""

import re
import shlex
import shutil

import pytest
import torch

import statewise
from statewise.runs.folder import runs_below
from support import ROOT, Command

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
TINY = [
    *("generations=1", "rollout.envs=2", "rollout.steps=4", "replay.prefill=false"),
    *("update.epochs=1", "update.minibatches=1", "eval.episodes=1", "eval.max_steps=5"),
    *("replay.warmup=0", "workers=0"),
]
TINY_STUDY = ["study.trials=1", "study.tune_seeds=1", "study.confirm_seeds=1", "study.rungs=[]"]
# Pages that start from runs which the reader already has.
EARLIER = {"reports.md": ["outputs/margin", "outputs/ppo"]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def shrunk(words, page):
    if words[0] not in ("train", "sweep"):
        return words
    study = words[0] == "sweep" or any("interval(" in word for word in words)
    # test_slurm.py has the launcher, and the budget is replaced.
    kept = [
        word for word in words if not word.startswith(("hydra", "total_steps=", "generations="))
    ]
    if page.name == "sequences.md" or any(word.startswith("env=tokens") for word in words):
        whole_episodes = [word for word in TINY if not word.startswith("rollout.steps")]
        return [*kept, *whole_episodes, "rollout.group_size=2"]
    if page.name in ("results.md", "clusters.md"):  # Many shapes, each slow to compile.
        kept.append("backend=torch")
    if page.name == "results.md" and study and words[1] != "figure1":
        kept.append("--dry-run")  # It still tries an update of each variant.
    return [re.sub(r"range\(\d+\)$", "range(2)", word) for word in kept] + TINY + TINY_STUDY * study


@pytest.mark.parametrize("page", [x for x in PAGES if blocks(x, "console")], ids=lambda x: x.name)
def test_the_commands_run(page, here, monkeypatch):
    shutil.copytree(ROOT / "examples", here / "examples")
    for seed, folder in enumerate(EARLIER.get(page.name, [])):
        Command("train", *TINY, f"seed={seed}", f"output_dir={folder}").succeed()
    for line in re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.MULTILINE):
        line = re.sub(r"^python3? (run.py )?-m src.train", "statewise train", line)
        program, *words = shlex.split(line, comments=True)
        if program == "cd":
            monkeypatch.chdir(words[0])
        elif program == "statewise":
            Command(*shrunk(words, page)).succeed()
        else:  # A benchmark, or these very tests.
            assert (ROOT / words[0]).is_file(), line


def test_the_python_interface_does_what_the_manual_says(here, monkeypatch):
    train = statewise.train
    monkeypatch.setattr(statewise, "train", lambda overrides: train([*overrides, *TINY]))
    (block,) = blocks(ROOT / "docs/runs.md", "python")
    exec(block, names := {})
    assert names["runs"].seed.tolist() == [0, 1, 2, 3]
    assert set(names["runs"].status) == {"finished"}
    assert sorted(names["curves"].eval_return) == pytest.approx(sorted(names["runs"].score))
    assert names["actions"].tolist() in ([0], [1])


def test_the_curves_are_what_the_manual_says(here):
    (block,) = blocks(ROOT / "docs/reports.md", "python")
    exec(block, names := {})
    table = names["curves"].pivot_table("eval_return", index="env_steps", columns="variant")
    assert table.index.tolist() == [256, 512, 768, 1024]
    assert table.shape == (4, 2)


def test_the_code_in_the_manual_is_that_of_the_examples():
    page, folder = ROOT / "docs/extending.md", ROOT / "examples/own"
    files = [file.read_text() for file in folder.rglob("*.*") if file.suffix in (".py", ".yaml")]
    *quoted, environment = blocks(page, "python")
    for block in quoted + blocks(page, "yaml") + blocks(ROOT / "docs/sequences.md", "python"):
        assert any(block in text for text in files), block
    exec(environment, shown := {})
    exec((folder / "my_envs.py").read_text().replace("gymnasium.register", "#"), kept := {})
    state, action = torch.randn(2, 9, 2, generator=torch.Generator().manual_seed(0))
    for method, arguments in (("reset", [state]), ("step", [state, action, None])):
        ours, theirs = (getattr(x["TensorReach"](), method)(*arguments) for x in (shown, kept))
        torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("name", ["penalty", "estimator", "network", "callback"])
def test_an_idea_takes_at_most_25_lines(name):
    assert len((ROOT / f"examples/own/my_{name}.py").read_text().splitlines()) <= 25


def test_the_study_file_is_valid(here):
    (here / "mine.yaml").write_text(blocks(ROOT / "docs/first-study.md", "yaml")[0])
    assert "10 searches of 15 trials" in Command("sweep", "mine.yaml", "--dry-run").succeed()


RESIDUAL = ["policy._target_=my_network.Residual", "critic._target_=my_network.Residual"]
ENOUGH = "+callbacks.enough={_target_:my_callback.GoodEnough,score:-6}"


@pytest.mark.parametrize(
    ("idea", "column"),
    [
        (["loss=soft_hinge", "env=gym", "env.id=my_envs:Reach-v0"], "kl"),
        (["loss=adaptive_kl", "advantage=group_gae"], "beta"),
        (["loss=ppo", *RESIDUAL, ENOUGH], "weight_norm"),
        (["loss=no_critic", "optimizer.lr=0.01"], "entropy"),
    ],
)
def test_the_worked_examples_compile_and_learn(here, idea, column):
    shutil.copytree(ROOT / "examples/own", here, dirs_exist_ok=True)
    common = ["train", "--config-dir", "conf", "env=reach", "total_steps=30_000", "output_dir=out"]
    assert "Not compiled" not in Command(*common, *idea).succeed()
    (run,) = runs_below(here / "out")
    assert run.result()["score"] > -6  # Standing still scores about -38.
    assert run.result()["stopped_early"] == (ENOUGH in idea)
    assert len({row[column] for row in run.metrics()}) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
